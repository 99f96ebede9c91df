"""Environments that fork, print, change directory, never end, or say little. This file imports no JAX."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Steady(gymnasium.Env):
    """Pays 0.5 at each step. It has CartPole's spaces, so as to share its compiled code."""

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Discrete(2)
    length = 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def look(self):
        return self.np_random.random(4, np.float32)

    def info(self):
        return {}

    def step(self, action):
        self.t += 1
        return self.look(), 0.5, self.t >= self.length, False, self.info()


class Endless(Steady):
    length = np.inf


class Forks(Steady):
    """Forks a simulator at each reset and terminates it at once. Reports how that ended."""

    def reset(self, *, seed=None, options=None):
        simulator = multiprocessing.get_context("fork").Process(target=time.sleep, args=(2,))
        simulator.start()
        simulator.terminate()
        simulator.join()
        self.status = simulator.exitcode
        return super().reset(seed=seed)

    def info(self):
        return {"status": self.status}


class Wanders(Steady):
    """Moves into its own directory, and relies on staying there."""

    def __init__(self, home):
        os.chdir(home)

    def info(self):
        return {"level": int(Path("level").read_text())}


class Chatty(Steady):
    def info(self):
        print("stepping", flush=True)
        sys.stderr.buffer.write(b"stepping\n")
        return {}


class Gated(Steady):
    """Waits in an episode with this seed for as long as the file `waiting`, which it makes once, exists."""

    def __init__(self, seed=None):
        self.gate_seed = seed

    def info(self):
        is_due = Path("armed").exists() and self.gate_seed in (None, self.np_random_seed)
        if is_due:
            Path("armed").rename("waiting")
            while Path("waiting").exists():
                time.sleep(0.01)
        return {}


class SuccessOnly(Steady):
    """An episode whose seed is a multiple of 10 succeeds, and only those mention anything."""

    def __init__(self, key="is_success"):
        self.key = key

    def info(self):
        succeeds = self.t == self.length and self.np_random_seed % 10 == 0
        return {self.key: True, "bonus": 3.0} if succeeds else {}
