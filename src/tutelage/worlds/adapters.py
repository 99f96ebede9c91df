"""Other libraries' JAX environments as compiled worlds. They are recognised by their methods, so none is imported.

Each adapter calls the layer that does not reset by itself, because most auto-resets lose the final observation.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.errors import UsageError
from tutelage.core.rollout import Tree
from tutelage.worlds.world import Outcome, World

BRAX_EPISODE_LENGTH = 1000
"""What Brax's own `create` gives an environment, which by itself has no time limit."""
BRAX_TRAINING_WRAPPERS = ("AutoResetWrapper", "BraxAutoResetWrapper", "EvalWrapper", "VmapWrapper", "EpisodeWrapper")
HIDDEN_RESET = (
    "{} wraps a layer that resets by itself, which loses an episode's final observation. "
    "Leave that layer out, or make a subclass of the environment in the wrapper's place."
)
PRIVILEGED = "privileged_state"
"""MuJoCo Playground's observation for critics, which a deployed policy would not have."""


class AdaptedState(NamedTuple):
    inner: Tree
    observation: Tree
    steps: Array


class Adapter(World):
    """A world around an environment whose functions return the observation together with the state."""

    def __init__(self, env: Any, action_space: gymnasium.Space, max_steps: int | None) -> None:
        self.env = env
        self.action_space = action_space
        self.max_steps = max_steps
        key = jnp.zeros(2, jnp.uint32)
        first = jax.eval_shape(lambda: AdaptedState(*self.start(key), jnp.int32(0)))
        action = jax.tree.map(jnp.asarray, action_space.sample())
        inner, observation = jax.eval_shape(lambda state: self.advance(state, action, key)[:2], first)
        second = AdaptedState(inner, observation, first.steps)
        # A state's entry may start as a plain 0, and hold fractions after a step.
        self._dtypes = jax.tree.map(lambda a, b: jnp.result_type(a.dtype, b.dtype), first, second)
        self.observation_space = _space_of(jax.eval_shape(self.reset, jax.random.key(0)).observation)

    @abstractmethod
    def start(self, key: Array) -> tuple[Tree, Tree]:
        """Returns the environment's first state and observation."""

    @abstractmethod
    def advance(self, state: AdaptedState, action: Any, key: Array) -> tuple[Tree, Tree, Outcome]:
        """Returns the environment's next state and observation, and the step's outcome."""

    # The environments get raw keys, because some keep one in their state, and a checkpoint holds plain arrays.
    def reset(self, key: Array) -> AdaptedState:
        started = AdaptedState(*self.start(jax.random.key_data(key)), jnp.int32(0))
        return jax.tree.map(jnp.asarray, started, self._dtypes)

    def step(self, state: AdaptedState, action: Any, key: Array) -> tuple[AdaptedState, Outcome]:
        state = jax.tree.map(lambda leaf: leaf, state)  # new containers, since Brax changes its dicts in place
        inner, observation, outcome = self.advance(state, action, jax.random.key_data(key))
        next_state = AdaptedState(inner, observation, state.steps + 1)
        next_state = jax.tree.map(jnp.asarray, next_state, self._dtypes)
        return next_state, outcome._replace(reward=jnp.reshape(outcome.reward, ()), info=_numbers(outcome.info))

    def observe(self, state: AdaptedState) -> Tree:
        return state.observation


class GymnaxWorld(Adapter):
    """An environment in the style of gymnax, or of those modelled on its older releases, such as Craftax."""

    def __init__(self, env: Any, params: Any = None) -> None:
        self.params = env.default_params if params is None else params
        limit = getattr(self.params, "max_steps_in_episode", None) or getattr(self.params, "max_timesteps", None)
        super().__init__(env, _from_gymnax(env.action_space(self.params)), limit and int(limit))
        declared = _from_gymnax(env.observation_space(self.params))
        if isinstance(declared, gymnasium.spaces.Discrete) and self.observation_space.shape == ():
            self.observation_space = declared

    def start(self, key: Array) -> tuple[Tree, Tree]:
        observation, inner = self.env.reset(key, self.params)
        return inner, observation

    def advance(self, state: AdaptedState, action: Any, key: Array) -> tuple[Tree, Tree, Outcome]:
        # A wrapper passes `step_env` on to the environment under it, so only a class's own will do.
        has_own_step = hasattr(type(self.env), "step_env")
        step = self.env.step_env if has_own_step else self.env.step
        observation, inner, reward, done, *truncated, info = step(key, state.inner, action, self.params)
        if truncated:
            return inner, info.get("final_observation", observation), Outcome(reward, done, info, truncated[0])
        if hasattr(self.env, "step_env") and not has_own_step:
            raise UsageError(HIDDEN_RESET.format(type(self.env).__name__))
        if self.max_steps and not hasattr(self.env, "is_truncated"):  # then `done` includes the time limit
            done = jnp.logical_and(done, state.steps + 1 < self.max_steps)
        return inner, observation, Outcome(reward, done, info)


