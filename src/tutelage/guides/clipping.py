"""Learning from rewards cut to the range -1 to 1 (Mnih et al., 2015). Returns stay the environment's own."""

from tutelage.core.roles import PEERS, TASK_REWARDS
from tutelage.core.rollout import Rollout
from tutelage.guides.guide import Guide, Turn


class Clipping(Guide):
    def annotate(self, state: None, rollout: Rollout, turn: Turn) -> tuple[None, Rollout, dict[str, float]]:
        notes = rollout.steps.notes or {}
        notes = {
            name: values.clip(-1, 1) if name in (PEERS, TASK_REWARDS) else values for name, values in notes.items()
        }
        steps = rollout.steps._replace(reward=rollout.steps.reward.clip(-1, 1), notes=notes or None)
        return None, rollout._replace(steps=steps), {}
