"""An environment that is known to work, from which collectors are made."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tutelage.collect.compiled_source import CompiledCollector
from tutelage.collect.pool import Pool
from tutelage.collect.source import Cast, Collector, scripts_in
from tutelage.collect.worker_source import HostedCollector
from tutelage.collect.world_steps import WorldSteps, world_lineup
from tutelage.core.acting import Actor
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.roles import Lineup, Spaces
from tutelage.envs.config import Recipe
from tutelage.envs.probe import Prober, Traits, probed
from tutelage.envs.runners.runner import NO_HABITS
from tutelage.envs.study.habits import Habits
from tutelage.envs.study.study import Student, study
from tutelage.envs.workers.placement import Site
from tutelage.envs.workers.service import Service
from tutelage.envs.workers.supervision import Patience
from tutelage.envs.workers.worker_envs import Job
from tutelage.util.code import summary
from tutelage.worlds.world import World

MOST_PROCESSES = 64


@dataclass(frozen=True)
class Environment:
    recipe: Recipe
    traits: Traits
    world: World | None
    site: Site
    patience: Patience
    habits: Habits = NO_HABITS

    @classmethod
    def open(cls, recipe: Recipe, site: Site, patience: Patience, alone: bool = False) -> "Environment":
        """Probes and studies it. With `alone`, no two instances of it exist at once meanwhile."""
        recipe = recipe.located()
        try:
            world = recipe.world()
            traits = world and _traits_of(world)
        except UsageError:
            raise
        except Exception as error:
            raise ContractError(f"The world {recipe.env} does not work: {summary(error)}") from None
        if world and site.address:
            raise UsageError(f"{recipe.env} is compiled and needs no workers, so --address would have no effect.")
        if traits:
            return cls(recipe, traits, world, Site(0), patience).repeating(recipe.action_repeat)
        with closing(Service(Student, recipe, patience, site, recipe.env.name)) as service:
            traits = probed(service, recipe)
            habits, origins, _ = study(service, traits.lineup, alone, recipe.env.name)
        environment = cls(recipe, traits, None, site, patience, habits)
        return environment.with_lineup(traits.lineup.with_origins(origins)).repeating(recipe.action_repeat)

    def with_lineup(self, lineup: Lineup) -> "Environment":
        """For another way of reading the same spaces."""
        return replace(self, traits=self.traits._replace(lineup=lineup))

    def read_as(self, stored: Mapping[str, Spaces]) -> "Environment":
        """With the spaces of some roles read as stored policies read them."""
        return self.with_lineup(self.lineup.read_as(stored))

    def as_trained(self, stored: Mapping[str, Spaces]) -> "Environment":
        """For a run that resumes. Its stored steps and values also depend on its masks and its time step."""
        lineup = self.lineup.read_as(stored)
        roles = [role for role in lineup.spaces if role in stored and not stored[role].mask]
        unmasked = {role: replace(lineup.spaces[role], mask=None) for role in roles}
        environment = self.with_lineup(replace(lineup, spaces=lineup.spaces | unmasked))
        dt = next(iter(stored.values())).dt
        if dt and dt != self.spaces_of(next(iter(lineup.players))).dt:
            return replace(environment, recipe=replace(self.recipe, dt=dt / self.recipe.action_repeat))
        return environment

    def shortcomings(self) -> list[str]:
        """What a user must know about it, since nothing can be done about it here."""
        said = self.habits.shortcomings()
        if not all(spaces.action.bounded for spaces in self.lineup.spaces.values()):
            said.append(
                "An action has no bound, or a huge one, so it is explored in steps of about 1. "
                "Give it true bounds if that is wrong."
            )
        return said

    def evaluation_copies(self, wanted: int) -> int:
        """How many copies may share a fixed set of episodes."""
        return 1 if self.habits.walks or self.habits.shared else wanted

    def repeating(self, action_repeat: int) -> "Environment":
        if action_repeat > 1:
            self.lineup.only("--action-repeat")
        return replace(self, recipe=replace(self.recipe, action_repeat=action_repeat))

    @property
    def lineup(self) -> Lineup:
        return self.traits.lineup

    def spaces_of(self, player: str) -> Spaces:
        dt = self.dt and self.dt * self.recipe.action_repeat
        return replace(self.lineup.spaces_of(player), dt=dt, kind=self.lineup.kind)

    @property
    def dt(self) -> float | None:
        """The seconds of one call to `step`."""
        return self.recipe.dt or self.traits.dt

    def preset(self, *tables: str) -> dict[str, Any]:
        """With its tables of these names on top, the later winning."""
        settings = self.traits.preset
        return {**settings, **{name: x for table in tables for name, x in settings.get(table, {}).items()}}

    def collector(self, cast: Cast, copies: int, name: str, cap: float | None = None) -> Collector:
        """The quickest way to play this environment. `name` is what messages call it.

        With a `cap` on their length, it is for a fixed set of episodes, and may use fewer copies.
        """
        own = self.traits.scripts if self.lineup.is_game else ()
        if not (self.world and all(isinstance(its.actor, Actor) or str(its.script) in own for its in cast.values())):
            return self.hosted(cast, copies if cap is None else self.evaluation_copies(copies), name, cap)
        scripts = {player: code.name for player, code in scripts_in(cast).items()}
        steps = WorldSteps(self.world, self.lineup, self.recipe.action_repeat, cap or math.inf, scripts)
        return CompiledCollector(steps, cast, copies, self.patience, name)

    def hosted(self, cast: Cast, copies: int, name: str, cap: float | None) -> HostedCollector:
        """Through the Gymnasium or PettingZoo API, which rendering and most scripts need."""
        site = self.site
        if self.habits.shared and site.count(copies) < copies:
            if site.workers == 0 or copies > MOST_PROCESSES:
                raise UsageError(self.sharing_refusal)
            site = site._replace(workers=copies)
        staggered = bool(self.habits.walks) and (cap is None or copies > 1)
        job = Job(self.recipe, self.lineup, scripts_in(cast), cap or math.inf, self.habits, staggered)
        return HostedCollector(Pool(job, copies, site, self.patience, name), cast)

    @property
    def sharing_refusal(self) -> str:
        return (
            f"The copies of {self.recipe.env} share an object or a variable, so each needs a process of its own, for "
            f"at most {MOST_PROCESSES} --envs and not --workers 0. Better, make each call build a whole new "
            "environment, as `lambda: MyEnv()` does and `lambda: env` does not."
        )

    def service(self, prober: type[Prober], purpose: str) -> Service:
        return Service(prober, self.recipe, self.patience, self.site, f"{self.recipe.env} {purpose}")


def _traits_of(world: World) -> Traits:
    lineup = world_lineup(world)
    WorldSteps(world, lineup)  # tracing it once finds what it gets wrong
    scripts = tuple(world.scripts())
    return Traits(lineup, world.max_steps, world.fps, world.has("draw"), scripts, world.dt or None, world.preset)
