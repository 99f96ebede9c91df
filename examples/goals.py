"""A goal environment with a sparse reward, for hindsight relabelling.

tutelage train dqn examples/goals.py:BitFlip --her --steps 40k
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    """Flip one bit a step until the bits equal the goal (Andrychowicz et al., 2017). Chance never gets there."""

    def __init__(self, bits=15):
        self.bits = bits
        self.action_space = spaces.Discrete(bits)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(0, 1, (bits,)) for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits)).astype(np.float32)
        self.steps = 0
        return self._observation(), {}

    def step(self, action):
        self.state[action] = 1 - self.state[action]
        self.steps += 1
        reward = self.compute_reward(self.state, self.goal, {})
        arrived = bool(self.compute_terminated(self.state, self.goal, {}))
        return self._observation(), reward, arrived, self.steps == self.bits, {"is_success": arrived}

    def compute_reward(self, achieved_goal, desired_goal, info):
        """Takes one pair of goals, or a batch of them."""
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)

    def _observation(self):
        return {"observation": self.state.copy(), "achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}


def flip_a_wrong_bit(observation):
    """The best policy."""
    return int(np.argmax(observation["achieved_goal"] != observation["desired_goal"]))
