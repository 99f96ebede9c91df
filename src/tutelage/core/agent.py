"""The protocols that an agent follows. Every method is a pure function of its arguments."""

from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from jax import Array

from tutelage.core.distributions import Distribution
from tutelage.core.extras import Extras
from tutelage.core.guidance import Guidance
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Step, Tree


class Prediction(NamedTuple):
    """A policy's output for one step: its next memory, its action distribution and its value estimate."""

    memory: Tree
    distribution: Distribution
    value: Array
    """The expected discounted return, in the environment's units."""


class Policy(Protocol):
    """A tree of arrays that holds all that acting needs. It is what a policy file stores.

    A step's observations are shaped (stream, frame, ...), with `frame_stack` frames, the newest last.
    """

    def initial_memory(self, streams: int) -> Tree:
        """Returns the recurrent state that this many streams start with."""

    def predict(self, memory: Tree, step: Step) -> Prediction:
        """Returns the next memory, the action distribution and the value, for one step of each stream."""


class Foresight(NamedTuple):
    """A world model's open-loop prediction of observations, shaped (time, episode, ...)."""

    observation: dict[str, Array]
    spreads: dict[str, Array]
    """The standard deviation of each part's entries, which errors are measured in."""


@runtime_checkable
class Foreseeing(Protocol):
    """A policy with a world model, whose predictions `tutelage imagine` can show."""

    def foresee(self, steps: Step, actions: Array, context: int) -> Foresight:
        """Predicts some episodes' observations from their actions, having seen only the first `context` steps."""


class State(Protocol):
    """A tree of arrays that holds all that an agent has learnt."""

    @property
    def policy(self) -> Any:
        """The `Policy` that acts."""


class Agent(Protocol):
    """A learning algorithm, as three pure functions: `init`, `act` and `learn`."""

    family: ClassVar[str]
    """The name that presets go by, so that a changed copy of an agent keeps them. Optional."""
    settings: Any
    """An instance of the class that `__init__` takes, which extends `AgentSettings`."""
    spaces: Spaces
    extras: Extras
    """What its steps should carry, from the environment or from `act` (see `core.extras`). Optional."""

    def __init__(self, settings: Any, spaces: Spaces, guidance: Guidance) -> None:
        """Raises UsageError if the agent cannot work in these spaces. `guidance` has terms for its loss."""

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        """Returns the settings that suit this kind of spaces better than the agent's plain defaults."""

    def init(self, key: Array) -> Any:
        """Returns a new `State`."""

    def act(self, policy: Any, memory: Tree, step: Step, key: Array, progress: Array, greedy: bool) -> tuple:
        """Returns the next memory and an action for each stream, and optionally a dict of its declared extras."""

    def learn(self, state: Any, experience: Any, key: Array, progress: Array) -> tuple[Any, dict[str, Array]]:
        """Returns the next state and metrics. An update is thrown away if a metric named loss/... is not finite."""
