"""A compiled world as an ordinary Gymnasium environment."""

from typing import Any

import gymnasium
import jax
import numpy as np
from jax import Array

from tutelage.core.rollout import Tree
from tutelage.core.spaces import Space, describe
from tutelage.worlds.world import Outcome, World


def step_key(seed: Array, step: Array | int) -> Array:
    """The randomness of one step of an episode; the reset is step 0. The compiled collector uses it too."""
    return jax.random.fold_in(jax.random.key(seed), step)


class WorldEnv(gymnasium.Env):
    def __init__(self, world: World, render_mode: str | None = None) -> None:
        self.world = world
        self.observation_space = world.observation_space
        self.action_space = world.action_space
        self.metadata = {"render_modes": ["rgb_array"] if world.has("draw") else [], "render_fps": world.fps}
        self.render_mode = render_mode
        self._max_episode_steps = world.max_steps
        self.dt = world.dt
        self.state: Tree = None
        self._observed = Space(describe(world.observation_space), "observation")
        self._acted = Space(describe(world.action_space), "action")
        self._seed = np.uint32(0)
        self._steps = 0

        def reset(seed: Array) -> tuple[Tree, Tree]:
            state = world.reset(step_key(seed, 0))
            return state, world.observe(state)

        def step(state: Tree, action: Tree, seed: Array, count: Array) -> tuple[Tree, Tree, Outcome]:
            state, outcome = world.step(state, action, step_key(seed, count))
            return state, world.observe(state), outcome._replace(info=dict(outcome.info))

        self._reset, self._step, self._draw = jax.jit(reset), jax.jit(step), jax.jit(world.draw)
        if world.has("scripted"):
            scripted = jax.jit(world.scripted)
            self.scripted_action = lambda: _on_host(self._acted, scripted(self.state))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._seed = np.uint32(self.np_random.integers(2**32) if seed is None else seed % 2**32)
        self._steps = 0
        self.state, observation = self._reset(self._seed)
        return _on_host(self._observed, observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._steps += 1
        self.state, observation, outcome = self._step(self.state, action, self._seed, self._steps)
        info = {name: np.asarray(value).item() for name, value in outcome.info.items()}
        truncated = self._steps >= self._max_episode_steps
        return (
            _on_host(self._observed, observation),
            float(outcome.reward),
            bool(outcome.terminated),
            truncated,
            info,
        )

    def render(self) -> Any:
        return np.array(self._draw(self.state)) if self.render_mode == "rgb_array" else None


def _on_host(space: Space, value: Tree) -> Any:
    arrays = {part: np.array(part.select(value), part.dtype) for part in space.parts}
    return space.assemble({part.name: array[()] if part.discrete else array for part, array in arrays.items()})
