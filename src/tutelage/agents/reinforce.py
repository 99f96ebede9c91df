"""REINFORCE (Williams, 1992): whole episodes' returns, with no critic, so a time limit counts as an ending."""

from typing import Any

from jax import Array

from tutelage.agents.policy_gradient import State, policy_gradient_step
from tutelage.core.extras import ACTED_LOG_PROB, Extra
from tutelage.core.guidance import Guidance
from tutelage.core.optimizer import Optimizer
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout
from tutelage.core.settings import EpisodeSettings, PolicyGradientSettings
from tutelage.nets.actor_critic import act_on_distribution


class Settings(EpisodeSettings, PolicyGradientSettings):
    pass


class Agent:
    family = "reinforce"
    act = staticmethod(act_on_distribution)

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.optimizer = Optimizer(settings)
        self.extras = {ACTED_LOG_PROB: Extra()}  # an episode may outlive the weights that began it

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        return {"learning_rate": 7e-4, "entropy_weight": 0.01} if spaces.has_images else {}

    def init(self, key: Array) -> State:
        return State.create(self, key, streams=1, has_critic=False)

    def learn(self, state: State, episodes: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        return policy_gradient_step(self, state, episodes, progress, value_weight=None)
