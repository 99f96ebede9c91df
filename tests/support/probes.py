"""Tiny environments whose right values and actions are known. Workers import this, so it loads no JAX."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces

ZERO = np.zeros(1, np.float32)


class Probe(gymnasium.Env):
    """Episodes of `length` steps. Discrete actions by default, and continuous ones on request."""

    observation_space = spaces.Box(-1, 1, (1,))
    length = 1

    def __init__(self, continuous=False):
        if not hasattr(self, "action_space"):
            self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.cue = int(self.np_random.integers(2))
        return self.observation(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.reward(action)
        self.time += 1
        return self.observation(), reward, *self.ending(), self.info()

    def observation(self):
        return ZERO.copy()

    def reward(self, action):
        return 1.0

    def ending(self):
        return self.time >= self.length, False

    def info(self):
        return {}

    def answers_cue(self, action):
        return float((np.ravel(action)[0] > 0) == self.cue)


class Match(Probe):
    """The observation says which action pays 1. The other pays nothing."""

    def observation(self):
        return ZERO + 2 * self.cue - 1

    def reward(self, action):
        return self.answers_cue(action)


class Delayed(Probe):
    """Pays 1 or 3, as the observation says, at the second step. The first step's value is gamma times that."""

    observation_space = spaces.Box(0, 1, (2,))
    length = 2

    def observation(self):
        return np.array([self.cue, self.time / 2], np.float32)

    def reward(self, action):
        return (1.0 + 2 * self.cue) * self.time


class TimeLimited(Probe):
    """Pays 1 at every step, and is cut at the fifth."""

    def __init__(self, continuous=False, terminates=False):
        super().__init__(continuous)
        self.terminates = terminates

    def ending(self):
        return self.terminates and self.time == 5, self.time == 5


class Counter(Probe):
    """Observes and pays its step number, and rewrites one array and one dict in place."""

    observation_space = spaces.Box(0, 9, (1,))
    length = 3

    def __init__(self):
        super().__init__()
        self.array, self.notes = ZERO.copy(), {}

    def observation(self):
        self.array[0] = self.time
        return self.array

    def reward(self, action):
        return self.time + 1

    def info(self):
        self.notes["time"] = self.time
        return self.notes


class Copying(gymnasium.Wrapper):
    def step(self, action):
        return copy.deepcopy(self.env.step(action))


def counter_vector(mode, copies=1):
    def make():  # a vector environment would itself overwrite the final observation of a plain Counter
        return Copying(Counter())

    return gymnasium.vector.SyncVectorEnv([make] * copies, autoreset_mode=gymnasium.vector.AutoresetMode(mode))


class Offset(Probe):
    """Copy the observation, where both count from -1."""

    observation_space = action_space = spaces.Discrete(3, start=-1)

    def observation(self):
        if self.time == 0:
            self.target = int(self.np_random.integers(-1, 2))
        return self.target

    def reward(self, action):
        return float(action == self.target)


class Nested(Match):
    """Every kind of observation at once. Only the innermost part tells the cue."""

    observation_space = spaces.Dict(
        words=spaces.Text(5),
        grid=spaces.Box(-5, 5, (2, 3), np.int64),
        inner=spaces.Dict(
            bits=spaces.MultiBinary((2, 2)),
            pair=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[5, -1]), spaces.Box(0, 1, (), np.float64)]),
        ),
    )

    def observation(self):
        pair = (np.array([5 + self.cue, 1]), np.array(0.5))
        return {"words": "go", "grid": np.ones((2, 3), int), "inner": {"bits": np.eye(2, dtype=np.int8), "pair": pair}}


class Picture(Match):
    """The cue is which half is bright."""

    def __init__(self, continuous=False, shape=(18, 21, 3)):
        super().__init__(continuous)
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)

    def observation(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[:, 9 * self.cue : 9 * self.cue + 9] = 200
        return picture


class Mixed(Probe):
    """Pays only when the choice, both flags, the level and the amount are all right."""

    action_space = spaces.Tuple(
        [
            spaces.Discrete(4),
            spaces.Box(0, 50, (1,)),
            spaces.Dict(flags=spaces.MultiBinary(2), level=spaces.MultiDiscrete([2], start=[7])),
        ]
    )

    def reward(self, action):
        choice, amount, rest = action
        right = choice == 2 and rest["flags"].tolist() == [1, 0] and rest["level"][0] == 8
        return float(right * np.exp(-(((amount[0] - 35) / 15) ** 2)))


class Aim(Probe):
    """Pays for nearness to a target, measured in `unit`s."""

    def __init__(self, low=(0, -100), high=(1, 300), target=(0.1, -60), unit=(1, 400)):
        self.action_space = spaces.Box(np.float32(low), np.float32(high))
        self.target, self.unit = np.array(target), np.array(unit)

    def reward(self, action):
        return -float(np.abs((action - self.target) / self.unit).sum())


class Distant(Match):
    """The cue is a small difference between large numbers."""

    observation_space = spaces.Box(0, 2000, (1,))

    def observation(self):
        return ZERO + 1000 + self.cue / 10


class Recall(Probe):
    """The cue shows at the start and is asked for at the end. Actions 2 and 3 are never allowed."""

    action_space = spaces.Discrete(4)

    def __init__(self, length=6, mask="info"):
        self.length, self.source = length, mask
        parts = {"cue": spaces.Discrete(3), "asked": spaces.Discrete(2)}
        self.observation_space = spaces.Dict(parts | ({"action_mask": spaces.MultiBinary(4)} if mask == "key" else {}))
        if mask == "method":
            self.action_masks = self.allowed

    def allowed(self):
        return np.array([1, 1, 0, 0], np.int8)

    def observation(self):
        parts = {"cue": self.cue if self.time == 0 else 2, "asked": int(self.time >= self.length - 1)}
        return parts | ({"action_mask": self.allowed()} if self.source == "key" else {})

    def info(self):
        return {"action_mask": self.allowed()} if self.source == "info" else {}

    def reward(self, action):
        assert action < 2, "a forbidden action"
        return self.answers_cue(action) * (self.time == self.length - 1)


class Flash(Probe):
    """The cue shows at the start, and is asked for at the third step."""

    length = 3

    def observation(self):
        return ZERO + (2 * self.cue - 1) * (self.time == 0)

    def reward(self, action):
        return self.answers_cue(action) * (self.time == 2)


class Needle(Probe):
    """One of 1,400 actions is allowed, another at each step, or none is."""

    action_space = spaces.Discrete(1400)
    length = 4

    def __init__(self, allowed=1):
        self.allowed = allowed

    def info(self):
        self.mask = np.zeros(1400, bool)
        self.mask[self.np_random.integers(1400, size=self.allowed)] = True
        return {"action_mask": self.mask}

    def reward(self, action):
        assert self.mask[action], "a forbidden action"
        return 1.0


class Lottery(Probe):
    """Pays 1 a step for 1 or 100 steps, by the seed's parity."""

    def reset(self, *, seed=None, options=None):
        self.length = 100 if seed % 2 else 1
        return super().reset(seed=seed)

    def info(self):
        return {"is_success": self.length == 100, "time": self.time, "name": "text", "costs": {"fuel": 0.5}}


class Endless(Probe):
    length = float("inf")


class Wage(Probe):
    """Pays its argument."""

    def __init__(self, pay=1.0, **ignored):
        super().__init__()
        self.pay = float(pay)

    def reward(self, action):
        return self.pay

    def info(self):
        return {"choice": self.cue}
