"""What all tasks with particles share: starts, observations and the normalised performance."""

import secrets
import sys
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from pydantic import Field

from tutelage.core.rollout import Tree
from tutelage.core.settings import AnyCase, Count, Settings, world_arguments
from tutelage.worlds.observation_mode import Side
from tutelage.worlds.soft.camera import Camera, Things
from tutelage.worlds.soft.solver import TICK, Particles, floats
from tutelage.worlds.soft.starts import cached_starts
from tutelage.worlds.world import WITHOUT_MEMORY, Outcome, World

HELD_OUT_EVERY = 5
FILM_SIZE = 400
LEAST_ROOM = 1e-3
PRESET: dict[str, Any] = {"steps": 100_000, "gamma": 0.95, "sac": {"envs": 8, "rollout_steps": 8, "n_step": 3}}

Variations = Annotated[Count, Field(ge=5, le=100_000)]


class Arguments(Settings):
    observation: Annotated[Literal["key_points", "point_cloud", "pixels"], AnyCase] = "key_points"
    size: Side = 48
    variations: Variations = 500
    held_out: bool = False


class Scene(NamedTuple):
    """The state of a `SoftWorld`."""

    particles: Particles
    tool: Tree
    """What the agent moves."""
    setup: dict[str, Array]
    """What differs between episodes but not within one."""
    time: Any = np.int32(0)
    first_reward: Any = np.float32(0)


class SoftWorld(World):
    """A world of particles. A task gives `start`, `reward` and `key_points`; its material, how it moves and looks."""

    takes: ClassVar[type[Arguments]]
    camera: ClassVar[Camera]
    ticks = 8
    max_steps = 100
    evaluation_arguments = MappingProxyType({"held_out": True})
    arguments: Any
    material: str
    """A description of all that decides how its starts settle."""

    def __init__(self, **given: Any) -> None:
        arguments = self.arguments = world_arguments(self.takes, given)
        self.dt = self.ticks * TICK
        self.fps = 1 / self.dt
        self.build()
        stacked = {} if arguments.observation == "key_points" else {"frame_stack": 2}
        self.preset = PRESET | {WITHOUT_MEMORY: stacked}
        starts = cached_starts(self.start, arguments.variations, self._made_by())
        chosen = (np.arange(1, arguments.variations + 1) % HELD_OUT_EVERY == 0) == arguments.held_out
        self.starts = jax.tree.map(lambda x: x[chosen], starts)

    def _made_by(self) -> dict[str, Any]:
        """What decides the starts, besides this package's code."""
        own = self.arguments.model_dump(mode="json", exclude={"observation", "size", "held_out", "actions"})
        modules = [base.__module__ for base in type(self).__mro__]
        foreign = [name for name in modules if not name.startswith("tutelage.") and name not in ("abc", "builtins")]
        files = [getattr(sys.modules[name], "__file__", None) for name in foreign]
        # A class with no file, as in a notebook, may have been edited.
        code = [Path(file).read_bytes().hex() if file else secrets.token_hex() for file in files]
        return {"kind": type(self).__name__, "material": self.material, "code": code, **own}

    @cached_property
    def observation_space(self) -> spaces.Box:  # type: ignore[override]
        shape = jax.eval_shape(lambda: self.observe(self.reset(jax.random.key(0)))).shape
        return spaces.Box(0, 255, shape, np.uint8) if len(shape) > 1 else spaces.Box(-np.inf, np.inf, shape)

    def reset(self, key: Array) -> Scene:
        number = jax.random.randint(key, (), 0, len(self.starts.time))
        scene = self.with_goal(jax.tree.map(lambda x: jnp.asarray(x)[number], self.starts), jax.random.fold_in(key, 1))
        return scene._replace(first_reward=self.reward(scene))

    def step(self, state: Scene, action: Array, key: Array) -> tuple[Scene, Outcome]:
        scene = self.moved(state, jnp.clip(jnp.asarray(action), -1, 1))._replace(time=state.time + 1)
        reward = self.reward(scene)
        gain = (reward - scene.first_reward) / jnp.maximum(self.best_reward(scene) - scene.first_reward, LEAST_ROOM)
        return scene, Outcome(reward, False, {"performance": reward, "normalized_performance": gain})

    def observe(self, state: Scene) -> Array:
        if self.arguments.observation == "pixels":
            return self.camera.photograph(self.things(state), self.arguments.size)
        cloud = [state.particles.places.T] if self.arguments.observation == "point_cloud" else []
        return jnp.concatenate([jnp.ravel(x) for x in (*cloud, *self.key_points(state))], dtype=jnp.float32)

    def draw(self, state: Scene) -> Array:
        return self.camera.photograph(self.things(state), FILM_SIZE)

    def with_goal(self, scene: Scene, key: Array) -> Scene:
        """Adds what is drawn afresh for each episode."""
        return scene

    def best_reward(self, scene: Scene) -> Array | float:
        return 0.0

    @abstractmethod
    def build(self) -> None:
        """Sets the material and the action space."""

    @abstractmethod
    def start(self, key: Array) -> Scene:
        """Returns one settled scene to start from."""

    @abstractmethod
    def moved(self, scene: Scene, action: Array) -> Scene: ...

    @abstractmethod
    def reward(self, scene: Scene) -> Array: ...

    @abstractmethod
    def key_points(self, scene: Scene) -> list[Array]: ...

    @abstractmethod
    def things(self, scene: Scene) -> Things: ...


def uniform(key: Array, **ranges: tuple[float, float]) -> dict[str, Array]:
    """Samples a number from each named range."""
    low, high = floats(list(ranges.values())).T
    return dict(zip(ranges, jax.random.uniform(key, low.shape, minval=low, maxval=high), strict=True))
