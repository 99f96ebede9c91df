"""A first look at an environment, in a worker of its own: its spaces, and whether it works at all."""

import contextlib
import itertools
import logging
import math
import mmap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from pettingzoo import AECEnv

from tutelage.core.errors import ContractError, UsageError
from tutelage.core.roles import PlayerSpecs
from tutelage.envs.config import EnvConfig
from tutelage.envs.faults import Fault
from tutelage.envs.runners.gym import GymRunner, mask_source
from tutelage.envs.runners.player_slot import attribute, checked_reset
from tutelage.envs.runners.runner import EnvRunner, close_quietly
from tutelage.envs.scripts import scripts_of
from tutelage.envs.timing import Layer, Timing, count_steps, read_layers, timing_of
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.service import Service
from tutelage.envs.workers.shared_buffer import Heartbeat, Phase, copy_dtype
from tutelage.envs.workers.supervision import Timeouts
from tutelage.envs.workers.worker_envs import RUNNERS, rendered
from tutelage.envs.wrappers.atari import ATARI_PRESET
from tutelage.envs.wrappers.dm_control import is_dm_control
from tutelage.envs.wrappers.instructions import instructions_of
from tutelage.envs.wrappers.video_reward import reward_digest_of
from tutelage.worlds.world import Simulation

logger = logging.getLogger(__name__)

TRIES_FOR_BAD_INPUT = 3
TIMED_STEPS = 32
"""Taken to see whether wrappers always repeat an action equally often."""
DEFAULT_FPS = 30
DEFAULT_EPISODE_CAP = 10_000


class EnvInfo(NamedTuple):
    specs: PlayerSpecs
    time_limit: int | None
    fps: float
    renders: bool
    scripts: tuple[str, ...]
    dt: float | None
    preset: Mapping[str, Any]
    instructions: Mapping[str, Sequence[Any]] | None = None
    """For each task in play, the values that its instruction can take."""
    reward_digest: str = ""
    """The digest of a classifier that gives the rewards in the environment's place."""
    names_no_task: bool = False
    """Whether the sentence given by --say is like none of those."""

    def episode_cap(self, eval_max_steps: int | None) -> float:
        """The length at which an evaluation cuts an episode."""
        return eval_max_steps or (math.inf if self.time_limit else DEFAULT_EPISODE_CAP)


class Prober:
    """The worker's side. Subclasses add methods that look further."""

    def __init__(self, memory: mmap.mmap | bytearray, env_config: EnvConfig) -> None:
        self.heartbeat = Heartbeat(memory)
        self.env_config = env_config
        self.env: Any = None

    def start(self, seed: int) -> EnvRunner:
        """Builds the environment and starts an episode."""
        self.close()
        self.heartbeat.mark(0, Phase.CONSTRUCTION, 0)
        env = self.env = self.env_config.make()
        kind = RUNNERS["solo" if isinstance(env, gymnasium.Env) else "turns" if isinstance(env, AECEnv) else "parallel"]
        kind.specs_of(env).reading(self.env_config.instruction_config.encoder)
        self.heartbeat.mark(0, Phase.FIRST_RESET, 0)
        started = checked_reset(env, seed)
        specs = kind.specs_of(env, started).reading(self.env_config.instruction_config.encoder)
        runner = kind(0, self.env_config, specs, np.zeros(1, copy_dtype(specs)), self.heartbeat, np.inf)
        runner.env = env
        runner.begin(seed, started)
        return runner

    def env_info(self, seed: int) -> EnvInfo:
        runner = self.start(seed)
        env, slot = runner.env, runner.slots[0]
        timing = _measured_timing(runner, seed)
        unmasked = slot.spaces.action.choices and not slot.spaces.mask
        if isinstance(runner, GymRunner) and unmasked and mask_source(env, slot.observation, runner.info):
            raise ContractError("step gives an action_mask, so reset must give one too")
        metadata = getattr(env, "metadata", {})
        renders = "rgb_array" in metadata.get("render_modes", ())
        if self.env_config.render and renders:
            rendered(runner)
        fps = timing.fps or DEFAULT_FPS
        if timing.dt and is_dm_control(env):  # Shimmy gives milliseconds as the rate
            fps = 1 / timing.dt
        return EnvInfo(
            specs=runner.specs,
            time_limit=timing.time_limit,
            fps=fps,
            renders=renders,
            scripts=tuple(scripts_of(runner)),
            dt=timing.dt,
            preset=self._preset(),
            instructions=instructions_of(env),
            reward_digest=reward_digest_of(env),
            names_no_task=bool(attribute(env, "names_no_task")),
        )

    def try_rendering(self, seed: int) -> None:
        runner = self.start(seed)
        runner.take(runner.random_action(np.random.default_rng(seed)))
        rendered(runner)

    def _preset(self) -> dict[str, Any]:
        """It holds under wrappers, but for a network made for observations that they have replaced."""
        bare, env_config = self.env.unwrapped, self.env_config
        if not isinstance(bare, Simulation):
            return ATARI_PRESET if env_config.is_atari else {}
        replaced = env_config.image_config.pixels or (
            env_config.wrappers and self.env.observation_space != bare.observation_space
        )
        return {name: value for name, value in bare.preset.items() if not (replaced and name == "network")}

    def close(self) -> None:
        env, self.env = self.env, None
        if env is not None:
            self.heartbeat.mark(0, Phase.CLOSE, 0)
            close_quietly(env)


def _measured_timing(runner: EnvRunner, seed: int) -> Timing:
    """Takes one random step, or several if a wrapper might skip frames."""
    generator = np.random.default_rng(seed)
    count_steps(runner.env, on=True)
    may_repeat = any(layer.may_repeat for layer in read_layers(runner.env))
    whole: list[list[Layer]] = []
    last: list[list[Layer]] = []
    for step in range(TIMED_STEPS if may_repeat else 1):
        if not runner.running:
            runner.reset(seed + step)
            read_layers(runner.env)  # a reset may take steps too
        runner.take(runner.random_action(generator))
        (whole if runner.running else last).append(read_layers(runner.env))
    count_steps(runner.env, on=False)
    return timing_of(whole or last)  # an episode's end cuts a repeat short


def probe(
    env_config: EnvConfig,
    timeouts: Timeouts,
    placement: WorkerPlacement,
    prober: type[Prober] = Prober,
    method: str = "env_info",
) -> Any:
    """Runs one of a prober's methods, with other seeds and new workers until it works or has had its tries."""
    with contextlib.closing(Service(prober, env_config, timeouts, placement, env_config.env.name)) as service:
        return probed(service, env_config, method)


def probed(service: Service, env_config: EnvConfig, method: str = "env_info") -> Any:
    """As `probe`, in a prober that is kept for other calls."""
    for seed in itertools.count():
        result = service.attempt(method, seed)
        if not isinstance(result, Fault):
            return result
        if not result.bad_input:
            service.recover(result)
        elif seed + 1 >= TRIES_FOR_BAD_INPUT:
            if result.phase is Phase.CONSTRUCTION:
                raise UsageError(result.cause)
            raise UsageError(f"{env_config.env} breaks its API {result.place}: {result.cause}.")
