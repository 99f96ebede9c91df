"""An environment that is known to work, from which collectors are made."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tutelage.collect.collector import Cast, Collector, scripts_in
from tutelage.collect.compiled import CompiledCollector
from tutelage.collect.host import Job
from tutelage.collect.hosted import HostedCollector
from tutelage.collect.pool import Pool
from tutelage.collect.probe import Prober, Traits, probe
from tutelage.collect.recipe import Recipe
from tutelage.collect.service import Service
from tutelage.collect.site import Site
from tutelage.collect.supervision import Patience
from tutelage.collect.world_steps import WorldSteps, world_lineup
from tutelage.core.acting import Actor
from tutelage.core.code import summary
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.roles import Lineup, Spaces
from tutelage.worlds.world import World


@dataclass(frozen=True)
class Environment:
    recipe: Recipe
    traits: Traits
    world: World | None
    site: Site
    patience: Patience

    @classmethod
    def open(cls, recipe: Recipe, site: Site, patience: Patience) -> "Environment":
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
        traits = traits or probe(recipe, patience, site)
        return cls(recipe, traits, world, Site(0) if world else site, patience).repeating(recipe.action_repeat)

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

    def collector(self, cast: Cast, copies: int, name: str, cap: float = math.inf) -> Collector:
        """The quickest way to play this environment. `name` is what messages call it."""
        own = self.traits.scripts if self.lineup.is_game else ()
        if not (self.world and all(isinstance(its.actor, Actor) or str(its.script) in own for its in cast.values())):
            return self.hosted(cast, copies, name, cap)
        scripts = {player: code.name for player, code in scripts_in(cast).items()}
        steps = WorldSteps(self.world, self.lineup, self.recipe.action_repeat, cap, scripts)
        return CompiledCollector(steps, cast, copies, self.patience, name)

    def hosted(self, cast: Cast, copies: int, name: str, cap: float) -> HostedCollector:
        """Through the Gymnasium or PettingZoo API, which rendering and most scripts need."""
        job = Job(self.recipe, self.lineup, scripts_in(cast), cap)
        return HostedCollector(Pool(job, copies, self.site, self.patience, name), cast)

    def service(self, prober: type[Prober], purpose: str) -> Service:
        return Service(prober, self.recipe, self.patience, self.site, f"{self.recipe.env} {purpose}")


def _traits_of(world: World) -> Traits:
    lineup = world_lineup(world)
    WorldSteps(world, lineup)  # tracing it once finds what it gets wrong
    scripts = tuple(world.scripts())
    return Traits(lineup, world.max_steps, world.fps, world.has("draw"), scripts, world.dt or None, world.preset)
