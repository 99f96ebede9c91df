"""The order in which workers are given their actions, so that a slow copy holds up only its own worker."""

import time
from collections.abc import Callable

import numpy as np

from tutelage.collect.pool import Pool

SHORTEST_WAIT_SECONDS = 0.001
"""Going on without a slow worker costs a further call to the policy, so it is given this long, or two calls' time."""

Act = Callable[[int, np.ndarray | None], None]
"""Chooses a row's actions for the copies that a mask marks, or for all."""


def step_rows(
    pool: Pool, act: Act, actions: np.ndarray, out: np.ndarray, in_lockstep: bool
) -> tuple[list[dict[str, float]], float]:
    """Fills a rollout's `actions`, and its records `out`. Returns the finished episodes and the seconds spent acting.

    Workers at the same row share a call to the policy, and one that falls behind catches up by itself. The weights are
    fixed for the rollout and each row has its own key, so the result is the same as in lockstep.
    """
    workers = len(pool.shares)
    rows = [0] * workers
    episodes: dict[tuple[int, int], list[dict[str, float]]] = {}
    idle = list(range(workers))
    busy: list[int] = []
    acting_seconds = latest_call = 0.0
    while idle or busy:
        for row in sorted({rows[index] for index in idle}):
            together = [index for index in idle if rows[index] == row]
            started = time.perf_counter()
            act(row, None if len(together) == workers else _copies_of(pool, together))
            latest_call = time.perf_counter() - started
            acting_seconds += latest_call
            for index in together:
                pool.send(index, actions[row])
        busy += idle
        patience = max(SHORTEST_WAIT_SECONDS, 2 * latest_call)
        finished = busy if in_lockstep or workers == 1 else _finished(pool, busy, rows, patience)
        for index in finished:
            if ended := pool.receive(index, actions[rows[index]], out[rows[index]]):
                episodes[rows[index], index] = ended
            rows[index] += 1
        idle = [index for index in finished if rows[index] < len(out)]
        busy = [index for index in busy if index not in finished]
    return [episode for place in sorted(episodes) for episode in episodes[place]], acting_seconds


def _finished(pool: Pool, busy: list[int], rows: list[int], patience: float) -> list[int]:
    """Waits for the first worker to finish its row, and a little longer for the others at that row."""
    finished = pool.answered(busy)
    deadline = time.perf_counter() + patience
    reached = {rows[index] for index in finished}
    while expected := [index for index in busy if rows[index] in reached and index not in finished]:
        left = deadline - time.perf_counter()
        if left <= 0 or not (more := pool.answered(expected, left)):
            break
        finished += more
    return finished


def _copies_of(pool: Pool, indices: list[int]) -> np.ndarray:
    copies = np.zeros(pool.copies, bool)
    for index in indices:
        copies[pool.shares[index]] = True
    return copies
