"""An environment driven by data, a heuristic to beat, and a wrapper.

    tutelage train ppo examples/battery.py:Battery --steps 150k --out runs/battery \\
        --env-arg prices=examples/prices-train.csv --eval-env-arg prices=examples/prices-test.csv
    tutelage eval runs/battery --env-arg prices=examples/prices-test.csv
    tutelage eval examples/battery.py:heuristic --env examples/battery.py:Battery \\
        --env-arg prices=examples/prices-test.csv

The prices are made up: a daily pattern around a level that drifts, plus noise.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

SELL, WAIT, BUY = -1, 0, 1
HOURS = 48


class Battery(gymnasium.Env):
    """Trades one unit of energy an hour for two days. The reward is the money made."""

    def __init__(self, prices, capacity=4, efficiency=0.9):
        self.prices = np.loadtxt(prices, delimiter=",", ndmin=2, encoding="utf-8-sig").ravel()  # a row a day
        self.capacity = capacity
        self.efficiency = efficiency
        self.action_space = spaces.Discrete(3, start=SELL)
        self.observation_space = spaces.Dict(
            hour=spaces.Discrete(24),
            price=spaces.Box(-np.inf, np.inf, ()),
            charge=spaces.Box(0, capacity, ()),
            hours_left=spaces.Box(0, HOURS, ()),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # the seed picks the days, so runs resume exactly and comparisons are paired
        self.now = 24 * self.np_random.integers((len(self.prices) - HOURS) // 24)
        self.end = self.now + HOURS
        self.charge = 0
        return self._observation(), self._info(WAIT)

    def step(self, action):
        price = self.prices[self.now]
        reward = {SELL: self.efficiency * price, WAIT: 0.0, BUY: -price}[action]
        self.charge += action
        self.now += 1
        return self._observation(), reward, self.now == self.end, False, self._info(action)

    def _observation(self):
        numbers = {"price": self.prices[self.now], "charge": self.charge, "hours_left": self.end - self.now}
        return {"hour": self.now % 24} | {name: np.array(x, np.float32) for name, x in numbers.items()}

    def _info(self, action):
        allowed = [self.charge > 0, True, self.charge < self.capacity]
        return {"action_mask": np.array(allowed), "trades": abs(action)}


def heuristic(observation):
    """Buys when the price is low and sells when it is high."""
    if observation["price"] < 40 and observation["charge"] < 4:
        return BUY
    return SELL if observation["price"] > 60 and observation["charge"] > 0 else WAIT


class Wear(gymnasium.Wrapper):
    """Makes each trade cost something: --wrapper examples/battery.py:Wear"""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward - 2.0 * abs(action), terminated, truncated, info
