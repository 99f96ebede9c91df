"""The base class of guides, and what a guide is given. docs/extending.md shows how to write one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tutelage.collect.factory import EnvFactory
from tutelage.core.acting import Actor, Weights
from tutelage.core.errors import UsageError
from tutelage.core.extras import Extras
from tutelage.core.guidance import Augment, FeatureLoss, PolicyLoss
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Tree
from tutelage.core.settings import AgentSettings, ReplaySettings
from tutelage.replay.replay_buffer import Sample, SampleWeight


class StoredPolicy(NamedTuple):
    """Another run's policy, as a guide can use it."""

    actor: Actor
    weights: Weights
    save: Callable[[Path], None]


@dataclass(frozen=True)
class GuideContext:
    """The learner and the run that a guide is made for."""

    schedule_steps: int
    """The length of the run's schedules."""
    agent: AgentSettings
    """The agent's settings. Their `envs` counts streams: each of the learner's players in each copy."""
    spaces: Spaces
    players: tuple[str, ...]
    factory: EnvFactory
    """The environment."""
    reward_bound: float
    """The largest size that a reward can have once all guides have annotated it."""
    open_policy: Callable[[Path | str], StoredPolicy]
    """Opens a run or a policy file."""
    folder: Path | None
    """Where the guide keeps its files, if the run is being resumed."""
    shared: dict[str, Any]
    """One dict for all of the run's guides."""

    def require_replay(self, guide: str) -> None:
        """Refuses the run unless its agent has a replay buffer. `guide` is what the message calls the guide."""
        if not isinstance(self.agent, ReplaySettings):
            raise UsageError(f"{guide} changes replayed steps, so it needs an agent with replay, such as dqn or sac.")


class Turn(NamedTuple):
    """One pass of the training loop."""

    steps: int
    """The run's steps before this turn."""
    key: np.ndarray
    """A raw random key, which also seeds `numpy.random.default_rng`."""


class Guide:
    """Something that an agent learns from besides the reward. It serves one learner, and overrides what it needs."""

    extras: Extras = MappingProxyType({})
    """What each step should carry for it: `EnvExtra`s from the environment, and `Extra`s that `annotate` adds."""
    reward_bound: ClassVar[float | None] = None
    """The largest size of the rewards that `annotate` returns, if it sets or lifts such a bound."""
    policy_loss: PolicyLoss | None = None
    """A loss on the policy: (distribution, steps, valid, progress) gives the loss and a dict of metrics."""
    feature_loss: FeatureLoss | None = None
    """A loss on the agent's features, with weights of its own."""
    augment: Augment | None = None
    """(steps, key) gives the steps that the agent sees in a batch."""
    sample_weight: SampleWeight | None = None
    """(ring, places) gives how much more often than usual replay samples each of those steps."""

    def __init__(self, settings: Any, context: GuideContext) -> None:
        """The annotation of `settings` defines its flags. It writes nothing, and raises UsageError to refuse a run."""

    def initial_state(self) -> Tree:
        """The arrays that `annotate` carries from turn to turn. Checkpoints hold them, and nothing else of a guide."""

    def start(self, folder: Path) -> None:
        """Called before the first turn, with a folder that the learner's guides share. It may not exist yet."""

    def annotate(self, state: Tree, rollout: Rollout, turn: Turn) -> tuple[Tree, Rollout, dict[str, float]]:
        """Returns the next state, the rollout to learn from, and some metrics. It may be slow, and be interrupted."""
        return state, rollout, {}

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        """Rewrites windows in place, on their way from the replay buffer to the agent."""

    def totals(self, steps: int) -> dict[str, float]:
        """Returns counts over the run's first `steps` steps, for the log."""
        return {}

    def close(self) -> None:
        """Called when training ends, however it does."""

    @property
    def is_in_the_update(self) -> bool:
        """Whether any of it runs inside the agent's compiled update."""
        return bool(self.policy_loss or self.feature_loss or self.augment)
