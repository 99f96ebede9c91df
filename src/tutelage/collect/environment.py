"""An environment that is known to work, from which collectors are made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tutelage.collect.collector import Collector
from tutelage.collect.compiled import CompiledCollector
from tutelage.collect.host import Job
from tutelage.collect.hosted import HostedCollector
from tutelage.collect.pool import Pool, automatic_workers
from tutelage.collect.probe import Prober, Traits, probe
from tutelage.collect.recipe import Recipe
from tutelage.collect.service import Service
from tutelage.collect.supervision import Patience
from tutelage.collect.world_steps import WorldSteps, world_spaces
from tutelage.core.acting import Actor, Chooser
from tutelage.core.code import Code, summary
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.roles import SOLO, Spaces
from tutelage.worlds.world import World


@dataclass(frozen=True)
class Environment:
    recipe: Recipe
    traits: Traits
    world: World | None
    workers: int | None
    """None for one to a core, and 0 for none but this process."""
    patience: Patience

    @classmethod
    def open(cls, recipe: Recipe, workers: int | None, patience: Patience) -> "Environment":
        recipe = recipe.located()
        try:
            world = recipe.world()
            traits = world and _traits_of(world)
        except UsageError:
            raise
        except Exception as error:
            raise ContractError(f"The world {recipe.env} does not work: {summary(error)}") from None
        if not traits:
            return cls(recipe, probe(recipe, patience, local=workers == 0), None, workers, patience)
        return cls(recipe, traits, world, 0, patience)

    @property
    def roles(self) -> dict[str, Spaces]:
        return {SOLO: replace(self.traits.spaces, dt=self.dt and self.dt * self.recipe.action_repeat)}

    @property
    def dt(self) -> float | None:
        """The seconds of one call to `step`."""
        return self.recipe.dt or self.traits.dt

    def preset(self, agent: str) -> dict[str, Any]:
        settings = self.world.preset if self.world else {}
        return {**settings, **settings.get(agent, {})}

    def collector(
        self, actors: Mapping[str, Chooser], copies: int, name: str, cap: float = math.inf, script: Code | None = None
    ) -> Collector:
        """The quickest way to play this environment. `name` is what messages call it."""
        compiled = {role: actor for role, actor in actors.items() if isinstance(actor, Actor)}
        if self.world is None or len(compiled) < len(self.roles):
            return self.hosted(actors, copies, name, cap, script)
        steps = WorldSteps(self.world, self.traits.spaces, self.recipe.action_repeat, cap)
        return CompiledCollector(steps, compiled, copies, self.patience, name)

    def hosted(
        self, actors: Mapping[str, Chooser], copies: int, name: str, cap: float, script: Code | None = None
    ) -> HostedCollector:
        """Through the Gymnasium API, which scripts and rendering need."""
        workers = automatic_workers(copies) if self.workers is None else self.workers
        job = Job(self.recipe, self.traits.spaces, script, cap)
        return HostedCollector(Pool(job, copies, workers, self.patience, name), actors)

    def service(self, prober: type[Prober], purpose: str) -> Service:
        return Service(prober, self.recipe, self.patience, self.workers == 0, f"{self.recipe.env} {purpose}")


def _traits_of(world: World) -> Traits:
    spaces = world_spaces(world)
    WorldSteps(world, spaces)  # tracing it once finds what it gets wrong
    return Traits(spaces, world.max_steps, world.fps, world.has("draw"), world.has("scripted"), world.dt or None)
