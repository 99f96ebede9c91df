"""Environments built from other libraries' parts: vectors of one copy, and wrappers that skip frames."""

import gymnasium
import numpy as np
from gymnasium import spaces, vector, wrappers
from pettingzoo.utils import BaseParallelWrapper


class Clock(gymnasium.Env):
    """Pays its action, of which only 0 is allowed. Its frames show the time."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}
    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2)
    dt = 0.05

    def __init__(self, **given):
        self.given = given

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), float(action), False, False, {}

    def action_masks(self):
        return [True, False]

    def scripted_action(self):
        return 0

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired)

    def render(self):
        return np.full((16, 16, 3), self.time, np.uint8) if self.render_mode == "rgb_array" else None


class Skip(gymnasium.Wrapper):
    """Repeats each action one of some numbers of times. Like an old Gym wrapper, it passes attributes on."""

    def __init__(self, env, *counts):
        super().__init__(env)
        self.counts = counts

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, action):
        for _ in range(self.np_random.choice(self.counts)):
            result = self.env.step(action)
            if result[2] or result[3]:
                break
        return result


class HonestSkip(Skip):
    @property
    def dt(self):
        return self.env.get_wrapper_attr("dt") * self.counts[0]


class SkipForAll(BaseParallelWrapper):
    def step(self, actions):
        self.env.step(actions)
        return self.env.step(actions)


def limited(steps=12):
    return wrappers.TimeLimit(Clock(), steps)


def vector_of_one(kind, mode="NextStep", wrapped=False):
    def make():
        return Skip(limited(), 2)

    options = {"context": "spawn"} if kind == "Async" else {}  # the tests' process has started JAX, and cannot fork
    made = getattr(vector, f"{kind}VectorEnv")([make], autoreset_mode=vector.AutoresetMode(mode), **options)
    return wrappers.vector.TransformReward(made, lambda rewards: rewards + 1) if wrapped else made


def atari_vector(mode):
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", 1, autoreset_mode=mode, max_num_frames_per_episode=200, noop_max=0)


def vision_task():
    """It imports dm_control only when it is called."""
    import shimmy

    gymnasium.register_envs(shimmy)
    return gymnasium.make("dm_control/reach_site_vision-v0")
