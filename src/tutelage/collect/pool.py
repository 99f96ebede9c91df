"""Copies of an environment spread over supervised workers, stepped together."""

import functools
import itertools
import time
from typing import Any

import numpy as np

from tutelage.collect.collector import SEED_RANGE, Seeds
from tutelage.collect.faults import Fault
from tutelage.collect.host import Event, Host, Job, Shot
from tutelage.collect.site import Site
from tutelage.collect.supervision import Patience, Supervisor
from tutelage.collect.table import IDLE, Phase, Table, seat_records
from tutelage.core.errors import UsageError

MOST_COPIES = 8192


class Pool:
    def __init__(self, job: Job, copies: int, site: Site, patience: Patience, name: str) -> None:
        if copies > MOST_COPIES:
            raise UsageError(f"--envs cannot be {copies:,}: the limit outside compiled worlds is {MOST_COPIES:,}.")
        self.job = job
        self.copies = copies
        self.restarts = 0
        self.playing = np.zeros(copies, np.int64)
        """For each copy, the number of the episode that it is in, or is about to start."""
        self._site = site
        self._seeds = Seeds(0)
        self._supervisor = Supervisor(name, patience, endless_progress=True)
        self._rows = 0
        edges = np.linspace(0, copies, site.count(copies) + 1).astype(int)
        self._shares = [slice(*pair) for pair in itertools.pairwise(edges.tolist())]
        self._places = [
            (index, slot) for index, share in enumerate(self._shares) for slot in range(share.stop - share.start)
        ]
        started = [self._start(share) for share in self._shares]
        self._workers = [worker for worker, _ in started]
        self._tables = [table for _, table in started]

    def assign(self, seeds: Seeds, playing: np.ndarray) -> None:
        self._seeds = seeds
        self._supervisor.endless_progress = seeds.episodes is None
        for copy, episode in enumerate(playing):
            self._order(copy, episode)

    def step(self, actions: np.ndarray, out: np.ndarray) -> list[dict[str, float]]:
        """Writes every copy's next record into the bytes `out`, and returns the episodes that ended.

        With a script, `actions` is written too.
        """
        for worker, table, share in zip(self._workers, self._tables, self._shares, strict=True):
            table.actions[:] = actions[share]
            worker.tick()
        self._rows += 1
        episodes: list[dict[str, float]] = []
        for index, share in enumerate(self._shares):
            events = self._workers[index].reply()
            if events:
                episodes += self._handle(index, events)
            out[share] = self._tables[index].raw
            if self.job.scripts:
                actions[share] = self._tables[index].actions
        return episodes

    def retrace(self, episodes: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[int, str]:
        """Brings copies back into their episodes, from actions and checksums. Says which did not get there."""
        lost = {}
        for slot in range(max(slot for _, slot in self._places) + 1):
            wave = [copy for copy in episodes if self._places[copy][1] == slot]
            for copy in wave:
                self._workers[self._places[copy][0]].request("retrace", slot, self._seed(copy), *episodes[copy])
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

    def render(self) -> list[Shot | None]:
        for worker in self._workers:
            worker.request("render")
        frames: list[Shot | None] = []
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

    def _start(self, share: slice) -> tuple[Any, Table]:
        numbers = range(share.start, share.stop)
        make_host = functools.partial(Host, job=self.job, numbers=numbers)
        size = Table.size(self.job.lineup, len(numbers))
        patience = self._supervisor.patience
        worker = self._site.start(make_host, size, share.start, patience, self.job.recipe.render)
        table = Table(worker.memory, self.job.lineup, len(numbers))
        for player, records in seat_records(table.records, self.job.lineup).items():
            if self.job.lineup.spaces_of(player).mask:
                records["mask"] = True
        return worker, table

    def _replace(self, index: int) -> None:
        share = self._shares[index]
        self._workers[index].close()
        self._workers[index], self._tables[index] = self._start(share)
        for copy in range(share.start, share.stop):
            self._order(copy, self.playing[copy])

    def _seed(self, copy: int) -> int:
        episode = int(self.playing[copy])
        if self._seeds.episodes is not None and episode >= self._seeds.episodes:
            return IDLE
        return (self._seeds.start + episode) % SEED_RANGE

    def _order(self, copy: int, episode: int) -> None:
        self.playing[copy] = episode
        index, slot = self._places[copy]
        self._tables[index].seeds[slot] = self._seed(copy)

    def _handle(self, index: int, events: list[Event] | Fault) -> list[dict[str, float]]:
        share = self._shares[index]
        episodes, cut, wait = [], set(), 0.0
        for event in [events] if isinstance(events, Fault) else events:
            if isinstance(event, Fault):
                self.restarts += 1
                wait = max(wait, self._supervisor.failed(event, self._rows, self._advice(event)))
                cut.add(event.copy)
            else:
                copy, episode = event
                episodes.append(episode | {"index": float(self.playing[copy])})
                self._supervisor.finished_episode(copy)
                self._order(copy, self.playing[copy] + self.copies)
        if not self._workers[index].alive:
            self._replace(index)
            cut = set(range(share.start, share.stop))
        if self._seeds.episodes is None:
            for copy in cut:
                self._order(copy, self.playing[copy] + self.copies)
        if wait:
            time.sleep(wait)
        return episodes

    def _advice(self, fault: Fault) -> str:
        if fault.phase in (Phase.CONSTRUCTION, Phase.FIRST_RESET) and self._places[fault.copy][1] > 0:
            return f" If only one instance can exist in a process, use --workers {self.copies}."
        return ""
