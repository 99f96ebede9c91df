"""What a compiled world is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import gymnasium

from tutelage.core.rollout import Array, Tree


class Outcome(NamedTuple):
    reward: Array
    terminated: Array
    info: Mapping[str, Array] = MappingProxyType({})
    """Numbers to log, with the same keys at every step."""


class World(ABC):
    """An environment written as pure JAX functions of one copy's state.

    The constructor's keywords are the `--env-arg`s. An `action_mask` key in the observation masks actions.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_steps: int
    """The time limit."""
    fps: float = 30
    preset: ClassVar[Mapping[str, Any]] = {}
    """Settings that suit this world. Each agent takes those that it has."""

    @abstractmethod
    def reset(self, key: Array) -> Tree:
        """The state at an episode's start."""

    @abstractmethod
    def step(self, state: Any, action: Any, key: Array) -> tuple[Tree, Outcome]:
        """The state after an action, which is nested and scaled as the action space says."""

    @abstractmethod
    def observe(self, state: Any) -> Tree:
        """What the agent sees, nested as the observation space says."""

    def draw(self, state: Any) -> Array:
        """Optional: a picture as bytes shaped (height, width, 3)."""
        raise NotImplementedError

    def scripted(self, state: Any) -> Tree:
        """Optional: the action of a hand-written policy."""
        raise NotImplementedError

    def has(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(World, method)
