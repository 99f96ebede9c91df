"""One environment that can be of any kind, for trying every agent with everything."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

ACTIONS = {"choice": spaces.Discrete(3), "box": spaces.Box(-1, 1, (1,))}
ACTIONS["mixed"] = spaces.Tuple(list(ACTIONS.values()))
PLACE = spaces.Box(-9, 9, (1,))


def push_of(action):
    if isinstance(action, tuple):
        return sum(map(push_of, action))
    return float(action[0]) if np.ndim(action) else action - 1.0


def teach_a_choice(observation):
    return 2 * int(observation["place"][0] < 0)


def teach_a_push(observation):
    return -np.sign(observation["place"])


teach = {"choice": teach_a_choice, "box": teach_a_push}


class Anything(gymnasium.Env):
    """Walk to 0 in seven steps. `shows` may have mask, picture, goals and tasks."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, actions, shows=(), render_mode=None):
        self.shows, self.action_space = shows, ACTIONS[actions]
        parts = {"place": PLACE} | (
            {"picture": spaces.Box(0, 255, (18, 18, 3), np.uint8)} if "picture" in shows else {}
        )
        parts |= {"achieved_goal": PLACE, "desired_goal": PLACE} if "goals" in shows else {}
        if "tasks" in shows:
            parts["instruction"], self.instructions = spaces.Text(9), {"left": ["go left"], "stay": ["stay"]}
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-2, 2, 1).astype(np.float32), 0
        return self.observe()

    def step(self, action):
        self.place, self.time = (self.place + np.float32(push_of(action))).clip(-9, 9), self.time + 1
        observation, info = self.observe()
        return observation, float(self.compute_reward(self.place, 0, {})), False, self.time == 7, info

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).sum(-1)

    def observe(self):
        everything = {"place": self.place, "achieved_goal": self.place, "desired_goal": 0 * self.place}
        everything |= {"instruction": "stay", "picture": self.render()}
        info = {"action_mask": np.arange(3) != self.time % 3} if "mask" in self.shows else {}
        rewards = {"left": -self.place[0], "stay": -abs(self.place[0])}
        info |= {"task": "stay", "task_rewards": rewards} if "tasks" in self.shows else {}
        return {key: everything[key] for key in self.observation_space}, info

    def render(self):
        return np.tile(255 * (np.arange(18) < 9 + self.place).astype(np.uint8)[:, None], (18, 1, 3))


class Together(ParallelEnv):
    """Two players walk side by side."""

    metadata, render_mode, possible_agents = {}, None, ["walker_0", "walker_1"]

    def __init__(self, actions):
        self.walks = {agent: Anything(actions) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.walks[agent].observation_space

    def action_space(self, agent):
        return self.walks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.walks)
        return self.by_player(walk.reset(seed=2 * seed + n) for n, walk in enumerate(self.walks.values()))

    def step(self, actions):
        results = self.by_player(walk.step(actions[agent]) for agent, walk in self.walks.items())
        self.agents = [agent for agent in self.agents if not results[3][agent]]
        return results

    def by_player(self, results):
        return tuple(dict(zip(self.walks, column, strict=True)) for column in zip(*results, strict=True))


def in_turn(actions):
    return parallel_to_aec(Together(actions))
