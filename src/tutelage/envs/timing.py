"""How long a step lasts and how many make an episode, under wrappers that may take several steps for each of theirs.

Each layer of wrappers states `dt` and its time limit in its own steps. Those are counted, so a wrapper that skips
frames needs no special name or attribute.
"""

import inspect
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
from gymnasium import wrappers
from pettingzoo import ParallelEnv

from tutelage.envs.runners.player_slot import TIME_LIMIT, attribute
from tutelage.envs.wrappers.instructions import Instructed
from tutelage.envs.wrappers.vector import OnlyCopy
from tutelage.envs.wrappers.video_reward import VideoReward

_ONE_FOR_ONE = (
    gymnasium.Wrapper,
    gymnasium.ObservationWrapper,
    gymnasium.ActionWrapper,
    gymnasium.RewardWrapper,
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    Instructed,
    VideoReward,
    OnlyCopy,
)


class Layer(NamedTuple):
    """What one wrapper, or the environment under them all, says of itself."""

    dt: Any
    time_limit: Any
    fps: Any
    may_repeat: bool
    """Whether it might take other than one step of the next layer for each of its own."""
    steps: int
    """The steps that it has taken since the layers were last read."""


class Timing(NamedTuple):
    """The time step, time limit and frame rate, in steps of the outermost layer."""

    dt: float | None
    time_limit: int | None
    fps: float | None


def count_steps(env: Any, on: bool) -> None:
    """Makes each layer count its steps, or leaves it as it was before."""
    for layer in _layers(env):
        own = vars(layer)
        if on:
            own["step"] = _Counted(layer.step, was_own="step" in own)
        elif (counted := own.pop("step")).was_own:
            own["step"] = counted.step
        if isinstance(layer, OnlyCopy) and layer.holds_env:
            layer.inside(count_steps, on)


def read_layers(env: Any) -> list[Layer]:
    """Returns each layer's state, from the outermost inwards, and clears the counts."""
    layers = _layers(env)
    found = []
    for layer in layers:
        holds_env = isinstance(layer, OnlyCopy) and layer.holds_env
        is_bare = layer is layers[-1] and not holds_env
        plain = is_bare or any(type(layer).step is kind.step for kind in _ONE_FOR_ONE)
        dt, time_limit = _own(layer, "dt", is_bare), _own(layer, TIME_LIMIT, is_bare)
        fps = getattr(layer, "metadata", {}).get("render_fps")
        found.append(Layer(dt, time_limit, fps, not plain, layer.step.count))
        layer.step.count = 0
        if holds_env:
            found += layer.inside(read_layers)
    return found


def timing_of(readings: Sequence[list[Layer]]) -> Timing:
    """Returns the timing, from the layers as read after each of some steps. Steps of unequal length have no `dt`."""
    layers = readings[-1]
    counts = [[reading[depth].steps / reading[0].steps for reading in readings] for depth in range(len(layers))]
    counted = list(zip(layers, counts, strict=True))

    dt = None
    for layer, steps in counted:
        if layer.dt is not None:
            if _is_positive(layer.dt) and min(steps) == max(steps) > 0:
                dt = float(layer.dt) * steps[0]
            break

    limits = []
    for layer, steps in counted:
        if _is_positive(layer.time_limit) and min(steps) > 0:
            limits.append(math.ceil(layer.time_limit / min(steps)))

    # Wrappers pass a frame rate on, so it belongs to the innermost layer that gives the same one.
    fps = None
    for layer, steps in counted:
        if _is_positive(layer.fps) and layer.fps == layers[0].fps and sum(steps) > 0:
            fps = layer.fps * len(steps) / sum(steps)
    return Timing(dt, min(limits, default=None), fps)


class _Counted:
    """Stands in for a layer's `step`, and counts the calls."""

    def __init__(self, step: Any, was_own: bool) -> None:
        self.step, self.was_own = step, was_own
        self.count = 0

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self.count += 1
        return self.step(*arguments, **keywords)


def _layers(env: Any) -> list[Any]:
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    if isinstance(env, ParallelEnv) and isinstance(env.unwrapped, ParallelEnv) and env.unwrapped is not env:
        layers.append(env.unwrapped)
    return layers


def _own(layer: Any, name: str, is_bare: bool) -> Any:
    """Returns a layer's attribute, unless a wrapper's `__getattr__` would only fetch it from further in."""
    if is_bare:
        return attribute(layer, name)
    return None if inspect.getattr_static(layer, name, None) is None else getattr(layer, name)


def _is_positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf
