"""Copies of an environment spread over supervised workers, stepped together."""

import functools
import itertools
import logging
import time
from collections.abc import Iterable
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
from tutelage.envs.workers.worker_envs import Event, Frames, WorkerConfig, WorkerEnvs

logger = logging.getLogger(__name__)

MOST_COPIES = 8192
# After this many failures in a row, a copy is tried in a new process, and then without what it had kept.
FAILURES_FOR_A_NEW_WORKER, FAILURES_FOR_A_CLEAN_START = 2, 3


class Pool:
    def __init__(
        self, worker_config: WorkerConfig, copies: int, placement: WorkerPlacement, timeouts: Timeouts, name: str
    ) -> None:
        if copies > MOST_COPIES:
            raise UsageError(f"--envs cannot be {copies:,}: the limit outside compiled worlds is {MOST_COPIES:,}.")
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
        self._rows = 0
        self._suspect: set[int] = set()
        """The workers that live, but are to be replaced."""
        self._set_aside: set[int] = set()
        """The copies that are being tried without what they kept."""
        edges = np.linspace(0, copies, placement.count(copies) + 1).astype(int)
        self._shares = [slice(*pair) for pair in itertools.pairwise(edges.tolist())]
        self._places = [
            (index, slot) for index, share in enumerate(self._shares) for slot in range(share.stop - share.start)
        ]
        started = [self._start(share) for share in self._shares]
        self._workers = [worker for worker, _ in started]
        self._buffers = [buffer for _, buffer in started]

    def assign(self, seeds: Seeds, playing: np.ndarray) -> None:
        if self._rows:
            self._forget()
        self._seeds = seeds
        self._supervisor.endless_progress = seeds.episodes is None
        for copy, episode in enumerate(playing):
            self._order(copy, episode)

    def restore(self, kept: dict[int, Kept]) -> None:
        """Says what the copies had kept, before any has been built."""
        self.kept = dict(kept)
        for index in range(len(self._workers)) if kept else ():
            self._ask(index, "keep", self._kept_by(self._shares[index]))

    def step(self, actions: np.ndarray, out: np.ndarray) -> list[dict[str, float]]:
        """Writes every copy's next record into the bytes `out`, and returns the episodes that ended.

        With a script, `actions` is written too.
        """
        for worker, buffer, share in zip(self._workers, self._buffers, self._shares, strict=True):
            buffer.actions[:] = actions[share]
            worker.tick()
        self._rows += 1
        episodes: list[dict[str, float]] = []
        for index, share in enumerate(self._shares):
            events = self._workers[index].reply()
            if events:
                episodes += self._handle(index, events)
            out[share] = self._buffers[index].raw
            if self.worker_config.scripts:
                actions[share] = self._buffers[index].actions
        while self._suspect:
            self._replace_in_mid_episode(self._suspect.pop())
        return episodes

    def replay_actions(self, episodes: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[int, str]:
        """Brings copies back into their episodes, from actions and checksums. Says which did not get there."""
        lost = {}
        for slot in range(max(slot for _, slot in self._places) + 1):
            wave = [copy for copy in episodes if self._places[copy][1] == slot]
            for copy in wave:
                self._workers[self._places[copy][0]].request("replay_actions", slot, self._seed(copy), *episodes[copy])
            for copy in wave:
                index = self._places[copy][0]
                result = self._workers[index].reply()
                if isinstance(result, Fault):
                    lost[copy] = f"it failed {result.place}: {result.cause}"
                elif result is not None:
                    lost[copy] = f"its observation {result} of the episode is not the same as before"
                if not self._workers[index].alive:
                    self._replace(index)
                    gone = range(self._shares[index].start, copy)
                    lost |= {other: "its worker was restarted" for other in gone if other in episodes}
        for copy in lost:
            self._order(copy, self.playing[copy] + self.copies)
        return lost

    def render(self) -> list[Frames | None]:
        for worker in self._workers:
            worker.request("render")
        frames: list[Frames | None] = []
        for index, share in enumerate(self._shares):
            result = self._workers[index].reply()
            if isinstance(result, Fault):
                self._handle(index, result)
                result = [None] * (share.stop - share.start)
            frames += result
        return frames

    def close(self) -> None:
        for worker in self._workers:
            worker.release()
        for worker in self._workers:
            worker.close()

    def _start(self, share: slice) -> tuple[Any, SharedBuffer]:
        numbers = range(share.start, share.stop)
        make_handler = functools.partial(
            WorkerEnvs, config=self.worker_config, numbers=numbers, kept=self._kept_by(share)
        )
        size = SharedBuffer.size(self.worker_config.specs, len(numbers))
        timeouts = self._supervisor.timeouts
        worker = self._placement.start(make_handler, size, share.start, timeouts, self.worker_config.env_config.render)
        buffer = SharedBuffer(worker.memory, self.worker_config.specs, len(numbers))
        for player, records in slot_records(buffer.records, self.worker_config.specs).items():
            if self.worker_config.specs.spaces_of(player).mask:
                records["mask"] = True
        return worker, buffer

    def _replace(self, index: int) -> None:
        share = self._shares[index]
        self._workers[index].close()
        self._workers[index], self._buffers[index] = self._start(share)
        for copy in range(share.start, share.stop):
            self._order(copy, self.playing[copy])

    def _replace_in_mid_episode(self, index: int) -> None:
        self._replace(index)
        self._move_on(range(self._shares[index].start, self._shares[index].stop))

    def _move_on(self, cut: Iterable[int]) -> None:
        """Training leaves an episode that was cut short, and an evaluation plays it again."""
        for copy in cut if self._seeds.episodes is None else ():
            self._order(copy, self.playing[copy] + self.copies)

    def _forget(self) -> None:
        """Playing from the start again must not depend on what was played before."""
        self.kept, self._set_aside = {}, set()
        for index in range(len(self._workers)):
            if self.worker_config.habits.shared:
                self._replace(index)
            elif self.worker_config.habits != NO_HABITS:
                self._ask(index, "forget")

    def _ask(self, index: int, method: str, *arguments: Any) -> None:
        """For a request that a new worker would not need."""
        self._workers[index].request(method, *arguments)
        if isinstance(self._workers[index].reply(), Fault):
            self._replace(index)

    def _kept_by(self, share: slice) -> dict[int, Kept]:
        copies = self.kept.keys() - self._set_aside
        return {copy: self.kept[copy] for copy in range(share.start, share.stop) if copy in copies}

    def _seed(self, copy: int) -> int:
        episode = int(self.playing[copy])
        if self._seeds.episodes is not None and episode >= self._seeds.episodes:
            return IDLE
        return (self._seeds.start + episode) % SEED_RANGE

    def _order(self, copy: int, episode: int) -> None:
        self.playing[copy] = episode
        index, slot = self._places[copy]
        self._buffers[index].seeds[slot] = self._seed(copy)

    def _handle(self, index: int, events: list[Event] | Fault) -> list[dict[str, float]]:
        episodes, cut, wait, set_aside = [], set(), 0.0, set(self._set_aside)
        for event in [events] if isinstance(events, Fault) else events:
            if isinstance(event, Fault):
                self.restarts += 1
                wait = max(wait, self._supervisor.failed(event, self._rows, self._advice(event)))
                self._escalate(index, event)
                cut.add(event.copy)
            else:
                copy, episode, kept = event
                episodes.append(episode | {"index": float(self.playing[copy])})
                self._supervisor.finished_episode(copy)
                self._order(copy, self.playing[copy] + self.copies)
                self._set_aside.discard(copy)
                if kept:
                    self.kept[copy] = kept
        if not self._workers[index].alive:
            self._suspect.discard(index)
            self._replace_in_mid_episode(index)
        elif index not in self._suspect:
            self._move_on(cut)
            if set_aside != self._set_aside:
                self._ask(index, "keep", self._kept_by(self._shares[index]))
        if wait:
            time.sleep(wait)
        return episodes

    def _escalate(self, index: int, fault: Fault) -> None:
        """A new instance is no help if the cause lies in its process, as a leak does, or in what it is given."""
        failures = self._supervisor.streaks[fault.copy].count
        if self._placement.workers != 0 and (
            failures == FAILURES_FOR_A_NEW_WORKER or fault.cause.startswith("MemoryError")
        ):
            self._suspect.add(index)
        kept = self.kept.get(fault.copy)
        names = kept.values.keys() - self.worker_config.habits.per_episode if kept else ()
        self._set_aside.discard(fault.copy)
        if kept and failures == FAILURES_FOR_A_CLEAN_START and fault.phase is not Phase.CONSTRUCTION:
            self._set_aside.add(fault.copy)
            if names:
                said = ", ".join(sorted(name.rpartition(".")[2] for name in names))
                logger.warning("Copy %d is tried once without the %s that it had kept.", fault.copy, said)

    def _advice(self, fault: Fault) -> str:
        if fault.phase in (Phase.CONSTRUCTION, Phase.FIRST_RESET) and self._places[fault.copy][1] > 0:
            return f" If only one instance can exist in a process, use --workers {self.copies}."
        return ""
