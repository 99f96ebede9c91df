"""Gymnasium vector environments, in any auto-reset mode, as single environments."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tutelage.core.errors import UsageError

BATCHED_METHODS = ("action_masks", "scripted_action")
"""The methods that give one answer for each copy, where the vector itself has them."""


class VectorInfo(NamedTuple):
    """What a source must know of a vector environment with several copies."""

    size: int
    resets_at_next_step: bool


def single_env(vector: VectorEnv) -> gymnasium.Env:
    """Returns a vector's only copy, or a view of the first of several."""
    if vector.num_envs > 1:
        _refuse_normalising(vector)
        return FirstCopy(vector)
    return vector.envs[0] if type(vector) is SyncVectorEnv else OnlyCopy(vector)


def _refuse_normalising(vector: VectorEnv) -> None:
    """A vector's state is not kept, so evaluation and a resumed run would get other running statistics."""
    layers = [vector]
    while isinstance(layers[-1], VectorWrapper):
        layers.append(layers[-1].env)
    for name in ("obs_rms", "return_rms"):
        found = [name in vars(layer) for layer in layers]
        if isinstance(vector.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            found += vector.unwrapped.call("has_wrapper_attr", name)
        if any(found):
            vector.close()
            raise UsageError(
                "The vector environment has a NormalizeObservation or NormalizeReward wrapper, whose statistics "
                "cannot be saved or used in evaluation. Leave it out: Tutelage normalises both by itself."
            )


def vector_info(env: Any) -> VectorInfo | None:
    if not isinstance(env, FirstCopy):
        return None
    return VectorInfo(env.vector.num_envs, autoreset_mode(env.vector) is AutoresetMode.NEXT_STEP)


def autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    if isinstance(vector.unwrapped, SyncVectorEnv | AsyncVectorEnv):  # their metadata may be shared with other vectors
        return vector.unwrapped.autoreset_mode
    return AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def value_of_copy(space: gymnasium.Space, batch: Any, copy: int) -> Any:
    """Returns one copy's value from a vector's batch. `space` is that of a single copy."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: value_of_copy(child, batch[key], copy) for key, child in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(value_of_copy(child, values, copy) for child, values in zip(space, batch, strict=True))
    return batch[copy]


def info_of_copy(infos: Mapping, copy: int) -> dict:
    """Returns one copy's info from a vector's, which marks under _KEY the copies that have each KEY."""
    info = {}
    for key, values in infos.items():
        if str(key).startswith("_") or (f"_{key}" in infos and not infos[f"_{key}"][copy]):
            continue
        if isinstance(values, dict) and key != "final_obs":
            info[key] = info_of_copy(values, copy)
        elif np.ndim(values) and len(values) > copy:
            info[key] = values[copy]
    return info


class FirstCopy(gymnasium.Env):
    """The first of a vector's several copies, by which the vector is probed. The others take the same actions.

    Training and evaluation step the `vector` itself (see `workers/vector_envs.py`).
    """

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = vector.metadata
        self._holds_envs = isinstance(vector.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        if vector is vector.unwrapped and self._holds_envs:  # no wrapper can depend on its mode
            _set_mode(vector, AutoresetMode.NEXT_STEP)
        self.dt = self._attribute("dt")
        spec = vector.unwrapped.get_attr("spec")[0] if self._holds_envs else vector.spec  # type: ignore[attr-defined]
        self._max_episode_steps = getattr(spec, "max_episode_steps", None) or self._attribute("max_episode_steps")
        if hasattr(vector, "action_masks") or hasattr(vector.unwrapped, "action_masks") or self._holds("action_masks"):
            self.action_masks = lambda: self.batched("action_masks")[0]

    def batched(self, method: str) -> Any:
        """Returns a method's answer for each copy."""
        for layer in (self.vector, self.vector.unwrapped):
            if hasattr(layer, method):
                return getattr(layer, method)()
        return self.vector.unwrapped.call(method)  # type: ignore[attr-defined]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        # With one seed for all, an action that the first copy allows is allowed in the others too.
        seeds: Any = [seed] * self.vector.num_envs if self._holds_envs else seed
        observations, infos = self.vector.reset(seed=seeds, options=options)
        return value_of_copy(self.observation_space, observations, 0), info_of_copy(infos, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        count, mode = self.vector.num_envs, autoreset_mode(self.vector)
        empty: Any = create_empty_array(self.action_space, count)
        observations, rewards, terminated, truncated, infos = self.vector.step(
            concatenate(self.action_space, [action] * count, empty)
        )
        observation = copy.deepcopy(value_of_copy(self.observation_space, observations, 0))
        info, ended = info_of_copy(infos, 0), np.logical_or(terminated, truncated)
        if mode is AutoresetMode.SAME_STEP and ended[0]:
            observation, info = info["final_obs"], info.get("final_info", {})
        result = observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info
        if mode is AutoresetMode.DISABLED and ended.any():
            self.vector.reset(options={"reset_mask": ended})
        return result

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.vector.close()

    def _holds(self, name: str) -> bool:
        return self._holds_envs and self.vector.unwrapped.call("has_wrapper_attr", name)[0]  # type: ignore[attr-defined]

    def _attribute(self, name: str) -> Any:
        base: Any = self.vector.unwrapped
        return base.get_attr(name)[0] if self._holds(name) else getattr(base, name, None)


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
            self._resets_at_once = autoreset_mode(vector) is AutoresetMode.SAME_STEP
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
        return self._only(observations), info_of_copy(infos, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        empty: Any = create_empty_array(self.action_space, 1)
        actions = concatenate(self.action_space, [action], empty)
        observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        observation, info = self._only(observations), info_of_copy(infos, 0)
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
        _set_mode(vector, AutoresetMode.DISABLED)
    else:
        make = functools.partial(_reachable, vector.env_fns[0])
        _restart(vector, env_fns=[make], autoreset_mode=AutoresetMode.DISABLED)


def _set_mode(vector: Any, mode: AutoresetMode) -> None:
    if isinstance(vector, SyncVectorEnv):
        vector.autoreset_mode = mode
    elif vector.autoreset_mode is not mode:
        _restart(vector, autoreset_mode=mode)


def _restart(vector: AsyncVectorEnv, **changes: Any) -> None:
    """Starts its processes anew with other options. The object stays the same, because any wrappers hold it."""
    parameters = inspect.signature(AsyncVectorEnv).parameters
    options = {name: value for name, value in vars(vector).items() if name in parameters}
    vector.close()
    vector.closed = False
    AsyncVectorEnv.__init__(vector, **options | changes)


def _reachable(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    return _Reachable(make())


def _is_callable(env: gymnasium.Env, name: str) -> bool:
    return callable(env.get_wrapper_attr(name))


def _set_render_mode(env: gymnasium.Env, mode: str | None) -> None:
    env.unwrapped.render_mode = mode
