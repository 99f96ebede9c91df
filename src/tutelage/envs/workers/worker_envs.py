"""The copies of an environment that one worker holds, and what its parent can ask of them."""

import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tutelage.core.roles import PlayerSpecs
from tutelage.envs.config import EnvConfig
from tutelage.envs.faults import Fault
from tutelage.envs.film import step_frames
from tutelage.envs.runners.games import ParallelRunner, TurnRunner
from tutelage.envs.runners.gym import GymRunner
from tutelage.envs.runners.runner import NO_HABITS, EnvRunner
from tutelage.envs.scripts import Script
from tutelage.envs.study.attributes import Kept
from tutelage.envs.study.habits import Habits
from tutelage.envs.workers.shared_buffer import IDLE, Heartbeat, Phase, SharedBuffer
from tutelage.envs.wrappers.instructions import TASK
from tutelage.util.code import Code

Event = Fault | tuple[int, dict[str, float], Kept | None]
"""A fault, or a copy's number with the episode that it finished and what it keeps from it."""
MOST_SKIPPED = 64


class Frames(NamedTuple):
    """The frames of a copy's latest step, with the words of what it was asked to do."""

    frames: np.ndarray
    words: str


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker of a pool is to do."""

    env_config: EnvConfig
    specs: PlayerSpecs
    scripts: Mapping[str, Code]
    """The scripts of the players whose actions are chosen here, and not by the parent."""
    cap: float = math.inf
    """The length at which episodes are truncated."""
    habits: Habits = NO_HABITS
    staggered: bool = False
    """Whether each copy starts at another of the episodes that the environment walks through."""
    is_vector: bool = False
    """Whether the copies are those of one vector environment."""


RUNNERS: dict[str, type[EnvRunner]] = {"solo": GymRunner, "parallel": ParallelRunner, "turns": TurnRunner}


class WorkerEnvs:
    """The handler of a pool's worker. The pool calls its methods by name."""

    def __init__(
        self, memory: mmap.mmap | bytearray, config: WorkerConfig, numbers: range, kept: Mapping[int, Kept]
    ) -> None:
        self.heartbeat = Heartbeat(memory)
        self.shared = SharedBuffer(memory, config.specs, len(numbers))
        self.scripts = {player: Script(code) for player, code in config.scripts.items()}
        self._encoded = list(self.shared.actions)
        self.runners: list[EnvRunner] = []
        kind = RUNNERS[config.specs.kind]
        for index, number in enumerate(numbers):
            record = self.shared.records[index : index + 1]
            runner = kind(number, config.env_config, config.specs, record, self.heartbeat, config.cap, config.habits)
            runner.head_start = number % MOST_SKIPPED if config.staggered else 0
            self.runners.append(runner)
        self.keep(kept)

    def keep(self, kept: Mapping[int, Kept]) -> None:
        """Sets what each copy's next instance starts from."""
        for runner in self.runners:
            runner.kept = kept.get(runner.number)

    def forget(self) -> None:
        """Makes the copies as good as new."""
        for runner in self.runners:
            runner.broken |= runner.has_a_past
            runner.kept = None

    def tick(self) -> list[Event]:
        """Gives every copy its next row: a step, or the start of an episode."""
        events: list[Event] = []
        actions = self.runners[0].decode(self.shared.actions)
        for index, runner in enumerate(self.runners):
            try:
                if runner.running:
                    action, encoded = actions[index], self._encoded[index]
                    if self.scripts:
                        for slot in runner.acting():
                            if script := self.scripts.get(slot.player):
                                runner.announce_step()
                                action, encoded[slot.columns] = script.act(runner, slot)
                    if episode := runner.step(action, encoded):
                        events.append((runner.number, episode, runner.kept))
                elif self.shared.seeds[index] == IDLE:
                    runner.blank()
                else:
                    runner.reset(int(self.shared.seeds[index]))
            except (Exception, SystemExit) as error:
                events.append(Fault.caught(error, self.heartbeat))
                runner.blank()
                runner.broken = True  # closed at its next reset: closing may hang, and this report comes first
        return events

    def replay_actions(self, index: int, seed: int, actions: np.ndarray, checksums: np.ndarray) -> int | None:
        """Plays an episode again up to where it was. Returns the first row that differs, if one does."""
        runner = self.runners[index]
        decoded = runner.decode(actions)
        try:
            for row, checksum in enumerate(checksums):
                if row == 0:
                    runner.reset(seed)
                else:
                    runner.step(decoded[row - 1], actions[row - 1])
                if runner.checksum != checksum:
                    runner.blank()
                    return row
        except BaseException:
            runner.blank()
            runner.broken = True
            raise
        return None

    def render(self) -> list[Frames | None]:
        """Returns the frames of each copy whose latest row is valid."""
        valid = self.shared.records["valid"]
        return [rendered(runner) if valid[index] else None for index, runner in enumerate(self.runners)]

    def close(self) -> None:
        for runner in self.runners:
            runner.close()


def rendered(runner: EnvRunner) -> Frames:
    runner.heartbeat.mark(runner.number, Phase.RENDER, runner.length)
    words = []
    if isinstance(runner, GymRunner):
        slot = runner.slots[0]
        words = [f'"{part.select(slot.observation)}"' for part in slot.spaces.observation.parts if part.encoder]
        if slot.spaces.tasks:
            words.append(f"task: {runner.info.get(TASK)}")
    return Frames(step_frames(runner.env, runner.length > 0), "\n".join(words))
