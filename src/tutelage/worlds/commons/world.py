"""The commons as a game: its roles, spaces and rewards."""

import functools
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tutelage.core.rollout import Tree
from tutelage.core.settings import world_arguments
from tutelage.worlds.commons import scripts, views
from tutelage.worlds.commons.field import BEAM, Field, measures, started, stepped
from tutelage.worlds.commons.layout import Layout
from tutelage.worlds.commons.rules import NAMED, Rules
from tutelage.worlds.game import Game, Players
from tutelage.worlds.world import Outcome

OVERTIME, ENDING_INTERVAL = 5, 100
PRESET = {
    "steps": 1_000_000,
    "weights": "separate",
    "gamma": 0.99,
    "entropy_weight": 0.01,
    "eval_sample": True,
    "ppo": {"envs": 64, "rollout_steps": 64, "batch_size": 512, "epochs": 2, "gae_lambda": 0.8},
}


class Commons(Game):
    """Harvesters who share apples, and optionally a manager who can punish them."""

    fps = 10
    preset = MappingProxyType(PRESET)

    def __init__(self, rules: str = "default", **arguments: Any) -> None:
        name = str(rules).lower().replace("-", "_")
        if name not in NAMED:
            raise ValueError(f"rules is one of {', '.join(NAMED)}, not {rules!r}")
        self.rules = world_arguments(Rules, NAMED[name] | arguments)
        self.layout = Layout.of(self.rules)
        self.max_steps = self.rules.episode_length * (1 if self.rules.ending_chance == 1 else OVERTIME)
        self.roles = self._roles(self.rules)

    def _roles(self, rules: Rules) -> dict[str, Players]:
        def view_space(shape: tuple[int, ...], observation: str) -> spaces.Space:
            if observation == "pixels":
                return spaces.Box(0, 255, (*(side * rules.cell_pixels for side in shape), 3), np.uint8)
            return spaces.MultiDiscrete(np.full(shape, views.CODES), np.uint8)

        ahead, behind, aside = rules.view
        seen = view_space((ahead + 1 + behind, 2 * aside + 1), rules.observation)
        actions = spaces.Discrete(BEAM + 1 if rules.beam and not rules.manager else BEAM)
        roles = {"harvester": Players(rules.harvesters, seen, actions)}
        if rules.manager:
            seen = view_space(self.layout.walls.shape, rules.manager_observation)
            if rules.manager_observation == "codes":
                seen = spaces.Dict(map=seen, harvesters=spaces.Box(-1, 1, (rules.harvesters, 7)))
            roles["manager"] = Players(1, seen, spaces.Discrete(rules.harvesters + 1))
        return roles

    def reset(self, key: Array) -> Field:
        return started(self.rules, self.layout, key)

    def step(self, state: Field, action: dict[str, Array], key: Array) -> tuple[Field, Outcome]:
        rules = self.rules
        target = action["manager"][0] - 1 if rules.manager else jnp.int32(-1)
        state, rewards = stepped(rules, self.layout, state, action["harvester"], target, key)
        paid = {"harvester": rewards, "manager": (state.ate.sum() - rules.punish_cost * (target >= 0))[None]}
        ended = jnp.bool(False)
        if rules.ending_chance < 1:
            overtime = state.counts[0] - rules.episode_length
            unlucky = jax.random.uniform(jax.random.fold_in(key, 1)) < rules.ending_chance
            ended = (overtime >= 0) & (overtime % ENDING_INTERVAL == 0) & unlucky
        own = {f"{player}/apples": eaten for player, eaten in zip(self.players, state.eaten, strict=False)}
        return state, Outcome({role: paid[role] for role in self.roles}, ended, measures(self.layout, state) | own)

    def observe(self, state: Field) -> Tree:
        seen: dict[str, Tree] = {"harvester": views.harvester_views(self.rules, self.layout, state)}
        if self.rules.manager:
            seen["manager"] = jax.tree.map(lambda x: x[None], views.manager_view(self.rules, self.layout, state))
        return seen

    def draw(self, state: Field) -> Array:
        return views.picture(self.layout, state)

    def scripts(self) -> dict[str, Callable[[Field], Tree]]:
        """The scripted policies, by name. Under any of them, a manager never punishes."""
        named = {"greedy": scripts.greedy, "restrained": scripts.restrained, "scripted": scripts.restrained}
        return {name: functools.partial(self._following, script) for name, script in named.items()}

    def _following(self, script: Callable[[Layout, Field], Array], state: Field) -> Tree:
        return {"harvester": script(self.layout, state), "manager": jnp.zeros(1, int)}
