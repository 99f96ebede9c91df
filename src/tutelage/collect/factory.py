"""An environment that is known to work, from which sources are made."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, cast

from tutelage.collect.compiled_source import CompiledSource
from tutelage.collect.pool import Pool
from tutelage.collect.source import PolicyMapping, Source, scripts_in
from tutelage.collect.worker_source import WorkerSource
from tutelage.collect.world_steps import WorldSteps, info_numbers, world_specs
from tutelage.core.acting import Actor
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.extras import Extras
from tutelage.core.roles import PlayerSpecs, Spaces
from tutelage.envs.config import EnvConfig
from tutelage.envs.faults import Fault
from tutelage.envs.probe import EnvInfo, Prober, probe_in
from tutelage.envs.runners.runner import NO_HABITS
from tutelage.envs.study.habits import Habits
from tutelage.envs.study.study import StudyProber, StudyResult, study
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.service import Service
from tutelage.envs.workers.supervision import Timeouts
from tutelage.envs.workers.worker_envs import WorkerConfig
from tutelage.util.code import error_summary
from tutelage.util.spelling import option
from tutelage.worlds import WORLDS
from tutelage.worlds.world import World

MOST_PROCESSES = 64


@dataclass(frozen=True)
class EnvFactory:
    """Makes sources and services for an environment that has been probed and studied."""

    env_config: EnvConfig
    env_info: EnvInfo
    world: World | None
    placement: WorkerPlacement
    timeouts: Timeouts
    habits: Habits = NO_HABITS
    study_fault: Fault | None = None

    @classmethod
    def open(
        cls, env_config: EnvConfig, placement: WorkerPlacement, timeouts: Timeouts, alone: bool = False
    ) -> "EnvFactory":
        """Probes and studies an environment. With `alone`, no two instances of it exist at once meanwhile."""
        env_config = env_config.located()
        if factory := cls._of_world(env_config, placement, timeouts):
            return factory
        with closing(Service(StudyProber, env_config, timeouts, placement, env_config.env.name)) as service:
            env_info = probe_in(service, env_config)
            found = StudyResult()
            if env_info and not env_info.vector:
                found = study(service, env_info.specs, alone, env_config.env.name)
            elif env_info and placement.workers == 0 and service.call("gives_one_vector"):
                raise UsageError(
                    f"{env_config.env} gives the same vector at each call, so with {option('workers', 0)} evaluation "
                    "would reset it in the middle of training. Have it build a new one."
                )
        if env_info is None:
            return cast(EnvFactory, cls._of_world(env_config, placement, timeouts, is_made=True))
        placement = placement._replace(step_seconds=found.step_seconds, busy_share=found.busy_share)
        factory = cls(env_config, env_info, None, placement, timeouts, found.habits, found.fault)
        factory = factory.with_specs(env_info.specs.with_origins(found.origins))
        return factory.with_action_repeat(env_config.action_repeat)

    @classmethod
    def _of_world(
        cls, env_config: EnvConfig, placement: WorkerPlacement, timeouts: Timeouts, is_made: bool = False
    ) -> "EnvFactory | None":
        try:
            world = env_config.world(is_made)
            if world is None:
                return None
            env_info = _env_info_of(world)
        except UsageError:
            raise
        except Exception as error:
            raise ContractError(f"The world {env_config.env} does not work: {error_summary(error)}") from None
        if placement.address:
            address = option("address")
            raise UsageError(f"{env_config.env} is compiled and needs no workers, so {address} would have no effect.")
        factory = cls(env_config, env_info, world, WorkerPlacement(0), timeouts)
        return factory.with_action_repeat(env_config.action_repeat)

    def with_specs(self, specs: PlayerSpecs) -> "EnvFactory":
        """Returns the factory with another way of reading the same spaces."""
        return replace(self, env_info=self.env_info._replace(specs=specs))

    def with_extras(self, role: str, extras: Extras) -> "EnvFactory":
        """Returns the factory with a role's steps also carrying these extras."""
        return self.with_specs(self.specs.with_extras(role, extras))

    def read_as(self, stored: Mapping[str, Spaces]) -> "EnvFactory":
        """Returns the factory with the spaces of some roles read as stored policies read them."""
        return self.with_specs(self.specs.read_as(stored))

    def as_trained(self, stored: Mapping[str, Spaces]) -> "EnvFactory":
        """Returns the factory for a resumed run, whose stored steps and values also depend on its masks and `dt`."""
        specs = self.specs.read_as(stored)
        roles = [role for role in specs.spaces if role in stored and not stored[role].mask]
        unmasked = {role: replace(specs.spaces[role], mask=None) for role in roles}
        factory = self.with_specs(replace(specs, spaces=specs.spaces | unmasked))
        dt = next(iter(stored.values())).dt
        if dt and dt != self.spaces_of(next(iter(specs.players))).dt:
            return replace(factory, env_config=replace(self.env_config, dt=dt / self.env_config.action_repeat))
        return factory

    def shortcomings(self) -> list[str]:
        """Returns what a user must know about the environment, since nothing can be done about it here."""
        sentences = self.habits.shortcomings()
        if self.env_info.vector:
            sentences.append(
                "A vector environment cannot be brought back into the middle of its episodes, so a resumed run will "
                "start new ones, and differ from an unbroken run."
            )
        if not all(spaces.action.bounded for spaces in self.specs.spaces.values()):
            sentences.append(
                "An action has no bound, or a huge one, so it is explored in steps of about 1. "
                "Give it true bounds if that is wrong."
            )
        return sentences

    def with_action_repeat(self, action_repeat: int) -> "EnvFactory":
        if action_repeat > 1:
            self.specs.only(option("action_repeat"))
            if self.env_info.vector:
                raise UsageError(f"{option('action_repeat')} cannot repeat the actions of a vector environment.")
        return replace(self, env_config=replace(self.env_config, action_repeat=action_repeat))

    @property
    def specs(self) -> PlayerSpecs:
        return self.env_info.specs

    def spaces_of(self, player: str) -> Spaces:
        dt = self.dt and self.dt * self.env_config.action_repeat
        return replace(self.specs.spaces_of(player), dt=dt, kind=self.specs.kind, has_gaps=self.has_gaps)

    @property
    def has_gaps(self) -> bool:
        """Whether a stream may get no row at a step at which others do."""
        vector = self.env_info.vector
        return self.specs.kind == "turns" or bool(vector and not vector.resets_at_next_step)

    @property
    def dt(self) -> float | None:
        """The seconds of one call to `step`."""
        return self.env_config.dt or self.env_info.dt

    def preset(self, *tables: str) -> dict[str, Any]:
        """Returns the environment's preset, with its tables of these names on top. The last table wins."""
        settings = dict(self.env_info.preset)
        for table in tables:
            settings.update(self.env_info.preset.get(table, {}))
        return settings

    def source(self, policy_mapping: PolicyMapping, copies: int, name: str, cap: float | None = None) -> Source:
        """Returns the fastest source for this environment. `name` is what messages call it.

        With a `cap` on an episode's length, it is for a fixed set of episodes, and may use fewer copies.
        """
        if not (self.world and self._compiles(policy_mapping)):
            if cap is not None and (self.habits.walks or self.habits.shared):
                copies = 1
            return self.worker_source(policy_mapping, copies, name, cap)
        scripts = {player: code.name for player, code in scripts_in(policy_mapping).items()}
        steps = WorldSteps(self.world, self.specs, self.env_config.action_repeat, cap or math.inf, scripts)
        return CompiledSource(steps, policy_mapping, copies, self.timeouts, name, self._world_identity())

    def _world_identity(self) -> tuple | None:
        """Returns all that a built-in world's code depends on, or None if it may depend on more, such as a file."""
        config = self.env_config
        is_plain = all(isinstance(value, int | float) for value in config.arguments.values())
        return (config.env.name, sorted(config.arguments.items())) if config.env.name in WORLDS and is_plain else None

    def _compiles(self, policy_mapping: PolicyMapping) -> bool:
        """Whether every policy and every extra can be part of a world's compiled rollout."""
        scripts = self.env_info.scripts if self.specs.is_game else ()
        groups = policy_mapping.values()
        are_policies_compiled = all(isinstance(group.actor, Actor) or str(group.script) in scripts for group in groups)
        return are_policies_compiled and all(info_numbers(extras) == extras for extras in self.specs.extras.values())

    def worker_source(self, policy_mapping: PolicyMapping, copies: int, name: str, cap: float | None) -> WorkerSource:
        """Returns a source that uses the Gymnasium or PettingZoo API, which rendering and most scripts need."""
        placement = self.placement
        if vector := self.env_info.vector:
            copies = vector.size
            placement = placement._replace(workers=0 if placement.workers == 0 else 1)
        if self.habits.shared and placement.count(copies) < copies:
            if placement.workers == 0 or copies > MOST_PROCESSES:
                raise UsageError(self.sharing_refusal)
            placement = placement._replace(workers=copies)
        staggered = bool(self.habits.walks) and (cap is None or copies > 1)
        scripts = scripts_in(policy_mapping)
        config = WorkerConfig(
            self.env_config, self.specs, scripts, cap or math.inf, self.habits, staggered, bool(vector)
        )
        return WorkerSource(Pool(config, copies, placement, self.timeouts, name), policy_mapping, self.has_gaps)

    @property
    def sharing_refusal(self) -> str:
        return (
            f"The copies of {self.env_config.env} share an object or a variable, so each needs a process of its own, "
            f"for at most {MOST_PROCESSES} {option('envs')} and not {option('workers', 0)}. Better, make each call "
            "build a whole new environment, as `lambda: MyEnv()` does and `lambda: env` does not."
        )

    def service(self, prober: type[Prober], purpose: str) -> Service:
        return Service(prober, self.env_config, self.timeouts, self.placement, f"{self.env_config.env} {purpose}")


def _env_info_of(world: World) -> EnvInfo:
    specs = world_specs(world)
    WorldSteps(world, specs)  # tracing it once finds what it gets wrong
    scripts = tuple(world.scripts())
    return EnvInfo(specs, world.max_steps, world.fps, world.has("draw"), scripts, world.dt or None, world.preset)
