"""The collector for ordinary environments: workers step the copies, and the parent acts on all at once."""

import logging
import time
from collections.abc import Mapping

import jax
import numpy as np

from tutelage.collect.collector import Harvest, Review, Seeds, as_columns
from tutelage.collect.journal import LONGEST_EPISODE, Journal
from tutelage.collect.pool import Pool
from tutelage.collect.table import as_steps, record_dtype
from tutelage.core import interrupts
from tutelage.core.acting import Actor, Chooser, Weights
from tutelage.core.roles import SOLO
from tutelage.core.rollout import Array, Rollout, Step
from tutelage.core.trees import Arrays, from_arrays, prefixed, to_arrays, under

logger = logging.getLogger(__name__)


class HostedCollector:
    """Without an actor, the pool's script chooses the actions."""

    def __init__(self, pool: Pool, actors: Mapping[str, Chooser]) -> None:
        self.pool = pool
        self._spaces = pool.job.spaces
        self._dtype = record_dtype(self._spaces)
        self._actor = actors.get(SOLO)
        self._act = jax.jit(self._actor.__call__) if isinstance(self._actor, Actor) else self._actor
        self.start(Seeds(0))

    def start(self, seeds: Seeds) -> None:
        copies = self.pool.copies
        self._seeds = seeds
        self._playing = np.arange(copies)
        self._journal = Journal(copies, self._spaces.action.size)
        self._memory = self._actor.initial_memory(copies) if self._actor else None
        # Starting from a row of padding makes the first reset no different from one after a fault.
        self._latest = np.zeros((copies, self._dtype.itemsize), np.uint8)
        self.pool.assign(seeds, self._playing)

    def collect(self, weights: Mapping[str, Weights], keys: Array, review: Review | None = None) -> Harvest:
        raw = np.empty((len(keys) + 1, *self._latest.shape), np.uint8)
        raw[0] = self._latest
        records = raw.view(self._dtype)[..., 0]
        steps = as_steps(records, self._spaces)
        actions = np.zeros((len(keys), self.pool.copies, self._spaces.action.size), np.float32)
        memory, restarts = self._memory, self.pool.restarts
        episodes, acting = [], 0.0
        with interrupts.allowed():
            for row, key in enumerate(keys):
                if self._act:
                    started = time.perf_counter()
                    memory, action = self._act(weights.get(SOLO), memory, _row(steps, row), key)
                    actions[row] = np.asarray(action)  # assigning a JAX array directly is slower
                    acting += time.perf_counter() - started
                episodes += self.pool.step(actions[row], raw[row + 1])

        rollouts, calls = {SOLO: Rollout(steps, actions, self._memory)}, int(records["calls"][1:].sum())
        harvest = Harvest(rollouts, as_columns(episodes), calls, self.pool.restarts - restarts, acting)
        if review:
            review(harvest)
        self._latest, self._memory, self._playing = raw[-1].copy(), memory, self.pool.playing.copy()
        self._journal.add(actions, records[1:])
        return harvest

    def snapshot(self) -> Arrays:
        arrays: Arrays = {"latest": self._latest, "playing": self._playing}
        return arrays | prefixed("memory", to_arrays(self._memory)) | prefixed("journal", self._journal.snapshot())

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._latest, self._playing = snapshot["latest"], snapshot["playing"].copy()
        self._memory = from_arrays(self._memory, under("memory", snapshot))
        self._journal.restore(under("journal", snapshot))
        too_long = self._journal.too_long()
        playing = self._playing.copy()
        playing[too_long] += self.pool.copies
        self.pool.assign(self._seeds, playing)
        with interrupts.allowed():
            lost = self.pool.retrace(self._journal.episodes())
        lost |= dict.fromkeys(too_long, f"its episode was longer than the {LONGEST_EPISODE:,} steps that are kept")
        if lost:
            logger.warning(
                "The environment did not repeat itself, so the run will differ from an unbroken one. "
                "Copies that start a new episode: %s. For copy %d, %s.",
                *(", ".join(map(str, sorted(lost))), min(lost), lost[min(lost)]),
            )

    def close(self) -> None:
        self.pool.close()


def _row(steps: Step, row: int) -> Step:
    observation, reward, first, last, terminal, valid, mask, _ = steps
    now = {name: values[row] for name, values in observation.items()}
    return Step(
        now,
        reward[row],
        first[row],
        last[row],
        terminal[row],
        valid[row],
        None if mask is None else mask[row],
    )
