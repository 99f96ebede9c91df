"""The copies of an environment that one worker holds, and what its parent can ask of them."""

import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tutelage.core.roles import Lineup
from tutelage.envs.config import Recipe
from tutelage.envs.faults import Fault
from tutelage.envs.film import step_frames
from tutelage.envs.runners.games import ParallelCopy, TurnCopy
from tutelage.envs.runners.gym import SoloCopy
from tutelage.envs.runners.runner import NO_HABITS, Copy
from tutelage.envs.scripts import Script
from tutelage.envs.study.attributes import Kept
from tutelage.envs.study.habits import Habits
from tutelage.envs.workers.shared_buffer import IDLE, Heartbeat, Phase, Table
from tutelage.envs.wrappers.instructions import TASK
from tutelage.util.code import Code

Event = Fault | tuple[int, dict[str, float], Kept | None]
"""A fault, or a copy's number with the episode that it finished and what it keeps from it."""
MOST_PASSED = 64


class Shot(NamedTuple):
    frames: np.ndarray
    """Of the latest step."""
    words: str
    """What the copy was asked to do."""


@dataclass(frozen=True)
class Job:
    """What every worker of a pool is to do."""

    recipe: Recipe
    lineup: Lineup
    scripts: Mapping[str, Code]
    """For the players whose actions are chosen here, and not by the parent."""
    cap: float = math.inf
    """Episodes are cut at this length."""
    habits: Habits = NO_HABITS
    staggered: bool = False
    """Whether each copy starts at another of the episodes that the environment walks through."""


COPIES: dict[str, type[Copy]] = {"solo": SoloCopy, "parallel": ParallelCopy, "turns": TurnCopy}


class Host:
    def __init__(self, memory: mmap.mmap | bytearray, job: Job, numbers: range, kept: Mapping[int, Kept]) -> None:
        self.heartbeat = Heartbeat(memory)
        self.table = Table(memory, job.lineup, len(numbers))
        self.scripts = {player: Script(code) for player, code in job.scripts.items()}
        self.copies = [
            COPIES[job.lineup.kind](
                number, job.recipe, job.lineup, self.table.records[slot : slot + 1], self.heartbeat, job.cap, job.habits
            )
            for slot, number in enumerate(numbers)
        ]
        self._encoded = list(self.table.actions)
        for copy in self.copies:
            copy.head_start = copy.number % MOST_PASSED if job.staggered else 0
        self.keep(kept)

    def keep(self, kept: Mapping[int, Kept]) -> None:
        """Says what each copy's next instance starts from."""
        for copy in self.copies:
            copy.kept = kept.get(copy.number)

    def forget(self) -> None:
        """Makes the copies as good as new."""
        for copy in self.copies:
            copy.broken |= copy.has_a_past
            copy.kept = None

    def tick(self) -> list[Event]:
        """Gives every copy its next row: a step, or the start of an episode."""
        events: list[Event] = []
        actions = self.copies[0].decode(self.table.actions)
        for slot, copy in enumerate(self.copies):
            try:
                if copy.running:
                    action, encoded = actions[slot], self._encoded[slot]
                    for seat in copy.acting() if self.scripts else ():
                        if seat.player in self.scripts:
                            copy.announce_step()
                            action, encoded[seat.columns] = self.scripts[seat.player].act(copy, seat)
                    if episode := copy.step(action, encoded):
                        events.append((copy.number, episode, copy.kept))
                elif self.table.seeds[slot] == IDLE:
                    copy.blank()
                else:
                    copy.reset(int(self.table.seeds[slot]))
            except (Exception, SystemExit) as error:
                events.append(Fault.caught(error, self.heartbeat))
                copy.blank()
                copy.broken = True  # closed at its next reset: closing may hang, and this report comes first
        return events

    def retrace(self, slot: int, seed: int, actions: np.ndarray, checksums: np.ndarray) -> int | None:
        """Plays an episode again up to where it was. Returns the first row that differs, if one does."""
        copy = self.copies[slot]
        decoded = copy.decode(actions)
        try:
            for row, checksum in enumerate(checksums):
                if row == 0:
                    copy.reset(seed)
                else:
                    copy.step(decoded[row - 1], actions[row - 1])
                if copy.checksum != checksum:
                    copy.blank()
                    return row
        except BaseException:
            copy.blank()
            copy.broken = True
            raise
        return None

    def render(self) -> list[Shot | None]:
        """Of each copy whose latest row is valid."""
        valid = self.table.records["valid"]
        return [rendered(copy) if valid[slot] else None for slot, copy in enumerate(self.copies)]

    def close(self) -> None:
        for copy in self.copies:
            copy.close()


def rendered(copy: Copy) -> Shot:
    copy.heartbeat.mark(copy.number, Phase.RENDER, copy.length)
    seat, task = copy.seats[0], getattr(copy, "info", {}).get(TASK)
    texts = [part for part in seat.spaces.observation.parts if part.encoder and isinstance(copy, SoloCopy)]
    words = [f'"{part.select(seat.observation)}"' for part in texts] + [f"task: {task}"] * bool(seat.spaces.tasks)
    return Shot(step_frames(copy.env, copy.length > 0), "\n".join(words))
