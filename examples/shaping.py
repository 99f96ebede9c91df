"""A guide that shapes rewards from a number in `info`, and a corridor that is too long to explore without it.

tutelage train ppo examples/shaping.py:Corridor --guide examples/shaping.py:Shaping --potential distance \
    --potential-scale -0.1 --steps 30k
"""

import gymnasium
import numpy as np

import tutelage
from tutelage.core.rollout import transitions
from tutelage.core.settings import Number, Settings


class ShapingSettings(Settings):
    potential: str
    """The key of info whose number says how promising a state is."""
    potential_scale: Number = 1.0
    """Multiplies that number; make it negative for a distance."""


class Shaping(tutelage.Guide):
    """Potential-based shaping (Ng, Harada and Russell, 1999), which leaves the best policy as it is."""

    def __init__(self, settings: ShapingSettings, context: tutelage.GuideContext):
        self.settings = settings
        self.gamma = context.agent.gamma
        self.extras = {"potential": tutelage.InfoNumber(settings.potential, replayed=False)}

    def annotate(self, state, rollout, turn):
        steps = rollout.steps
        potentials = self.settings.potential_scale * np.asarray(steps.extras["potential"])
        if np.isnan(potentials[steps.valid & ~steps.first]).any():
            raise tutelage.UsageError(f"Shaping needs {self.settings.potential} in the info of every step.")

        # A row holds the reward that led to it, so the bonus for going from row t to t + 1 belongs to row t + 1.
        next_potentials = np.where(steps.terminal[1:], 0.0, potentials[1:])
        counted = transitions(steps).valid & ~np.isnan(potentials[:-1])  # reset may have no info
        bonuses = np.where(counted, self.gamma * next_potentials - potentials[:-1], 0.0)
        rewards = np.array(steps.reward)
        rewards[1:] += bonuses
        shaped = rollout._replace(steps=steps._replace(reward=rewards))
        return state, shaped, {"shaping/bonus": float(bonuses.mean())}


class Corridor(gymnasium.Env):
    """Pays 1 at the far end, which random steps almost never reach in time."""

    observation_space = gymnasium.spaces.Box(0, 40, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance, self.time = 40, 0
        return self.observe(), {"distance": self.distance}

    def step(self, action):
        self.distance = min(self.distance + int(action) - 1, 40)
        self.time += 1
        arrived = self.distance == 0
        return self.observe(), float(arrived), arrived, self.time == 60, {"distance": self.distance}

    def observe(self):
        return np.array([self.distance], np.float32)
