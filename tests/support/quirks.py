"""Environments as people really write them. Workers import this, so it loads no JAX."""

import collections
import datetime
import itertools
import os
import random
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Coin(gymnasium.Env):
    """Ten steps, each of which shows a coin and pays 1 for naming it. Chance gives 5."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.begin()

    def begin(self):
        self.time = 0
        return self.toss(), {}

    def step(self, action):
        reward = self.pay(action)
        self.time += 1
        return self.toss(), reward, self.time == 10, False, self.info()

    def toss(self):
        self.coin = self.flip()
        return self.look()

    def flip(self):
        return int(self.np_random.integers(2))

    def look(self):
        return np.float32([self.coin, self.time])

    def pay(self, action):
        return float(action == self.coin)

    def info(self):
        return {}


class NumpyDice(Coin):
    def flip(self):
        return int(np.random.normal() > 0)


class PythonDice(Coin):
    def flip(self):
        return random.choice([0, 1])


class LateDice(Coin):
    """Draws from the global generator only after a streak that random play hardly ever has."""

    def pay(self, action):
        self.streak = (self.streak + 1) * (action == self.coin) if self.time else 0
        return float(action == self.coin) + (np.random.random() if self.streak >= 8 else 0)


class OwnDice(Coin):
    """Its generator has a fixed seed, or none, and it never passes the seed of reset on."""

    def __init__(self, fixed=None):
        self.dice = np.random.default_rng(fixed)

    def reset(self, *, seed=None, options=None):
        return self.begin()

    def flip(self):
        return int(self.dice.integers(2) ^ self.np_random.integers(2) ^ self.action_space.sample())


class RandomMap(Coin):
    """Draws its pay once, when it is built."""

    def __init__(self):
        self.wage = np.random.random()

    def pay(self, action):
        return self.wage * (action == self.coin)


class Entropy(Coin):
    def flip(self):
        return os.urandom(1)[0] % 2


class NextDay(Coin):
    """Each reset moves on to the next of ten days, and day d pays d."""

    day = -1

    def reset(self, *, seed=None, options=None):
        self.day = self.next_day()
        return super().reset(seed=seed)

    def next_day(self):
        return (self.day + 1) % 10

    def pay(self, action):
        return self.day / 10


class NextRow(NextDay):
    """Its cursor moves at each step, and a reset leaves it where it is."""

    row = 0

    def next_day(self):
        return 0

    def pay(self, action):
        self.row += 1
        return (self.row - 1) // 10 % 10 / 10


class Cycling(NextDay):
    """Its cursor is an iterator, which cannot be stored."""

    def __init__(self):
        self.days = (day % 10 for day in itertools.count())

    def next_day(self):
        return next(self.days)


class SavingCycle(Cycling):
    def state_dict(self):
        return {"day": self.day}

    def load_state_dict(self, state):
        while next(self.days) != state["day"]:
            pass


class SharedCalendar(NextDay):
    """Its cursor belongs to the class, and so to all copies in a process."""

    calendar = [-1]

    def next_day(self):
        self.calendar[0] += 1
        return self.calendar[0] % 10


class Coach:
    def __init__(self):
        self.wins, self.level = collections.deque(maxlen=3), 0

    def note(self, won):
        self.wins.append(won)
        if sum(self.wins) == 3:
            self.wins.clear()
            self.level += 1


class Curriculum(Coin):
    """Keeps a counter, a date, a table, a helper's level, and a process's id that must never be brought back."""

    played = 0

    def __init__(self, fails_after=None):
        self.coach, self.date, self.visits = Coach(), datetime.date(2020, 1, 1), np.zeros(2)
        self.heads, self.fails_after = self.visits[1:], fails_after

    def reset(self, *, seed=None, options=None):
        assert getattr(self, "owner", id(self)) in (id(self), -id(self))
        self.owner = -getattr(self, "owner", id(self))
        self.played, self.date = self.played + 1, self.date + datetime.timedelta(days=1)
        self.coach.note(getattr(self, "score", 0) >= 5)
        self.score = 0
        return super().reset(seed=seed)

    def pay(self, action):
        if self.played == self.fails_after and self.time == 4 and not Path("failed").exists():
            Path("failed").touch()
            os._exit(3)
        self.score += action == self.coin
        self.visits[self.coin] += 1
        return float(action == self.coin)

    def info(self):
        return {"played": self.played, "level": self.coach.level, "day": self.date.day, "heads": self.heads[0]}


class RunsOut(Coin):
    """Its data ends after eight episodes, so that what it has kept is what makes it fail."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day += 1
        assert self.day <= 8, "no more data"
        return super().reset(seed=seed)


