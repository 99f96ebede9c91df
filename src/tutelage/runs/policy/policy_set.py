"""The policies of some players, as they are at one step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np

from tutelage.collect.source import PlayerGroup, PolicyMapping
from tutelage.core.acting import Actor, Weights
from tutelage.core.agent import Agent, Policy
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.guidance import Guidance
from tutelage.core.roles import PlayerSpecs, Spaces
from tutelage.nets.normalizer import map_normalizers
from tutelage.runs.config import trust
from tutelage.util.code import Code


class LoadedPolicy(NamedTuple):
    code: Code
    agent: Agent
    policy: Policy
    progress: float
    role: str
    players: tuple[str, ...]

    def actor(self, greedy: bool) -> Actor:
        return Actor(self.agent, self.policy, greedy)

    def weights(self) -> Weights:
        return Weights(jax.tree.leaves(self.policy), np.float32(self.progress))

    def recast(self, role: str, players: tuple[str, ...], spaces: Spaces) -> "LoadedPolicy":
        """The policy for other players, whose observations may be stored relative to other origins."""
        own = self.agent.spaces.observation
        origins, before = (
            {x.name: x.to_raw(np.zeros(x.shape)) for x in space.leaves} for space in (spaces.observation, own)
        )
        if all(np.array_equal(origins[name], origin) for name, origin in before.items()):
            return self._replace(role=role, players=players)
        moved = replace(self.agent.spaces, observation=own.with_origins(origins))
        agent = type(self.agent)(self.agent.settings, moved, Guidance())
        policy = map_normalizers(lambda normalizer: normalizer.measured_in(moved.observation), self.policy)
        return LoadedPolicy(self.code, agent, policy, self.progress, role, players)


@dataclass(frozen=True)
class PolicySet:
    groups: Mapping[str, LoadedPolicy] = field(default_factory=dict)
    scripts: Mapping[str, Code] = field(default_factory=dict)
    """By player."""
    step: int = 0
    action_repeat: int = 1
    reward_digest: str = ""
    """That of a classifier which gave the rewards that they learnt from."""
    env_extras: tuple[str, ...] = ()
    """The names of the extras that training asked of the environment."""

    @property
    def codes(self) -> list[Code]:
        """The user's code that these policies need in order to act."""
        values = [value for its in self.groups.values() for value in (its.code, *dict(its.agent.settings).values())]
        return trust.codes_in([*values, *self.scripts.values()])

    def policy_mapping(self, greedy: bool) -> PolicyMapping:
        """In an order that does not depend on where each policy came from, since it decides their random keys."""
        policy_mapping = {
            name: PlayerGroup(trained.players, trained.actor(greedy)) for name, trained in sorted(self.groups.items())
        }
        return policy_mapping | {
            player: PlayerGroup((player,), script=script) for player, script in self.scripts.items()
        }

    def weights(self) -> dict[str, Weights]:
        return {name: trained.weights() for name, trained in self.groups.items()}

    def joined(self, other: "PolicySet") -> "PolicySet":
        return replace(self, groups={**self.groups, **other.groups}, scripts={**self.scripts, **other.scripts})

    def of(self, name: str | None) -> LoadedPolicy:
        """The policy of a player or a role. None will do where there is only one."""
        found = [its for group, its in self.groups.items() if name in (None, group, its.role, *its.players)]
        if len(found) != 1:
            known = [player for its in self.groups.values() for player in its.players]
            problem = (
                "These players have policies of their own."
                if found
                else f"There is no trained policy for {name}.{suggestion(name or '', known)}"
            )
            raise UsageError(f"{problem} Choose one with --player or player=, from {', '.join(known)}.")
        return found[0]

    def seated(self, players: Iterable[str], specs: PlayerSpecs, source: object) -> "PolicySet":
        """Gives each player its own policy; failing that its role's only one, or the only one that fits its spaces."""
        scripts = {player: self.scripts[player] for player in players if player in self.scripts}
        seats: dict[tuple[str, str], list[str]] = {}
        for player in (player for player in players if player not in scripts):
            role, spaces = specs.players[player], specs.spaces_of(player)
            candidates = (
                [name for name, its in self.groups.items() if player in its.players]
                or [name for name, its in self.groups.items() if its.role == role]
                or [name for name, its in self.groups.items() if not its.agent.spaces.mismatch(spaces)]
                or list(self.groups)
            )
            if len(candidates) > 1:
                raise UsageError(f"{source} has no one policy for {player}. Give it one with --role {player}=POLICY.")
            if difference := self.groups[candidates[0]].agent.spaces.mismatch(spaces):
                raise UsageError(
                    f"{source} does not fit the environment{f' as {player}' * specs.is_game}: {difference}."
                )
            seats.setdefault((candidates[0], role), []).append(player)
        groups = {
            role if tuple(those) == specs.members(role) else those[0]: self.groups[name].recast(
                role, tuple(those), specs.spaces[role]
            )
            for (name, role), those in seats.items()
        }
        return replace(self, groups=groups, scripts=scripts)
