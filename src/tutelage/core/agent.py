"""What the loop asks of an agent. Every method is a pure function of its arguments."""

from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from jax import Array

from tutelage.core.distributions import Distribution
from tutelage.core.extras import Extras
from tutelage.core.guidance import Guidance
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Step, Tree


class Prediction(NamedTuple):
    memory: Tree
    distribution: Distribution
    value: Array
    """The expected discounted return, in the environment's units."""


class Policy(Protocol):
    """A tree of arrays that holds all that acting needs. It is what a policy file stores.

    A step's observations are shaped (stream, frame, ...), with `frame_stack` frames, the newest last.
    """

    def initial_memory(self, streams: int) -> Tree: ...

    def predict(self, memory: Tree, step: Step) -> Prediction: ...


class Foresight(NamedTuple):
    observation: dict[str, Array]
    spreads: dict[str, Array]
    """The usual deviation of each part's entries, which errors are measured in."""


@runtime_checkable
class Foreseeing(Protocol):
    """A policy with a model of the world, which `tutelage imagine` can show."""

    def foresee(self, steps: Step, actions: Array, context: int) -> Foresight:
        """For some episodes' first steps, of which it looks at only `context`."""


class State(Protocol):
    """A tree of arrays that holds all that an agent has learnt."""

    @property
    def policy(self) -> Any: ...


class Agent(Protocol):
    family: ClassVar[str]
    """Optional. Presets go by this name, so that a changed copy of an agent keeps them."""
    settings: Any
    """An instance of the class that `__init__` takes, which extends `AgentSettings`."""
    spaces: Spaces
    extras: Extras
    """Optional. What its steps should carry, from the environment or from `act` (see `core.extras`)."""

    def __init__(self, settings: Any, spaces: Spaces, guidance: Guidance) -> None:
        """Raises UsageError if the agent cannot work in these spaces. `guidance` has terms for its loss."""

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        """Settings that suit this kind of spaces better than the agent's plain defaults."""

    def init(self, key: Array) -> Any:
        """A new `State`."""

    def act(self, policy: Any, memory: Tree, step: Step, key: Array, progress: Array, greedy: bool) -> tuple:
        """The next memory and an action for each stream, and optionally a dict of the extras that it declares."""

    def learn(self, state: Any, experience: Any, key: Array, progress: Array) -> tuple[Any, dict[str, Array]]:
        """The next state and some numbers to log. An update is thrown away if one named loss/... is not finite."""
