"""Environments that break the API, crash, hang or give garbage."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from probes import Probe


def first_time(marker):
    """True once among all processes."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def misbehave(how):
    if how == "raise":
        raise RuntimeError("the simulator caught fire")
    if how == "exit":
        os._exit(3)
    if how == "quit":
        sys.exit(4)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "hang":
        time.sleep(600)
    if how == "stuck":  # holds the interpreter's lock, as a simulator's C code may, and has a child
        Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        ctypes.PyDLL(None).sleep(600)


class Faulty(Probe):
    """Pays 1 for each of ten steps. It misbehaves in `where`, on that call of a process, once or always.

    It spares the process that studies it before a run, which it knows by its small seeds.
    """

    length = 10
    calls = 0
    is_studied = False

    def __init__(self, how="raise", where="step", call=25, always=False, spares_study=True):
        super().__init__()
        self.spares_study = spares_study
        self.how, self.where, self.call, self.always = how, where, call, always
        self.strikes("construction")

    def strikes(self, where):
        if where != self.where or Faulty.is_studied:
            return False
        Faulty.calls += 1
        is_due = Faulty.calls >= self.call or (self.always and Path("struck").exists())
        if not (is_due and (first_time("struck") or self.always)):
            return False
        misbehave(self.how)
        return True

    def reset(self, *, seed=None, options=None):
        Faulty.is_studied = self.spares_study and seed < 1000
        self.strikes("reset")
        return super().reset(seed=seed)

    def step(self, action):
        struck = self.strikes("step")
        observation, reward, *rest = super().step(action)
        if struck and self.how == "observation":
            observation[0] = np.nan
        return observation, np.inf if struck and self.how == "reward" else reward, *rest


class Unseeded(Probe):
    """Its observations repeat for three steps, and are then beyond the seed's reach."""

    length = 1000

    def observation(self):
        return np.float32([np.random.default_rng().random() * (self.time >= 3)])


class OneInstance(Probe):
    alive = 0

    def __init__(self):
        super().__init__()
        if OneInstance.alive:
            raise RuntimeError("already running")
        OneInstance.alive += 1

    def close(self):
        OneInstance.alive -= 1


class Chatty(Probe):
    def reset(self, *, seed=None, options=None):
        print("a word from Python")
        ctypes.CDLL(None).puts(b"a word from C")
        return super().reset(seed=seed)


class OldStep(Probe):
    def step(self, action):
        return self.observation(), 0.0, True, {}


class OldReset(Probe):
    def reset(self):
        return self.observation()


class NoInfo(Probe):
    def reset(self, *, seed=None, options=None):
        return self.observation()


class WrongShape(Probe):
    observation_space = spaces.Box(0, 1, (3,))


class WrongType(Probe):
    observation_space = spaces.Box(0, 255, (1,), np.uint8)

    def observation(self):
        return np.array([0.5])


class OutOfRange(Probe):
    observation_space = spaces.Discrete(3)

    def observation(self):
        return 3


class VectorReward(Probe):
    def reward(self, action):
        return np.ones(2)


class Graphs(Probe):
    observation_space = spaces.Sequence(spaces.Discrete(2))


def needs_package():
    raise gymnasium.error.DependencyNotInstalled("Widgets is not installed, run `pip install widgets`")
