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
from tutelage.envs.runners.games import ParallelRunner, TurnRunner
from tutelage.envs.runners.gym import GymRunner, mask_source
from tutelage.envs.runners.player_slot import attribute, checked_reset
from tutelage.envs.runners.runner import EnvRunner, close_quietly
from tutelage.envs.scripts import scripts_of
from tutelage.envs.timing import Timing, count_steps, read_layers, timing_of
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.service import Service
from tutelage.envs.workers.shared_buffer import Heartbeat, Phase, copy_dtype
from tutelage.envs.workers.supervision import Timeouts
from tutelage.envs.workers.worker_envs import rendered
from tutelage.envs.wrappers.atari import ATARI_PRESET
from tutelage.envs.wrappers.dm_control import is_dm_control
from tutelage.envs.wrappers.instructions import instructions_of
from tutelage.envs.wrappers.vector import VectorInfo, vector_info
from tutelage.envs.wrappers.video_reward import reward_digest_of
from tutelage.worlds.world import Simulation

logger = logging.getLogger(__name__)

TRIES_FOR_BAD_INPUT = 3
TIMED_STEPS = 32
"""The steps that are taken to see whether wrappers always repeat an action equally often."""
DEFAULT_FPS = 30
DEFAULT_EPISODE_CAP = 10_000


class EnvInfo(NamedTuple):
    """What a probe finds out about an environment."""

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
    """Whether the sentence of the setting `say` is like none of the instructions."""
    vector: VectorInfo | None = None
    """For a vector environment of several copies, which is stepped as one."""

    def episode_cap(self, eval_max_steps: int | None) -> float:
        """Returns the length at which an evaluation cuts an episode."""
        return eval_max_steps or (math.inf if self.time_limit else DEFAULT_EPISODE_CAP)


class Prober:
    """Examines an environment inside a worker. Subclasses add methods, which the parent calls by name."""

    def __init__(self, memory: mmap.mmap | bytearray, env_config: EnvConfig) -> None:
        self.heartbeat = Heartbeat(memory)
        self.env_config = env_config
        self.env: Any = None

    def start(self, seed: int) -> EnvRunner:
        """Builds the environment and starts an episode."""
        self._build()
        return self._begin(seed)

    def _build(self) -> None:
        self.close()
        self.heartbeat.mark(0, Phase.CONSTRUCTION, 0)
        self.env = self.env_config.make()

    def _begin(self, seed: int) -> EnvRunner:
        env = self.env
        game_class = TurnRunner if isinstance(env, AECEnv) else ParallelRunner
        runner_class = GymRunner if isinstance(env, gymnasium.Env) else game_class
        encoder = self.env_config.instruction_config.encoder
        runner_class.specs_of(env).reading(encoder)  # so that bad spaces are reported before any reset
        self.heartbeat.mark(0, Phase.FIRST_RESET, 0)
        started = checked_reset(env, seed)
        specs = runner_class.specs_of(env, started).reading(encoder)
        runner = runner_class(0, self.env_config, specs, np.zeros(1, copy_dtype(specs)), self.heartbeat, np.inf)
        runner.env = env
        runner.begin(seed, started)
        return runner

    def env_info(self, seed: int) -> EnvInfo | None:
        """Returns None for a world that nothing wraps, which the parent compiles."""
        self._build()
        if self.env_config.is_a_world(self.env):
            return None
        runner = self._begin(seed)
        env, slot = runner.env, runner.slots[0]
        timing = _measured_timing(runner, seed)
        unmasked = slot.spaces.action.choices and not slot.spaces.mask
        if isinstance(runner, GymRunner) and unmasked and mask_source(env, slot.observation, runner.info):
            raise ContractError("step gives an action_mask, so reset must give one too")
        renders = "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
        if self.env_config.render and renders:
            rendered(runner)
        fps = 1 / timing.dt if timing.dt and is_dm_control(env) else timing.fps  # Shimmy gives milliseconds as the rate
        return EnvInfo(
            specs=runner.specs,
            time_limit=timing.time_limit,
            fps=fps or DEFAULT_FPS,
            renders=renders,
            scripts=tuple(scripts_of(runner)),
            dt=timing.dt,
            preset=self._preset(),
            instructions=instructions_of(env),
            reward_digest=reward_digest_of(env),
            names_no_task=bool(attribute(env, "names_no_task")),
            vector=vector_info(env),
        )

    def gives_one_vector(self) -> bool:
        """Whether the factory gives the same vector environment at each call."""
        self._build()
        first = self.env.vector.unwrapped
        self._build()
        return self.env.vector.unwrapped is first

    def try_rendering(self, seed: int) -> None:
        runner = self.start(seed)
        runner.take(runner.random_action(np.random.default_rng(seed)))
        rendered(runner)

    def _preset(self) -> dict[str, Any]:
        """Returns the environment's preset, without its network if wrappers have replaced the observations."""
        bare = self.env.unwrapped
        if not isinstance(bare, Simulation):
            return ATARI_PRESET if self.env_config.is_atari else {}
        has_other_space = self.env_config.wrappers and self.env.observation_space != bare.observation_space
        is_replaced = self.env_config.image_config.pixels or has_other_space
        return {name: value for name, value in bare.preset.items() if not (is_replaced and name == "network")}

    def close(self) -> None:
        env, self.env = self.env, None
        close_quietly(env, self.heartbeat, 0)


def _measured_timing(runner: EnvRunner, seed: int) -> Timing:
    """Measures the timing over one random step, or several if a wrapper might skip frames."""
    generator = np.random.default_rng(seed)
    count_steps(runner.env, on=True)
    may_repeat = any(layer.may_repeat for layer in read_layers(runner.env))
    readings, whole_readings = [], []
    for step in range(TIMED_STEPS if may_repeat else 1):
        if not runner.running:
            runner.reset(seed + step)
            read_layers(runner.env)  # a reset may take steps too
        runner.take(runner.random_action(generator))
        readings.append(read_layers(runner.env))
        if runner.running:  # an episode's end cuts a repeat short
            whole_readings.append(readings[-1])
    count_steps(runner.env, on=False)
    return timing_of(whole_readings or readings)


def probe(
    env_config: EnvConfig,
    timeouts: Timeouts,
    placement: WorkerPlacement,
    prober: type[Prober] = Prober,
    method: str = "env_info",
) -> Any:
    """Runs one of a prober's methods, with other seeds and new workers until it works or has had its tries."""
    with contextlib.closing(Service(prober, env_config, timeouts, placement, env_config.env.name)) as service:
        return probe_in(service, env_config, method)


def probe_in(service: Service, env_config: EnvConfig, method: str = "env_info") -> Any:
    """Does what `probe` does, in a service that is kept for other calls."""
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
