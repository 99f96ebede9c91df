"""Advantage actor-critic (Mnih et al., 2016): one gradient step on each short rollout's n-step returns."""

from typing import Any

from jax import Array

from tutelage.agents.policy_gradient import State, policy_gradient_step
from tutelage.core.guidance import Guidance
from tutelage.core.optimizer import Optimizer
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout
from tutelage.core.settings import Count, NonNegative, PolicyGradientSettings, Positive
from tutelage.nets.actor_critic import act_on_distribution


class Settings(PolicyGradientSettings):
    rollout_steps: Count = 16
    learning_rate: Positive = 2e-3
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""


class Agent:
    family = "a2c"
    act = staticmethod(act_on_distribution)

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.optimizer = Optimizer(settings)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        return {"learning_rate": 7e-4, "entropy_weight": 0.01} if spaces.has_images else {}

    def init(self, key: Array) -> State:
        return State.create(self, key, self.settings.envs)

    def learn(self, state: State, rollout: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        return policy_gradient_step(self, state, rollout, progress, self.settings.value_weight)
