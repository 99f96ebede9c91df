"""The base class of compiled environments."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium

from tutelage.core.briefing import Planning
from tutelage.core.rollout import Array, Tree

WITHOUT_MEMORY = "without_memory"
"""A preset's table for every agent that by default remembers nothing."""


class Outcome(NamedTuple):
    """What a step gives besides the next state."""

    reward: Array
    terminated: Array
    info: Mapping[str, Array] = MappingProxyType({})
    """Numbers to log, with the same keys at every step."""
    truncated: Array = False
    """Whether the episode is cut here without truly ending, as it is at `max_steps` in any case."""


class Axis(NamedTuple):
    name: str
    low: float
    high: float


class World(ABC):
    """An environment written as pure JAX functions of one copy's state.

    The constructor's keywords are its `env_args`. An `action_mask` key in the observation masks actions.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_steps: int | None
    """The time limit, or None for a world that has none."""
    fps: float = 30
    dt: float = 0.0
    """The seconds that a step takes; 0 if the world keeps no time."""
    preset: Mapping[str, Any] = MappingProxyType({})
    """Settings that suit this world. Each agent takes those that it has, and any table under its name or role's."""
    evaluation_arguments: Mapping[str, Any] = MappingProxyType({})
    """Keywords that evaluation gives the constructor unless the user does, such as one for held-out starts."""
    axes: tuple[Axis, ...] = ()
    """The one or two coordinates that `state_at` takes, for `tutelage chart`."""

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
        """Renders the state as a uint8 image shaped (height, width, 3). Optional."""
        raise NotImplementedError

    def scripted(self, state: Any) -> Tree:
        """The action of a scripted policy. Optional."""
        raise NotImplementedError

    def scripts(self) -> Mapping[str, Callable[[Any], Tree]]:
        """The scripted policies, by name."""
        return {"scripted": self.scripted} if self.has("scripted") else {}

    def planning(self) -> Planning:
        """What the teachers `planner` and `llm` are told. Optional."""
        raise NotImplementedError

    def state_at(self, point: Array) -> Tree:
        """The state at a point of the `axes`. Only a world with axes needs it."""
        raise NotImplementedError

    def keep_time(self, dt: float, episode_seconds: float, training_seconds: float) -> None:
        """Makes the time limit, the frame rate and the step budget follow the time step."""
        if isinstance(dt, bool) or not isinstance(dt, int | float) or not 1e-5 <= dt <= 1:
            raise ValueError(f"dt must be between 0.00001 and 1 seconds, not {dt!r}")
        self.dt, self.fps, self.max_steps = dt, 1 / dt, round(episode_seconds / dt)
        self.preset = {**self.preset, "steps": round(training_seconds / dt)}

    @property
    def step_limit(self) -> float:
        return self.max_steps or math.inf

    def has(self, method: str) -> bool:
        """Whether the world gives this optional method."""
        return getattr(type(self), method) is not getattr(World, method)


class Simulation(gymnasium.Env):
    """The Gymnasium face of a built-in environment or of a `World`."""

    preset: Mapping[str, Any] = MappingProxyType({})
    scripts: Mapping[str, Callable[[], Any]] = MappingProxyType({})
    """By name, functions that give the next action."""
