"""Reward clipping to the range -1 to 1 (Mnih et al., 2015). Reported returns stay the environment's own."""

import numpy as np

from tutelage.core.rollout import Rollout
from tutelage.guides.guide import Guide, GuideContext, Turn
from tutelage.guides.settings import ClippingSettings
from tutelage.replay.replay_buffer import Sample


class RewardClipping(Guide):
    reward_bound = 1.0

    def __init__(self, settings: ClippingSettings, context: GuideContext) -> None:
        self._final_bound = context.reward_bound
        specs = context.factory.specs
        extras = specs.extras_of(specs.players[context.players[0]])
        self._reward_extras = [name for name, extra in extras.items() if extra.is_reward]

    def annotate(self, state: None, rollout: Rollout, turn: Turn) -> tuple[None, Rollout, dict[str, float]]:
        steps = rollout.steps
        clipped = {name: (steps.extras or {})[name].clip(-1, 1) for name in self._reward_extras}
        steps = steps._replace(reward=steps.reward.clip(-1, 1))
        return None, rollout._replace(steps=steps).with_extras(clipped), {}

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        """Clips preloaded and relabelled rewards, which were never annotated."""
        sample.rows["reward"] = sample.rows["reward"].clip(-self._final_bound, self._final_bound)
