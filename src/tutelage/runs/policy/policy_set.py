"""The policies of some players, as they are at one step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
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
from tutelage.util.spelling import option


class LoadedPolicy(NamedTuple):
    """An agent's policy, with the players that it plays for."""

    code: Code
    agent: Agent
    policy: Policy
    progress: float
    role: str
    players: tuple[str, ...]

    @property
    def samples_choices(self) -> bool:
        """Whether its actions are all discrete, and sampling draws them from the distribution that it predicts."""
        return self.agent.settings.IS_STOCHASTIC and not self.agent.spaces.action.continuous

    def actor(self, greedy: bool) -> Actor:
        return Actor(self.agent, self.policy, greedy)

    def weights(self) -> Weights:
        return Weights(jax.tree.leaves(self.policy), np.float32(self.progress))

    def reassigned(self, role: str, players: tuple[str, ...], spaces: Spaces) -> "LoadedPolicy":
        """Returns the policy for other players, whose observations may be stored relative to other origins."""
        own = self.agent.spaces.observation
        origins = {part.name: part.to_raw(np.zeros(part.shape)) for part in spaces.observation.leaves}
        if all(np.array_equal(origins[part.name], part.to_raw(np.zeros(part.shape))) for part in own.leaves):
            return self._replace(role=role, players=players)
        moved = replace(self.agent.spaces, observation=own.with_origins(origins))
        agent = type(self.agent)(self.agent.settings, moved, Guidance())
        policy = map_normalizers(lambda normalizer: normalizer.measured_in(moved.observation), self.policy)
        return LoadedPolicy(self.code, agent, policy, self.progress, role, players)


@dataclass(frozen=True)
class PolicySet:
    """The trained policies and the scripts of an environment's players."""

    groups: Mapping[str, LoadedPolicy] = field(default_factory=dict)
    scripts: Mapping[str, Code] = field(default_factory=dict)
    """The script of each player that has one."""
    step: int = 0
    action_repeat: int = 1
    reward_digest: str = ""
    """The digest of a classifier which gave the rewards that they learnt from."""
    env_extras: tuple[str, ...] = ()
    """The names of the extras that training asked of the environment."""
    samples: bool = False
    """Whether actions are sampled by default, because the greedy policy was found to get stuck."""

    @property
    def codes(self) -> list[Code]:
        """The user's code that these policies need in order to act."""
        values = [[trained.code, *dict(trained.agent.settings).values()] for trained in self.groups.values()]
        return trust.codes_in(chain(*values, self.scripts.values()))

    def policy_mapping(self, greedy: bool) -> PolicyMapping:
        """Returns the groups of players, sorted, since their order decides their random keys."""
        groups = {name: PlayerGroup(each.players, each.actor(greedy)) for name, each in sorted(self.groups.items())}
        return groups | {player: PlayerGroup((player,), script=script) for player, script in self.scripts.items()}

    def weights(self) -> dict[str, Weights]:
        return {name: trained.weights() for name, trained in self.groups.items()}

    def joined(self, other: "PolicySet") -> "PolicySet":
        return replace(self, groups={**self.groups, **other.groups}, scripts={**self.scripts, **other.scripts})

    def of(self, name: str | None) -> LoadedPolicy:
        """Returns the policy of a player or a role. None will do where there is only one."""
        found = [each for group, each in self.groups.items() if name in (None, group, each.role, *each.players)]
        if len(found) == 1:
            return found[0]
        known = [player for trained in self.groups.values() for player in trained.players]
        advice = f"Choose one with {option('player')}, from {', '.join(known)}."
        if found:
            raise UsageError(f"These players have policies of their own. {advice}")
        raise UsageError(f"There is no trained policy for {name}.{suggestion(name or '', known)} {advice}")

    def assigned_to(self, players: Iterable[str], specs: PlayerSpecs, source: object) -> "PolicySet":
        """Gives each player its own policy; failing that its role's only one, or the only one that fits its spaces."""
        scripts = {player: self.scripts[player] for player in players if player in self.scripts}
        assigned: dict[tuple[str, str], list[str]] = {}
        for player in (player for player in players if player not in scripts):
            role, spaces = specs.players[player], specs.spaces_of(player)
            candidates = (
                [name for name, trained in self.groups.items() if player in trained.players]
                or [name for name, trained in self.groups.items() if trained.role == role]
                or [name for name, trained in self.groups.items() if not trained.agent.spaces.mismatch(spaces)]
                or list(self.groups)
            )
            if len(candidates) > 1:
                example = option("roles", {player: "POLICY"})
                raise UsageError(f"{source} has no one policy for {player}. Give it one with {example}.")
            if difference := self.groups[candidates[0]].agent.spaces.mismatch(spaces):
                as_player = f" as {player}" if specs.is_game else ""
                raise UsageError(f"{source} does not fit the environment{as_player}: {difference}.")
            assigned.setdefault((candidates[0], role), []).append(player)
        groups = {}
        for (name, role), members in assigned.items():
            group = role if tuple(members) == specs.members(role) else members[0]
            groups[group] = self.groups[name].reassigned(role, tuple(members), specs.spaces[role])
        return replace(self, groups=groups, scripts=scripts)
