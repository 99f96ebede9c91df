"""Learning from rewards cut to the range -1 to 1 (Mnih et al., 2015). Returns stay the environment's own."""

import numpy as np

from tutelage.core.roles import PEERS, TASK_REWARDS
from tutelage.core.rollout import Rollout
from tutelage.core.settings import Settings
from tutelage.guides.guide import Guide, GuideContext, Turn
from tutelage.replay.replay_buffer import Sample


class ClippingSettings(Settings):
    clip_rewards: bool = False
    """Learn from rewards cut to the range -1 to 1. Returns are reported uncut."""


class Clipping(Guide):
    def __init__(self, settings: ClippingSettings, context: GuideContext) -> None:
        self._shaped_later = "svo" in context.switches

    def annotate(self, state: None, rollout: Rollout, turn: Turn) -> tuple[None, Rollout, dict[str, float]]:
        notes = rollout.steps.notes or {}
        notes = {
            name: values.clip(-1, 1) if name in (PEERS, TASK_REWARDS) else values for name, values in notes.items()
        }
        steps = rollout.steps._replace(reward=rollout.steps.reward.clip(-1, 1), notes=notes or None)
        return None, rollout._replace(steps=steps), {}

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        """Preloaded and relabelled rewards were never annotated."""
        if not self._shaped_later:
            sample.rows["reward"] = sample.rows["reward"].clip(-1, 1)