class BraxWorld(Adapter):
    """An environment in the style of Brax or MuJoCo Playground."""

    def __init__(self, env: Any) -> None:
        limit = getattr(env, "episode_length", None) or getattr(getattr(env, "_config", None), "episode_length", None)
        while type(env).__name__ in BRAX_TRAINING_WRAPPERS:
            if getattr(env, "action_repeat", 1) != 1:
                raise UsageError("The Brax environment repeats its actions. Leave that to Tutelage's action repeat.")
            env = env.env
        inner = env
        while (inner := vars(inner).get("env")) is not None:
            if type(inner).__name__ in BRAX_TRAINING_WRAPPERS:
                raise UsageError(HIDDEN_RESET.format(type(env).__name__))
        self.dt = float(getattr(env, "dt", 0.0))
        actions = gymnasium.spaces.Box(-1, 1, (env.action_size,))
        super().__init__(env, actions, int(limit or BRAX_EPISODE_LENGTH))

    def start(self, key: Array) -> tuple[Tree, Tree]:
        inner = self.env.reset(key)
        return inner, _unprivileged(inner.obs)

    def advance(self, state: AdaptedState, action: Any, key: Array) -> tuple[Tree, Tree, Outcome]:
        inner = self.env.step(state.inner, action)
        return inner, _unprivileged(inner.obs), Outcome(inner.reward, inner.done > 0, getattr(inner, "metrics", {}))


class PgxWorld(Adapter):
    """A single-player environment in the style of Pgx, such as its MinAtar games and 2048."""

    def __init__(self, env: Any) -> None:
        if env.num_players != 1:
            raise UsageError(f"The Pgx game has {env.num_players} players, and only those with one are supported.")
        mask = jax.eval_shape(env.init, np.zeros(2, np.uint32)).legal_action_mask
        super().__init__(env, gymnasium.spaces.Discrete(len(mask)), max_steps=None)

    def start(self, key: Array) -> tuple[Tree, Tree]:
        inner = self.env.init(key)
        return inner, self._observed(inner)

    def advance(self, state: AdaptedState, action: Any, key: Array) -> tuple[Tree, Tree, Outcome]:
        inner = self.env.step(state.inner, action, key)
        return inner, self._observed(inner), Outcome(inner.rewards, inner.terminated, truncated=inner.truncated)

    def _observed(self, inner: Any) -> Tree:
        return {"observation": inner.observation, "action_mask": inner.legal_action_mask}


def _unprivileged(observation: Tree) -> Tree:
    if isinstance(observation, Mapping):
        return {key: values for key, values in observation.items() if key != PRIVILEGED}
    return observation


def _numbers(info: Mapping) -> dict[str, Array]:
    """The entries of an info that are single numbers."""
    arrays = {key: value for key, value in info.items() if isinstance(value, Array | np.ndarray | int | float)}
    return {key: jnp.float32(value) for key, value in arrays.items() if jnp.shape(value) == ()}


def _space_of(shapes: Tree) -> gymnasium.Space:
    """The space of observations with these shapes. The libraries' own spaces are often missing or wrong."""
    if isinstance(shapes, Mapping):
        return gymnasium.spaces.Dict({key: _space_of(child) for key, child in shapes.items()})
    if isinstance(shapes, tuple | list):
        return gymnasium.spaces.Tuple([_space_of(child) for child in shapes])
    if not isinstance(shapes, jax.ShapeDtypeStruct):
        raise UsageError(f"The observation is a {type(shapes).__name__}. Give arrays, in dicts or tuples.")
    if shapes.dtype in (bool, np.uint8):
        return gymnasium.spaces.Box(0, 1 if shapes.dtype == bool else 255, shapes.shape, np.uint8)
    return gymnasium.spaces.Box(-np.inf, np.inf, shapes.shape)


def _from_gymnax(space: Any) -> gymnasium.Space:
    if isinstance(space, gymnasium.Space):
        return space
    if hasattr(space, "n"):
        return gymnasium.spaces.Discrete(int(space.n))
    if hasattr(space, "spaces") and isinstance(space.spaces, Mapping):
        return gymnasium.spaces.Dict({key: _from_gymnax(child) for key, child in space.spaces.items()})
    if hasattr(space, "spaces"):
        return gymnasium.spaces.Tuple([_from_gymnax(child) for child in space.spaces])
    shape = (space.shape,) if isinstance(space.shape, int) else space.shape
    low, high = (np.broadcast_to(np.float32(bound), shape) for bound in (space.low, space.high))
    return gymnasium.spaces.Box(low, high, shape)