LEAKED = []


class Leaky(Coin):
    def pay(self, action):
        LEAKED.append(0)
        if len(LEAKED) > 700:
            raise MemoryError
        return 1.0


ONLY = Coin()


def same_object():
    return ONLY


class Board:
    coin = 0


class SameBoard(Coin):
    """Separate environments around one simulator."""

    def __init__(self, board=Board()):  # noqa: B008
        self.board = board

    def flip(self):
        self.board.coin = super().flip()
        return self.board.coin

    def pay(self, action):
        return float(action == self.board.coin)


class Vanishing(Coin):
    def __init__(self, truncates=False):
        self.truncates = truncates

    def step(self, action):
        observation, reward, over, _, info = super().step(action)
        return None if over else observation, reward, over and not self.truncates, over and self.truncates, info


class Scaled(Coin):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, offset=0.0, size=1.0):
        self.offset, self.size = offset, size

    def look(self):
        return np.array([self.offset + self.size * self.coin, self.time])


class Glitch(Coin):
    def look(self):
        return np.float32([1e9 if self.np_random.random() < 2e-3 else self.coin, self.time])


class Alarm(Coin):
    """A level that is nearly always 0, and otherwise 1 or 2."""

    action_space = spaces.Discrete(3)

    def flip(self):
        return int(self.np_random.integers(1, 3)) if self.np_random.random() < 0.004 else 0

    def pay(self, action):
        return (50.0 if self.coin else 0.1) * (action == self.coin)


class Dial(Coin):
    """Pays for an action near -0.5 or 0.5. The second entry is an idle constant."""

    def __init__(self, limit=1.0, constant=9.81):
        self.action_space, self.constant = spaces.Box(-limit, limit, (1,)), constant

    def look(self):
        return np.float32([self.coin, self.constant])

    def pay(self, action):
        return 1 - abs(float(action[0]) - (self.coin - 0.5))


class ManyKeys(Coin):
    """The coin is one of 500 keys, of which another is empty."""

    observation_space = spaces.Dict(
        {f"box{number}": spaces.Box(-np.inf, np.inf, (1,), np.float64) for number in range(400)}
        | {f"level{number}": spaces.Discrete(2, start=3) for number in range(98)}
        | {"bits": spaces.MultiBinary(2), "empty": spaces.Box(0, 1, (0,))}
    )
    idle = {key: np.full(space.shape, 3 * (key[0] == "l"), space.dtype) for key, space in observation_space.items()}

    def look(self):
        return self.idle | {"box7": np.array([1e9 + self.coin])}


class Mission(Coin):
    """Only the text tells the coin."""

    observation_space = spaces.Dict(mission=spaces.Text(9), time=spaces.Box(0, 10, (1,)))

    def look(self):
        return {"mission": ["tails", "héads"][self.coin], "time": np.float32([self.time])}


def read_the_mission(observation):
    return {"tails": 0, "héads": 1}[observation["mission"]]


def read_the_offset(observation):
    return int(observation[0] > 1.7e9 + 30)


def read_the_seventh(observation):
    assert observation["level5"] == 3 and observation["empty"].shape == (0,)
    return int(observation["box7"][0] > 1e9)


class Turns(AECEnv):
    """Two players take five turns each, and each move earns 1. The styles fill in the rewards in different ways."""

    metadata, possible_agents = {}, ["p_0", "p_1"]

    def __init__(self, style="tidy"):
        self.style = style

    def observation_space(self, agent):
        return Coin.observation_space

    def action_space(self, agent):
        return Coin.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = self.possible_agents[:], "p_0", 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {name: {} for name in self.agents}

    def observe(self, agent):
        return None if self.terminations[agent] else np.float32([0, self.time])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        if self.style != "stale":
            self._clear_rewards()
        if self.style != "only last":
            self.rewards[mover] = 1
        if self.style != "only rewards":
            self._cumulative_rewards[mover] = 1 + self._cumulative_rewards[mover] * (self.style == "uncleared")
        self.time += 1
        self.terminations = dict.fromkeys(self.agents, self.time == 10)
        self.agent_selection = self.agents[self.time % 2]


