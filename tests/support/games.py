"""PettingZoo environments with known answers."""

import os
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

CLOCK = spaces.Box(-10, 10, (1,))


class Shifts(ParallelEnv):
    """One leaves at step 2, one joins at step 3, and one lasts to step 6. Each observes and is paid the time."""

    possible_agents = ["early_0", "early_1", "late"]
    ends = {"early_0": 2, "early_1": 6, "late": 5}

    def __init__(self, crash=""):
        self.crash = Path(crash)

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.is_training = seed > 1000
        self.time, self.agents = 0, ["early_0", "early_1"]
        return {agent: np.zeros(1, np.float32) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        if self.time == 4 and self.is_training and self.crash.is_file():
            self.crash.unlink()
            os.abort()
        told = self.agents + ["late"] * (self.time == 3)
        self.agents = [agent for agent in told if self.time < self.ends[agent]]
        return (
            {agent: np.float32([self.time]) for agent in told},
            dict.fromkeys(actions, self.time),
            {agent: agent not in self.agents and self.time < 6 for agent in told},
            dict.fromkeys(told, self.time == 6),
            {agent: {"time": self.time} for agent in told},
        )


class Signal(ParallelEnv):
    """Each player is paid for answering its own cue. The guesser has a mask, and the pointer continuous actions."""

    possible_agents = ["guesser_0", "guesser_1", "pointer"]

    def observation_space(self, agent):
        return CLOCK if agent == "pointer" else spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "pointer" else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.cues = dict(zip(self.agents, np.random.default_rng(seed).integers(2, size=3), strict=True))
        self.seen = self.cues | {"pointer": np.float32([self.cues["pointer"]])}
        return self.seen, {agent: {} if agent == "pointer" else {"action_mask": [1, 1, 0]} for agent in self.agents}

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) and action < 2 for agent, action in actions.items())
        rewards = {agent: float((np.ravel(action)[0] > 0) == self.cues[agent]) for agent, action in actions.items()}
        self.agents = []
        return self.seen, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}


class Gift(Signal):
    """Action 0 pays the player 1, and action 1 pays the other 3."""

    possible_agents = [0, 1]

    def reset(self, seed=None, options=None):
        self.agents, self.seen = [0, 1], {0: 0, 1: 0}
        return self.seen, {agent: {"action_mask": [1, 1, 0]} for agent in self.agents}

    def step(self, actions):
        self.agents = []
        rewards = {agent: (actions[agent] == 0) + 3 * (actions[1 - agent] == 1) for agent in actions}
        return self.seen, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}


class Turns(AECEnv):
    """Players move in the given order. At each move the mover is paid 1 and the other 10.

    A player sees the time, but at its first turn the cue, which its last action must match for 100 more.
    """

    possible_agents = ["a", "b"]

    def __init__(self, order="abbba", wage=1):
        self.order, self.wage = order, wage

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.cue, self.agents, self.agent_selection = 0, seed % 2, ["a", "b"], self.order[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {"a": {}, "b": {}}

    def observe(self, agent):
        return np.float32([-9 * self.cue if self.time == self.order.index(agent) else self.time])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.rewards = {agent: self.wage * (1 if agent == mover else 10) for agent in "ab"}
        self.rewards[mover] += 100 * (self.time == self.order.rindex(mover) and action == self.cue)
        self.time += 1
        self.terminations = dict.fromkeys("ab", self.time == len(self.order))
        self.agent_selection = self.order[self.time % len(self.order)]


def first_option(observation):
    return 0
