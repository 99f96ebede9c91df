"""A compiled game as an ordinary PettingZoo environment."""

import functools
from typing import Any

import gymnasium
import jax
import numpy as np
from pettingzoo import ParallelEnv

from tutelage.core.rollout import Tree
from tutelage.core.spaces import Space, describe
from tutelage.worlds.game import Game
from tutelage.worlds.gym_env import WorldEpisode, as_sample


class GameEnv(ParallelEnv):
    """The PettingZoo face of a `Game`. A player's info has its own numbers, and under `common` the whole game's."""

    def __init__(self, world: Game, render_mode: str | None = None) -> None:
        self.world, self.render_mode = world, render_mode
        self._episode = WorldEpisode(world)
        self._slots = world.players
        self.possible_agents = list(self._slots)
        self.agents: list[str] = []
        self.metadata = {"name": type(world).__name__, **self._episode.metadata}
        self.dt, self._max_episode_steps = world.dt, world.max_steps
        self.scripts = {name: functools.partial(self._scripted, name) for name in world.scripts()}
        """By name, functions that give a player's next action."""
        self._observed = {name: Space(describe(self.observation_space(name)), "observation") for name in self._slots}
        self._acted = {name: Space(describe(self.action_space(name)), "action") for name in self._slots}
        self._generator = np.random.default_rng()

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.world.roles[self._slots[agent][0]].observation_space

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.world.roles[self._slots[agent][0]].action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        observations = self._episode.reset(int(self._generator.integers(2**32)) if seed is None else seed)
        self.agents = list(self.possible_agents)
        return self._by_player(observations), {player: {} for player in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        by_role: dict[str, list] = {role: [] for role in self.world.roles}
        for player, (role, _) in self._slots.items():
            by_role[role].append(actions[player])
        stacked = {role: jax.tree.map(lambda *each: np.stack(each), *given) for role, given in by_role.items()}
        observations, outcome = self._episode.step(stacked)
        common: dict[str, float] = {}
        infos: dict[str, dict] = {player: {"common": common} for player in self._slots}
        for key, value in outcome.info.items():
            player, _, name = key.partition("/")
            if player in infos:
                infos[player][name] = value.item()
            else:
                common[key] = value.item()
        rewards = {player: float(outcome.reward[role][slot]) for player, (role, slot) in self._slots.items()}
        terminated = bool(outcome.terminated)
        truncated = bool(outcome.truncated) or self._episode.steps >= self.world.step_limit
        if terminated or truncated:
            self.agents = []
        terminations, truncations = dict.fromkeys(self._slots, terminated), dict.fromkeys(self._slots, truncated)
        return self._by_player(observations), rewards, terminations, truncations, infos

    def render(self) -> Any:
        return self._episode.draw() if self.render_mode == "rgb_array" else None

    def _scripted(self, name: str, player: str) -> Any:
        role, slot = self._slots[player]
        return as_sample(self._acted[player], self._episode.scripted(name)[role], slot)

    def _by_player(self, by_role: Tree) -> dict[str, Any]:
        spaces = self._observed
        return {player: as_sample(spaces[player], by_role[role], slot) for player, (role, slot) in self._slots.items()}
