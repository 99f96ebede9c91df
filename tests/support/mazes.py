"""An environment that needs nothing but Gymnasium, and has nested observations, a mask and a use for memory."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """A sign at the start says which of the last two actions pays at the end. One action is barred at each step."""

    observation_space = spaces.Dict(
        sign=spaces.Discrete(3), body=spaces.Tuple([spaces.Box(0, 500, (2,), np.float64), spaces.MultiBinary(2)])
    )
    action_space = spaces.Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = int(self.np_random.integers(2)), 0
        return self.observe()

    def step(self, action):
        assert self.mask[action - 1]
        self.time += 1
        over = self.time == 4
        reward = float(action == 3 + self.sign) if over else 0.1 * (action == 1) + 0.05 * (action == 2)
        observation, info = self.observe()
        return observation, reward, over, False, info

    def observe(self):
        self.mask = np.arange(4) != self.np_random.integers(2)
        body = (np.array([100.0 * self.time, self.np_random.uniform(0, 500)]), self.mask[:2].astype(np.int8))
        return {"sign": 2 if self.time else self.sign, "body": body}, {"action_mask": self.mask.astype(np.int8)}


gymnasium.register("Corridor-v0", Corridor)
