"""A first look at an environment, in a worker of its own: its spaces, and whether it works at all."""

import contextlib
import itertools
import math
import mmap
import numbers
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tutelage.collect.faults import Fault
from tutelage.collect.host import rendered
from tutelage.collect.recipe import Recipe
from tutelage.collect.service import Service
from tutelage.collect.stepping import Copy, checked_reset, close_quietly, mask_source, spaces_of
from tutelage.collect.supervision import Patience
from tutelage.collect.table import Heartbeat, Phase, record_dtype
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.roles import Spaces

TRIES_FOR_BAD_INPUT = 3
TIME_LIMIT = "_max_episode_steps"  # as Gymnasium's TimeLimit calls it


class Traits(NamedTuple):
    spaces: Spaces
    time_limit: int | None
    fps: float
    renders: bool
    has_script: bool
    dt: float | None


class Prober:
    """The worker's side. Subclasses add methods that look further."""

    def __init__(self, memory: mmap.mmap | bytearray, recipe: Recipe) -> None:
        self.heartbeat = Heartbeat(memory)
        self.recipe = recipe
        self.env: gymnasium.Env | None = None

    def start(self, seed: int) -> Copy:
        """Builds the environment and starts an episode."""
        self.close()
        self.heartbeat.mark(0, Phase.CONSTRUCTION, 0)
        env = self.env = self.recipe.make()
        spaces = spaces_of(env)
        self.heartbeat.mark(0, Phase.FIRST_RESET, 0)
        observation, info = checked_reset(env, seed)
        if spaces.action.choices:
            spaces = spaces_of(env, mask_source(env, observation, info))
        copy = Copy(0, self.recipe, spaces, np.zeros(1, record_dtype(spaces)), self.heartbeat, np.inf)
        copy.env = env
        copy.begin(seed, observation, info)
        return copy

    def traits(self, seed: int) -> Traits:
        copy = self.start(seed)
        env, space = copy.env, copy.spaces.action
        action = space.random(np.random.default_rng(seed), copy.mask)
        copy.step(space.decode(action[None])[0], action)
        if space.choices and not copy.spaces.mask and mask_source(env, copy.observation, copy.info):
            raise ContractError("step gives an action_mask, so reset must give one too")
        renders = "rgb_array" in env.metadata.get("render_modes", ())
        if self.recipe.render and renders:
            rendered(copy)
        limit = env.get_wrapper_attr(TIME_LIMIT) if env.has_wrapper_attr(TIME_LIMIT) else None
        fps = env.metadata.get("render_fps") or 30
        dt = env.get_wrapper_attr("dt") if env.has_wrapper_attr("dt") else None
        seconds = float(dt) if isinstance(dt, numbers.Real) and 0 < float(dt) < math.inf else None
        return Traits(copy.spaces, limit, fps, renders, env.has_wrapper_attr("scripted_action"), seconds)

    def close(self) -> None:
        env, self.env = self.env, None
        if env is not None:
            self.heartbeat.mark(0, Phase.CLOSE, 0)
            close_quietly(env)


def probe(
    recipe: Recipe, patience: Patience, local: bool, prober: type[Prober] = Prober, method: str = "traits"
) -> Any:
    """Runs one of a prober's methods, with other seeds and new workers until it works or has had its tries."""
    with contextlib.closing(Service(prober, recipe, patience, local, recipe.env.name)) as service:
        for seed in itertools.count():
            result = service.attempt(method, seed)
            if not isinstance(result, Fault):
                return result
            if not result.bad_input:
                service.recover(result)
            elif seed + 1 >= TRIES_FOR_BAD_INPUT:
                if result.phase is Phase.CONSTRUCTION:
                    raise UsageError(result.cause)
                raise UsageError(f"{recipe.env} breaks the Gymnasium API {result.place}: {result.cause}.")
