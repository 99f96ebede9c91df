"""Scripted policies to set beside the learnt ones. They may read the environment's true state."""

import math
from collections import deque

import gymnasium
import numpy as np


def cartpole(env, observation, step):
    return int(observation @ [0.1, 0.3, 3.0, 1.0] > 0)


def acrobot(env, observation, step):
    """Pumps energy by pushing against the first link's swing."""
    return 0 if observation[4] > 0 else 2


def pendulum(env, observation, step):
    """Pumps energy until the pole is near the top, then holds it there."""
    angle, spin = math.atan2(observation[1], observation[0]), observation[2]
    if abs(angle) < 0.5:
        torque = -12 * angle - 2.5 * spin
    else:
        torque = (15 * (1 - math.cos(angle)) - spin**2 / 2) * math.copysign(1, spin)
    return np.float32([np.clip(torque, -2, 2)])


def mountain_car(env, observation, step):
    return np.float32([math.copysign(0.7, observation[1])])


def lander(env, observation, step):
    """Gymnasium's own heuristic."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(env, observation)


def cheetah(env, observation, step):
    """An open-loop gait: the joints swing in turn."""
    return np.sin(0.9 * step + np.float32([0, 1, 2, 3, 4, 5])).astype(np.float32)


def door_key(env, observation, step):
    """The shortest way to the key, then the door, then the goal."""
    things = {cell.type: (i % env.width, i // env.width) for i, cell in enumerate(env.grid.grid) if cell}
    is_open = env.grid.get(*things["door"]).is_open
    target, deed = ("goal", 2) if is_open else ("door", 5) if env.carrying else ("key", 3)
    queue, seen = deque([(*env.agent_pos, env.agent_dir, None)]), set()
    while queue:
        x, y, facing, first = queue.popleft()
        ahead = (x + [1, 0, -1, 0][facing], y + [0, 1, 0, -1][facing])
        if ahead == things[target]:
            return deed if first is None else first
        cell = env.grid.get(*ahead)
        moves = {0: (x, y, (facing - 1) % 4), 1: (x, y, (facing + 1) % 4)}
        for action, pose in (moves | ({2: (*ahead, facing)} if cell is None or cell.can_overlap() else {})).items():
            if pose not in seen:
                seen.add(pose)
                queue.append((*pose, action if first is None else first))
    raise RuntimeError("there is no way")


SCRIPTS = {
    "CartPole-v1": cartpole,
    "Acrobot-v1": acrobot,
    "Pendulum-v1": pendulum,
    "MountainCarContinuous-v0": mountain_car,
    "LunarLander-v3": lander,
    "HalfCheetah-v5": cheetah,
    "MiniGrid-DoorKey-5x5-v0": door_key,
}


class Scripted(gymnasium.Wrapper):
    """Gives an environment the `scripted_action` method that `tutelage eval scripted` calls."""

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        self.steps = 0
        return self.observation, info

    def step(self, action):
        self.observation, *rest = self.env.step(action)
        self.steps += 1
        return self.observation, *rest

    def scripted_action(self):
        return SCRIPTS[self.unwrapped.spec.id](self.unwrapped, self.observation, self.steps)
