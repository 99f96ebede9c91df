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
from tutelage.worlds.gym_env import WorldEpisode, on_host


class GameEnv(ParallelEnv):
    """A player's info has its own numbers, and under `common` those of the whole game."""

    def __init__(self, world: Game, render_mode: str | None = None) -> None:
        self.world, self.render_mode, self._episode = world, render_mode, WorldEpisode(world)
        self._seats = world.players
        self.possible_agents, self.agents = list(self._seats), list[str]()
        modes = ["rgb_array"] if world.has("draw") else []
        self.metadata = {"name": type(world).__name__, "render_modes": modes, "render_fps": world.fps}
        self.dt, self._max_episode_steps = world.dt, world.max_steps
        self.scripts = {name: functools.partial(self._scripted, name) for name in world.scripts()}
        """By name, functions that give a player's next action."""
        self._observed = {
            role: Space(describe(its.observation_space), "observation") for role, its in world.roles.items()
        }
        self._acted = {role: Space(describe(its.action_space), "action") for role, its in world.roles.items()}
        self._generator = np.random.default_rng()

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.world.roles[self._seats[agent][0]].observation_space

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.world.roles[self._seats[agent][0]].action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self._generator = self._generator if seed is None else np.random.default_rng(seed)
        observations = self._episode.reset(int(self._generator.integers(2**32)) if seed is None else seed)
        self.agents = list(self.possible_agents)
        return self._each(self._observed, observations), {player: {} for player in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        by_role: dict[str, list] = {role: [] for role in self.world.roles}
        for player, (role, _) in self._seats.items():
            by_role[role].append(actions[player])
        stacked = {role: jax.tree.map(lambda *each: np.stack(each), *given) for role, given in by_role.items()}
        observations, outcome = self._episode.step(stacked)
        common: dict[str, float] = {}
        infos: dict[str, dict] = {player: {"common": common} for player in self._seats}
        for key, value in outcome.info.items():
            player, _, name = key.partition("/")
            infos.get(player, common)[name if player in infos else key] = value.item()
        terminated, truncated = bool(outcome.terminated), self._episode.steps >= self.world.max_steps
        self.agents = [] if terminated or truncated else self.agents
        return (
            self._each(self._observed, observations),
            {player: float(outcome.reward[role][seat]) for player, (role, seat) in self._seats.items()},
            dict.fromkeys(self._seats, terminated),
            dict.fromkeys(self._seats, truncated),
            infos,
        )

    def render(self) -> Any:
        return self._episode.draw() if self.render_mode == "rgb_array" else None

    def _scripted(self, name: str, player: str) -> Any:
        role, seat = self._seats[player]
        return on_host(self._acted[role], self._episode.scripted(name)[role], seat)

    def _each(self, spaces: dict[str, Space], values: Tree) -> dict[str, Any]:
        return {player: on_host(spaces[role], values[role], seat) for player, (role, seat) in self._seats.items()}
