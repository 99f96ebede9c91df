"""A guide that shapes rewards from a number in `info`, and a corridor that is too long to explore without it.

tutelage train ppo examples/shaping.py:Corridor --guide examples/shaping.py:Shaping --bonus progress --steps 20k
"""

import gymnasium
import numpy as np

import tutelage
from tutelage.core.settings import Number, Settings


class ShapingSettings(Settings):
    bonus: str
    """The key of info whose number is added to the reward."""
    bonus_weight: Number = 0.1
    """Multiplies that number; make it negative for a cost."""


class Shaping(tutelage.Guide):
    """Adds a number from info to the rewards that the agent learns from. Returns are still reported without it."""

    def __init__(self, settings: ShapingSettings, context: tutelage.GuideContext):
        self.weight = settings.bonus_weight
        self.extras = {"bonus": tutelage.InfoNumber(settings.bonus, summed=True, replayed=False)}

    def annotate(self, state, rollout, turn):
        steps = rollout.steps
        bonuses = self.weight * steps.extras["bonus"]
        shaped = rollout._replace(steps=steps._replace(reward=steps.reward + bonuses))
        return state, shaped, {"shaping/bonus": float(bonuses[1:].mean())}  # the first row is the last rollout's too


class Corridor(gymnasium.Env):
    """Pays 1 at the far end, which random steps almost never reach in time. The way on alternates from cell to cell."""

    observation_space = gymnasium.spaces.Box(0, 40, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance, self.time = 40, 0
        return self.observe(), {}

    def step(self, action):
        progress = 1 if action == self.distance % 2 else max(-1, self.distance - 40)
        self.distance -= progress
        self.time += 1
        arrived = self.distance == 0
        info = {"progress": progress, "distance": self.distance}
        return self.observe(), float(arrived), arrived, self.time == 60, info

    def observe(self):
        return np.array([self.distance, self.distance % 2], np.float32)