class Patchwork(Coin):
    """The coin game with spaces, scales and habits drawn at random from a `design` number."""

    CARRIERS = ("scaled", "offset", "whole", "sentinel", "discrete", "bits", "picture")
    FILLERS = ("constant", "empty", "noise", "spikes", "crowd", "clock")
    ACTIONS = ("discrete", "box", "huge", "multi")
    DICE = ("seeded", "numpy", "python", "own")
    HABITS = ("cursor", "level", "vanishes", "reuses", "shares")

    def __init__(self, design):
        draw = np.random.default_rng(design)
        self.carrier = self.CARRIERS[design % len(self.CARRIERS)]
        self.fillers = [name for name in self.FILLERS if draw.random() < 0.35]
        self.actions, self.dice = str(draw.choice(self.ACTIONS)), str(draw.choice(self.DICE))
        self.habits = [name for name in self.HABITS if draw.random() < (0.12 if name == "shares" else 0.4)]
        self.size, self.noise = 10.0 ** draw.integers(-12, 12, 2)
        self.offset = self.size * 10.0 ** draw.integers(3, 12) * draw.choice([-1, 1])
        self.shape = [(2, 16, 16, 3), (2, 1, 16, 16), (20, 16, 16)][draw.integers(3)]
        self.own, self.day, self.played = np.random.RandomState(), 0, 0
        self.board = SameBoard().board if "shares" in self.habits else Board()
        self.coin = self.time = 0
        self.shown = {}
        self.observation_space = spaces.Dict({key: _space_of(value) for key, value in self.parts(draw).items()})
        self.action_space = {
            "discrete": spaces.Discrete(2, start=-1),
            "box": spaces.Box(100, 300, (1,)),
            "huge": spaces.Box(-1e10, 1e10, (1,)),
            "multi": spaces.MultiDiscrete([2, 3]),
        }[self.actions]

    def reset(self, *, seed=None, options=None):
        self.day += "cursor" in self.habits
        self.played += "level" in self.habits
        return super().reset(seed=seed) if self.dice == "seeded" else self.begin()

    def step(self, action):
        observation, reward, over, _, info = super().step(action)
        return None if over and "vanishes" in self.habits else observation, reward, over, False, info

    def generator(self):
        return {"seeded": self.np_random, "numpy": np.random, "python": random, "own": self.own}[self.dice]

    def flip(self):
        self.board.coin = (int(self.generator().random() < 0.5) + self.day) % 2
        return self.board.coin

    def pay(self, action):
        middle = {"discrete": -0.5, "box": 200, "huge": 0, "multi": 0.5}[self.actions]
        return float((np.ravel(action)[0] > middle) == self.board.coin)

    def info(self):
        return {"played": self.played}

    def look(self):
        parts = self.parts(self.generator())
        if "reuses" in self.habits:
            self.shown.update(parts)
        return self.shown or parts

    def parts(self, generator):
        parts = {"cue": self.cue(generator)}
        fillers = {
            "constant": np.float32([101325.0]),
            "empty": np.zeros((0, 3), np.float32),
            "noise": np.array([self.noise * generator.random()]),
            "spikes": np.float32([3e38 if generator.random() < 0.003 else generator.random()]),
            "clock": np.array([1_700_000_000 + self.time]),
        }
        parts |= {name: value for name, value in fillers.items() if name in self.fillers}
        return parts | {f"idle{number}": np.float32([number]) for number in range(40 * ("crowd" in self.fillers))}

    def cue(self, generator):
        if self.carrier == "picture":
            picture = np.zeros(self.shape, np.uint8)
            picture[-1, ..., 4:12, :][..., : 8 if self.shape[-1] > 3 else 1] = 255 * self.coin
            return picture
        return {
            "scaled": np.float32([self.size * self.coin]),
            "offset": np.array([self.offset + self.size * self.coin]),
            "whole": np.array([2**40 + self.coin]),
            "sentinel": np.float32([-9999 if generator.random() < 0.01 else self.coin]),
            "discrete": 7 + self.coin,
            "bits": np.int8([1, self.coin]),
        }[self.carrier]


def _space_of(value):
    if isinstance(value, int):
        return spaces.Discrete(2, start=7)
    if value.dtype == np.int8:
        return spaces.MultiBinary(2)
    low, high = {"u": (0, 255), "i": (0, 2**62), "f": (-np.inf, np.inf)}[value.dtype.kind]
    return spaces.Box(low, high, value.shape, value.dtype)
