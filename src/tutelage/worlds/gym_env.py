"""A compiled world as an ordinary Gymnasium environment."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from tutelage.core.rollout import Tree
from tutelage.core.spaces import Space, describe
from tutelage.util.jax_setup.jax_settings import default_settings_briefly
from tutelage.worlds.world import Outcome, Simulation, World


def step_key(seed: Array, step: Array | int) -> Array:
    """The random key of one step of an episode, here and in training. The reset is step 0."""
    return jax.random.fold_in(jax.random.key(seed), step)


def compiled(function: Callable) -> Callable:
    """Applies `jax.jit` under the JAX settings that training has, whichever program calls it."""
    jitted = jax.jit(function)

    def call(*arguments: Any) -> Any:
        with default_settings_briefly():
            return jitted(*arguments)

    return call


class WorldEpisode:
    """One copy of a world, stepped from the host and on the CPU, which is quicker at that than a GPU."""

    def __init__(self, world: World) -> None:
        def reset(seed: Array) -> tuple[Tree, Tree]:
            state = world.reset(step_key(seed, 0))
            return state, world.observe(state)

        def step(state: Tree, action: Tree, seed: Array, count: Array) -> tuple[Tree, tuple[Tree, Outcome]]:
            state, outcome = world.step(state, action, step_key(seed, count))
            return state, (world.observe(state), outcome._replace(info=dict(outcome.info)))

        self._reset, self._step, self._draw = compiled(reset), compiled(step), compiled(world.draw)
        self._scripts = {name: compiled(script) for name, script in world.scripts().items()}
        self.metadata = {"render_modes": ["rgb_array"] if world.has("draw") else [], "render_fps": world.fps}
        self.state: Tree = None
        self.steps, self._seed = 0, np.uint32(0)

    def reset(self, seed: int) -> Tree:
        self.steps = 0
        self._seed = jax.device_put(np.uint32(seed % 2**32), jax.devices("cpu")[0])
        self.state, observation = self._reset(self._seed)
        return jax.tree.map(np.asarray, observation)

    def step(self, action: Tree) -> tuple[Tree, Outcome]:
        self.steps += 1
        self.state, results = self._step(self.state, action, self._seed, self.steps)
        return jax.tree.map(np.asarray, results)

    def scripted(self, name: str) -> Tree:
        return jax.tree.map(np.asarray, self._scripts[name](self.state))

    def draw(self) -> np.ndarray:
        return np.array(self._draw(self.state))


class WorldEnv(Simulation):
    """The Gymnasium face of a `World`."""

    def __init__(self, world: World, render_mode: str | None = None) -> None:
        self.world, self.render_mode = world, render_mode
        self._episode = WorldEpisode(world)
        self.observation_space, self.action_space = world.observation_space, world.action_space
        self.metadata = self._episode.metadata
        self.dt, self._max_episode_steps = world.dt, world.max_steps
        self.preset = world.preset
        self._observed = Space(describe(world.observation_space), "observation")
        self._acted = Space(describe(world.action_space), "action")
        self.scripts = {name: functools.partial(self._scripted, name) for name in world.scripts()}
        if "scripted" in self.scripts:
            self.scripted_action = self.scripts["scripted"]

    @property
    def state(self) -> Tree:
        return self._episode.state

    @property
    def steps(self) -> int:
        return self._episode.steps

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        observation = self._episode.reset(int(self.np_random.integers(2**32)) if seed is None else seed)
        return as_sample(self._observed, observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, outcome = self._episode.step(action)
        info = {name: value.item() for name, value in outcome.info.items()}
        truncated = bool(outcome.truncated) or self._episode.steps >= self.world.step_limit
        return as_sample(self._observed, observation), float(outcome.reward), bool(outcome.terminated), truncated, info

    def render(self) -> Any:
        return self._episode.draw() if self.render_mode == "rgb_array" else None

    def _scripted(self, name: str) -> Any:
        return as_sample(self._acted, self._episode.scripted(name))


def as_sample(space: Space, value: Tree, index: Any = ()) -> Any:
    """Returns a value, or one of a batch, in the NumPy types that Gymnasium samples from the space."""
    arrays = {part: np.array(np.asarray(part.select(value))[index], part.dtype) for part in space.parts}
    return space.assemble({part.name: array[()] if part.discrete else array for part, array in arrays.items()})
