"""Gymnasium vector environments, in any auto-reset mode, as single environments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tutelage.core.errors import UsageError
from tutelage.util.spelling import option

BATCHED_METHODS = ("action_masks", "scripted_action")
"""The methods that give one answer for each copy, where the vector itself has them."""


def single_env(vector: VectorEnv) -> gymnasium.Env:
    if vector.num_envs != 1:
        vector.close()
        raise UsageError(
            f"The environment is a vector of {vector.num_envs} copies, but Tutelage makes, seeds and restarts "
            f"copies itself. Give one environment (or a vector of one), and {option('envs', vector.num_envs)}."
        )
    return vector.envs[0] if type(vector) is SyncVectorEnv else OnlyCopy(vector)


class OnlyCopy(gymnasium.Env):
    """The one copy in a vector environment. `get_wrapper_attr` finds the vector's attributes, and then the copy's.

    The runner resets after every ending, so the next-step mode's own reset step never happens.
    """

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = vector.metadata
        self._layers: list[Any] = [vector]
        while isinstance(self._layers[-1], VectorWrapper):
            self._layers.append(self._layers[-1].env)
        base = self._base = self._layers[-1]
        self.holds_env = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        """Whether the vector holds an environment, and does not simulate its copies itself as ALE's does."""
        self._methods: dict[str, Callable] = {}
        self._resets_at_once = False
        if self.holds_env:
            _open_up(base)
        else:
            mode = AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
            self._resets_at_once = mode is AutoresetMode.SAME_STEP
            self._max_episode_steps = getattr(base, "max_episode_steps", None)

    @property
    def render_mode(self) -> str | None:
        return self._base.render_mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self._base.render_mode = mode
        if self.holds_env:
            self.inside(_set_render_mode, mode)

    def inside(self, function: Callable, *arguments: Any) -> Any:
        """Calls a function on the environment that the vector holds, in whichever process that is."""
        return self._base.call("apply", function, *arguments)[0]

    def has_wrapper_attr(self, name: str) -> bool:
        if any(hasattr(layer, name) for layer in (self, *self._layers)):
            return True
        return self.holds_env and self._base.call("has_wrapper_attr", name)[0]

    def get_wrapper_attr(self, name: str) -> Any:
        if name in self._methods:
            return self._methods[name]
        if holders := [layer for layer in (self, *self._layers) if hasattr(layer, name)]:
            value = getattr(holders[0], name)
            return (lambda: value()[0]) if name in BATCHED_METHODS else value
        if not self.has_wrapper_attr(name):  # an error in its process would end an AsyncVectorEnv
            raise AttributeError(f"{self.vector} has no attribute {name!r}")
        if not self.inside(_is_callable, name):
            return self._base.get_attr(name)[0]
        self._methods[name] = lambda *arguments, **keywords: self._base.call(name, *arguments, **keywords)[0]
        return self._methods[name]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observations, infos = self.vector.reset(seed=seed, options=options)
        return self._only(observations), _only_info(infos)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        empty: Any = create_empty_array(self.action_space, 1)
        actions = concatenate(self.action_space, [action], empty)
        observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        observation, info = self._only(observations), _only_info(infos)
        if self._resets_at_once and (terminated[0] or truncated[0]):
            observation, info = info["final_obs"], info.get("final_info", {})  # ALE keeps no final info
        return observation, rewards[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.vector.close()

    def _only(self, observations: Any) -> Any:
        return next(iter(iterate(self.vector.observation_space, observations)))


class _Reachable(gymnasium.Wrapper):
    """Lets a vector's `call` run any function on the environment."""

    def apply(self, function: Callable, *arguments: Any) -> Any:
        return function(self.env, *arguments)


def _open_up(vector: SyncVectorEnv | AsyncVectorEnv) -> None:
    """Makes the vector's environment reachable, and stops it resetting before its last mask and frame are read."""
    if isinstance(vector, SyncVectorEnv):
        vector.envs[0] = _Reachable(vector.envs[0])
        vector.autoreset_mode = AutoresetMode.DISABLED
        return
    # Its process has to start anew. The object stays the same, because any wrappers hold it.
    parameters = inspect.signature(AsyncVectorEnv).parameters
    options = {name: value for name, value in vars(vector).items() if name in parameters}
    options["env_fns"] = [functools.partial(_reachable, vector.env_fns[0])]
    options["autoreset_mode"] = AutoresetMode.DISABLED
    vector.close()
    vector.closed = False
    AsyncVectorEnv.__init__(vector, **options)


def _reachable(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    return _Reachable(make())


def _is_callable(env: gymnasium.Env, name: str) -> bool:
    return callable(env.get_wrapper_attr(name))


def _set_render_mode(env: gymnasium.Env, mode: str | None) -> None:
    env.unwrapped.render_mode = mode


def _only_info(infos: dict) -> dict:
    public = {key: value for key, value in infos.items() if not key.startswith("_")}
    return {key: _only_info(value) if isinstance(value, dict) else value[0] for key, value in public.items()}
