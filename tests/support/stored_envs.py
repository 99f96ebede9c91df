"""The environments of the runs in tests/stored. Those runs replay their episodes, so these must never change."""

import string

import gymnasium
import numpy as np
from gymnasium import spaces


class Sampled(gymnasium.Env):
    """Episodes of seven random observations, which pay for the action's first entry."""

    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), float(np.tanh(np.ravel(action)[0])), self.time == 7, False, {}

    def sparse(self, shape):
        return (255 * (self.np_random.random(shape) < 0.02)).astype(np.uint8)


class Pictures(Sampled):
    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def observe(self):
        return self.sparse((16, 16, 3))


class Words(Sampled):
    observation_space = spaces.Dict(mission=spaces.Text(20, charset=string.printable), place=spaces.Box(0, 1, (2,)))

    def observe(self):
        return {"mission": ["go left", "open the door"][self.time % 2], "place": self.np_random.random(2, np.float32)}


class Awkward(Sampled):
    """Spaces that later versions may read in other ways than the version that stored the run."""

    observation_space = spaces.Dict(
        clock=spaces.Box(-np.inf, np.inf, (4,), np.float64),
        level=spaces.Discrete(3),
        planes=spaces.Box(0, 255, (20, 16, 16), np.uint8),
        stack=spaces.Box(0, 255, (2, 16, 16, 1), np.uint8),
    )
    action_space = spaces.Box(-1e10, 1e10, (1,), np.float64)

    def observe(self):
        tiny, rare = 1e-9 * self.np_random.random(), 50.0 * (self.np_random.random() < 0.02)
        return {
            "clock": np.array([1.7e9 + 60 * self.time, tiny, rare, 9.81]),
            "level": self.time % 3,
            "planes": self.sparse((20, 16, 16)),
            "stack": self.sparse((2, 16, 16, 1)),
        }
