"""What a guide is. One guide serves one learner, and overrides the hooks that it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from tutelage.collect.factory import EnvFactory
from tutelage.core.acting import Actor, Weights
from tutelage.core.errors import UsageError
from tutelage.core.guidance import Augment, FeatureLoss, PolicyLoss
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Tree
from tutelage.core.settings import AgentSettings, ReplaySettings
from tutelage.replay.replay_buffer import Sample, SampleWeight


class StoredPolicy(NamedTuple):
    actor: Actor
    weights: Weights
    save: Callable[[Path], None]


@dataclass(frozen=True)
class GuideContext:
    """What a guide is made for."""

    switches: tuple[str, ...]
    """Of all the learner's guides."""
    schedule_steps: int
    agent: AgentSettings
    """Its `envs` counts streams: each of the players in each copy."""
    spaces: Spaces
    players: tuple[str, ...]
    factory: EnvFactory
    open_policy: Callable[[Path | str], StoredPolicy]
    folder: Path | None
    """Where the guide keeps its files, if the run is being resumed."""
    shared: dict[str, Any]
    """One for all of the run's guides."""

    def require_replay(self, switch: str) -> None:
        if not isinstance(self.agent, ReplaySettings):
            raise UsageError(f"{switch} changes replayed steps, so it needs an agent with replay, such as dqn or sac.")


class Turn(NamedTuple):
    steps: int
    """The run's steps before this turn."""
    key: np.ndarray


class Guide:
    notes: Mapping[str, jax.ShapeDtypeStruct] = MappingProxyType({})
    """What `annotate` adds to each step for the agent's batches to carry."""
    reads_text: ClassVar[bool] = False
    """Whether `annotate` needs the texts of observations as they were written."""
    policy_loss: PolicyLoss | None = None
    feature_loss: FeatureLoss | None = None
    augment: Augment | None = None
    sample_weight: SampleWeight | None = None

    def __init__(self, settings: Any, context: GuideContext) -> None:
        """The annotation of `settings` defines its flags. It writes nothing, and raises UsageError to refuse a run."""

    def initial_state(self) -> Tree:
        """Arrays that `annotate` carries from turn to turn, and that checkpoints hold."""

    def start(self, folder: Path) -> None:
        """Called before the first turn, with a folder that the learner's guides share. It may not exist yet."""

    def annotate(self, state: Tree, rollout: Rollout, turn: Turn) -> tuple[Tree, Rollout, dict[str, float]]:
        """The next state, the rollout to learn from, and some numbers to log. It may be slow, and be interrupted."""
        return state, rollout, {}

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        """Rewrites windows on their way from replay to the agent."""

    def totals(self, steps: int) -> dict[str, float]:
        """Counts over the run's first `steps` steps, for the log."""
        return {}

    def close(self) -> None:
        pass
