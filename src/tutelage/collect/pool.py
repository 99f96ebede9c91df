"""Copies of an environment spread over supervised workers."""

import functools
import itertools
import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tutelage.collect.source import SEED_RANGE, Seeds
from tutelage.core.errors import UsageError
from tutelage.envs.faults import Fault
from tutelage.envs.runners.runner import NO_HABITS
from tutelage.envs.study.attributes import Kept
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.shared_buffer import IDLE, Phase, SharedBuffer, slot_records
from tutelage.envs.workers.supervision import Supervisor, Timeouts
from tutelage.envs.workers.vector_envs import VectorEnvs
from tutelage.envs.workers.worker_envs import Event, Frames, WorkerConfig, WorkerEnvs
from tutelage.util.resources import usable_cores
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

MOST_COPIES = 8192
# After this many failures in a row, a copy is tried in a new process, and then without what it had kept.
FAILURES_FOR_A_NEW_WORKER, FAILURES_FOR_A_CLEAN_START = 2, 3


class Pool:
    """A vectorized environment whose workers each step a share of the copies, and are replaced when they fail."""

    def __init__(
        self, worker_config: WorkerConfig, copies: int, placement: WorkerPlacement, timeouts: Timeouts, name: str
    ) -> None:
        if copies > MOST_COPIES:
            limit = f"the limit outside compiled worlds is {MOST_COPIES:,}"
            raise UsageError(f"{option('envs')} cannot be {copies:,}: {limit}.")
        self.worker_config = worker_config
        self.copies = copies
        self.restarts = 0
        self.playing = np.zeros(copies, np.int64)
        """For each copy, the number of the episode that it is in, or is about to start."""
        self.kept: dict[int, Kept] = {}
        """By copy, what it keeps from its latest finished episode."""
        self._placement = placement
        self._seeds = Seeds(0)
        self._supervisor = Supervisor(name, timeouts, endless_progress=True)
        self._suspect: set[int] = set()
        """The workers that live, but are to be replaced."""
        self._set_aside: set[int] = set()
        """The copies that are being tried without what they kept."""
        edges = np.linspace(0, copies, placement.count(copies) + 1).astype(int)
        self.shares = [slice(*pair) for pair in itertools.pairwise(edges.tolist())]
        """Each worker's copies."""
        self._numbers = [range(share.start, share.stop) for share in self.shares]
        self._places = [(index, offset) for index, own in enumerate(self._numbers) for offset in range(len(own))]
        """For each copy, its worker's index and its own among that worker's copies."""
        self._rows = [0] * len(self.shares)
        """The number of rows that each worker has been asked for."""
        started = [self._start(index) for index in range(len(self.shares))]
        self._workers = [worker for worker, _ in started]
        self._buffers = [buffer for _, buffer in started]

    def assign(self, seeds: Seeds, playing: np.ndarray) -> None:
        """Sets the episode that each copy plays next."""
        if any(self._rows):
            self._forget()
        self._seeds = seeds
        self._supervisor.endless_progress = seeds.episodes is None
        for copy, episode in enumerate(playing):
            self._set_episode(copy, episode)

    def restore(self, kept: dict[int, Kept]) -> None:
        """Sets what the copies had kept, before any has been built."""
        self.kept = dict(kept)
        if kept:
            for index in range(len(self._workers)):
                self._ask(index, "keep", self._kept_by(index))

    def send(self, index: int, actions: np.ndarray) -> None:
        """Has one worker start on its next row. `actions` has a place for every copy."""
        self._buffers[index].actions[:] = actions[self.shares[index]]
        self._workers[index].tick()
        self._rows[index] += 1

    def answered(self, indices: Sequence[int], seconds: float | None = None) -> list[int]:
        """Waits until some of these workers have finished their row, and returns them. With `seconds`, maybe none."""
        if len(indices) == 1 and seconds is None:  # `receive` waits
            return list(indices)
        workers = [self._workers[index] for index in indices]
        ready = workers[0].answered(workers, seconds)
        return [index for index in indices if self._workers[index] in ready]

    def receive(self, index: int, actions: np.ndarray, out: np.ndarray) -> list[dict[str, float]]:
        """Writes one worker's records into the bytes `out`, and returns the episodes that ended.

        With a script, `actions` is written too. Both have a place for every copy.
        """
        events = self._workers[index].reply()
        episodes = self._handle(index, events) if events else []
        share = self.shares[index]
        out[share] = self._buffers[index].raw
        if self.worker_config.scripts:
            actions[share] = self._buffers[index].actions
        if index in self._suspect:
            self._suspect.remove(index)
            self._replace_in_mid_episode(index)
        return episodes

    def replay_actions(self, episodes: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[int, str]:
        """Brings copies back into their episodes, from actions and checksums. Returns why any did not get there."""
        lost = {}
        for offset in range(max(offset for _, offset in self._places) + 1):
            wave = [copy for copy in episodes if self._places[copy][1] == offset]
            for copy in wave:
                index = self._places[copy][0]
                self._workers[index].request("replay_actions", offset, self._seed(copy), *episodes[copy])
            for copy in wave:
                index = self._places[copy][0]
                result = self._workers[index].reply()
                if isinstance(result, Fault):
                    lost[copy] = f"it failed {result.place}: {result.cause}"
                elif result is not None:
                    lost[copy] = f"its observation {result} of the episode is not the same as before"
                if not self._workers[index].alive:
                    self._replace(index)
                    gone = range(self.shares[index].start, copy)
                    lost |= {other: "its worker was restarted" for other in gone if other in episodes}
        for copy in lost:
            self._set_episode(copy, self.playing[copy] + self.copies)
        return lost

    def render(self) -> list[Frames | None]:
        for worker in self._workers:
            worker.request("render")
        frames: list[Frames | None] = []
        for index, numbers in enumerate(self._numbers):
            result = self._workers[index].reply()
            if isinstance(result, Fault):
                self._handle(index, result)
                result = [None] * len(numbers)
            frames += result
        return frames

    def close(self) -> None:
        for worker in self._workers:
            worker.release()
        for worker in self._workers:
            worker.close()

    def _start(self, index: int) -> tuple[Any, SharedBuffer]:
        config, numbers = self.worker_config, self._numbers[index]
        handler = VectorEnvs if config.is_vector else WorkerEnvs
        make_handler = functools.partial(handler, config=config, numbers=numbers, kept=self._kept_by(index))
        size = SharedBuffer.size(config.specs, len(numbers))
        timeouts = self._supervisor.timeouts
        worker = self._placement.start(make_handler, size, numbers.start, timeouts, config.env_config.render)
        worker.spins = len(self.shares) < len(usable_cores())  # or it would take a worker's core
        buffer = SharedBuffer(worker.memory, config.specs, len(numbers))
        for player, records in slot_records(buffer.records, config.specs).items():
            if config.specs.spaces_of(player).mask:
                records["mask"] = True
        return worker, buffer

    def _replace(self, index: int) -> None:
        self._workers[index].close()
        self._workers[index], self._buffers[index] = self._start(index)
        for copy in self._numbers[index]:
            self._set_episode(copy, self.playing[copy])

    def _replace_in_mid_episode(self, index: int) -> None:
        self._replace(index)
        self._move_on(self._numbers[index])

    def _move_on(self, cut: Iterable[int]) -> None:
        """Has training leave the episodes that were cut short. An evaluation plays them again."""
        if self._seeds.episodes is None:
            for copy in cut:
                self._set_episode(copy, self.playing[copy] + self.copies)

    def _forget(self) -> None:
        """Clears the copies' pasts, since playing from the start again must not depend on what was played before."""
        self.kept, self._set_aside = {}, set()
        for index in range(len(self._workers)):
            if self.worker_config.habits.shared:
                self._replace(index)
            elif self.worker_config.habits != NO_HABITS or self.worker_config.is_vector:
                self._ask(index, "forget")

    def _ask(self, index: int, method: str, *arguments: Any) -> None:
        """Makes a request that a new worker would not need, and replaces the worker if it fails."""
        self._workers[index].request(method, *arguments)
        if isinstance(self._workers[index].reply(), Fault):
            self._replace(index)

    def _kept_by(self, index: int) -> dict[int, Kept]:
        copies = self.kept.keys() - self._set_aside
        return {copy: self.kept[copy] for copy in self._numbers[index] if copy in copies}

    def _seed(self, copy: int) -> int:
        episode = int(self.playing[copy])
        if self._seeds.episodes is not None and episode >= self._seeds.episodes:
            return IDLE
        return (self._seeds.start + episode) % SEED_RANGE

    def _set_episode(self, copy: int, episode: int) -> None:
        self.playing[copy] = episode
        index, offset = self._places[copy]
        self._buffers[index].seeds[offset] = self._seed(copy)

    def _handle(self, index: int, events: list[Event] | Fault) -> list[dict[str, float]]:
        """Deals with a worker's faults, and returns its finished episodes."""
        episodes, cut = [], set()
        wait = 0.0
        set_aside = set(self._set_aside)
        for event in [events] if isinstance(events, Fault) else events:
            if isinstance(event, Fault):
                self.restarts += 1
                wait = max(wait, self._supervisor.failed(event, self._rows[index], self._advice(event)))
                self._escalate(index, event)
                cut.add(event.copy)
            else:
                copy, episode, kept = event
                episodes.append(episode | {"index": float(self.playing[copy])})
                self._supervisor.finished_episode(copy)
                self._set_episode(copy, self.playing[copy] + self.copies)
                self._set_aside.discard(copy)
                if kept:
                    self.kept[copy] = kept
        if not self._workers[index].alive:
            self._suspect.discard(index)
            self._replace_in_mid_episode(index)
        elif index not in self._suspect:
            self._move_on(cut)
            if set_aside != self._set_aside:
                self._ask(index, "keep", self._kept_by(index))
        if wait:
            time.sleep(wait)
        return episodes

    def _escalate(self, index: int, fault: Fault) -> None:
        """Goes further than a new instance, in case the cause lies in its process, as a leak does, or in its past."""
        failures = self._supervisor.streaks[fault.copy].length
        needs_new_worker = failures == FAILURES_FOR_A_NEW_WORKER or fault.cause.startswith("MemoryError")
        if needs_new_worker and self._placement.workers != 0:
            self._suspect.add(index)
        kept = self.kept.get(fault.copy)
        self._set_aside.discard(fault.copy)
        if kept and failures == FAILURES_FOR_A_CLEAN_START and fault.phase is not Phase.CONSTRUCTION:
            self._set_aside.add(fault.copy)
            if names := kept.values.keys() - self.worker_config.habits.per_episode:
                listed = ", ".join(sorted(name.rpartition(".")[2] for name in names))
                logger.warning("Copy %d is tried once without the %s that it had kept.", fault.copy, listed)

    def _advice(self, fault: Fault) -> str:
        if fault.phase in (Phase.CONSTRUCTION, Phase.FIRST_RESET) and self._places[fault.copy][1] > 0:
            return f" If only one instance can exist in a process, use {option('workers', self.copies)}."
        return ""
