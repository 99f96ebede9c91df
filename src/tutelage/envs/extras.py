"""What can be read from an environment as an extra, besides the numbers in its info."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tutelage.core.errors import ContractError
from tutelage.core.extras import EnvExtra, Extras
from tutelage.core.spaces import Space
from tutelage.envs.runners.player_slot import checked_reward
from tutelage.envs.wrappers.instructions import TASK_REWARDS, task_rewards

TEXT = "text of "
"""The prefix of the name of an extra that holds a text."""
LONGEST_TEXT = 4096


@dataclass(frozen=True, kw_only=True)
class GlobalState(EnvExtra):
    """What the environment's `state()` returns, which in a game is more than any one player sees."""

    def read(self, env: Any, observation: Any, info: Mapping) -> Any:
        return env.state()


@dataclass(frozen=True, kw_only=True)
class TaskRewards(EnvExtra):
    """The reward that each task would have paid, or NaN for one that does not fit the scene."""

    tasks: tuple[str, ...]

    def read(self, env: Any, observation: Any, info: Mapping) -> Any:
        rewards = task_rewards(info)
        return [checked_reward(rewards[task]) if task in rewards else np.nan for task in self.tasks]


@dataclass(frozen=True, kw_only=True)
class RawText(EnvExtra):
    """A text of the observation as it was written: its bytes in UTF-8, followed by zeros."""

    name: str
    path: tuple[str | int, ...]

    def read(self, env: Any, observation: Any, info: Mapping) -> Any:
        text = str(functools.reduce(operator.getitem, self.path, observation)).encode()
        if len(text) > self.size:
            raise ContractError(f"{self.name} has {len(text):,} bytes, but a teacher reads at most {self.size:,}")
        return np.frombuffer(text.ljust(self.size, b"\0"), np.uint8)


def task_extras(tasks: tuple[str, ...]) -> Extras:
    """Returns the extra that every step carries in an environment with these tasks, if it has any."""
    return {TASK_REWARDS: TaskRewards(shape=(len(tasks),), tasks=tasks, summed=True, is_reward=True)} if tasks else {}


def text_extras(space: Space) -> Extras:
    """Returns an extra for each text of an observation."""
    return {
        TEXT + name: RawText(shape=(LONGEST_TEXT,), dtype="uint8", replayed=False, name=name, path=path)
        for name, path in space.texts.items()
    }
