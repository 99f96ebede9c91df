"""Who plays each role of a run: an agent that learns, with its settings, or a policy that does not."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tutelage.agents import load_agent, settings_class
from tutelage.core.errors import UsageError
from tutelage.core.settings import AgentSettings, EpisodeSettings, ReplaySettings, flag, reject_unknown, validated
from tutelage.runs.config.presets import preset_for
from tutelage.runs.config.run_settings import RoleSettings, RunSettings
from tutelage.util.code import Code

if TYPE_CHECKING:
    from tutelage.collect.factory import EnvFactory

IN_STEP = ("envs", "rollout_steps")
"""All roles play in the same rollouts."""


@dataclass(frozen=True)
class LearnerConfig:
    agent: Code
    settings: AgentSettings
    run: RunSettings
    """The run's settings, with any of this role's own."""

    @classmethod
    def resolve(cls, agent: Code, player: str, factory: "EnvFactory", given: dict[str, Any]) -> "LearnerConfig":
        """Stacks the agent's defaults, those for these spaces, the world's preset and what was given."""
        agent_class = load_agent(agent)
        model, defaults = settings_class(agent_class), agent_class.defaults(factory.spaces_of(player))
        values = {**defaults, **preset_for(agent, player, factory), **model.implied(given), **given}
        settings, run = validated(model, values), validated(RunSettings, values).with_lengths()
        return cls(agent, _learning_in_time(settings, run, factory, given), run)

    def values(self) -> dict[str, Any]:
        return {
            "agent": self.agent,
            **dict(self.settings),
            **{name: getattr(self.run, name) for name in RoleSettings.model_fields},
        }

    def stored(self) -> dict[str, Any]:
        own = self.run.model_dump(mode="json", include=set(RoleSettings.model_fields))
        return {"agent": self.agent.name} | self.settings.model_dump(mode="json") | own


@dataclass(frozen=True)
class Assignment:
    """For a role, or for a player who was named apart from its role."""

    players: tuple[str, ...]
    plays: LearnerConfig | Code
    stored: dict[str, Any] | None
    """What config.toml needs besides the settings of the role or the run above it, if anything."""


def assignments(top: LearnerConfig, factory: "EnvFactory", given: dict[str, Any]) -> dict[str, Assignment]:
    specs, tables = factory.specs, top.run.roles
    for name in tables:
        specs.named(name)
    shared = given | {name: getattr(top.settings, name) for name in IN_STEP}
    shared |= {name: getattr(top.run, name) for name in ("steps", "schedule_steps")}

    def assigned(name: str, players: tuple[str, ...], above: LearnerConfig, values: dict[str, Any]) -> Assignment:
        table = tables.get(name, {})
        if values.get("policy"):
            if others := table.keys() - {"policy"}:
                raise UsageError(
                    f"{name} is played by the policy {values['policy']}, so its {min(others)} has no effect."
                )
            policy = policy_code(values["policy"])
            return Assignment(players, policy, {"policy": policy.name})
        agent = Code.given(values.get("agent", top.agent))
        if fixed := table.keys() & {*IN_STEP, *RunSettings.model_fields.keys() - RoleSettings.model_fields.keys()}:
            raise UsageError(f"{flag(min(fixed))} is the same for all roles, so {name} cannot have its own.")
        known = (RoleSettings, settings_class(load_agent(agent)))
        reject_unknown(table.keys() - {"agent", "policy"}, *known, where=f" for {name}, which {agent} plays")
        learning = LearnerConfig.resolve(
            agent, specs.named(name)[0] if specs.is_game else name, factory, shared | values
        )
        inherited = above.stored()
        own = {key: value for key, value in learning.stored().items() if inherited.get(key) != value}
        own |= {"agent": agent.name} if "agent" in table else {}
        return Assignment(players, learning, own if own or name in tables else None)

    result = {}
    for role in specs.spaces:
        named = [player for player in specs.members(role) if player in tables and player != role]
        table = tables.get(role, {})
        whole = result[role] = assigned(role, tuple(p for p in specs.members(role) if p not in named), top, table)
        for player in named:
            values = table | ({"policy": None} if "agent" in tables[player] else {}) | tables[player]
            result[player] = assigned(
                player, (player,), whole.plays if isinstance(whole.plays, LearnerConfig) else top, values
            )
    if not any(its.players and isinstance(its.plays, LearnerConfig) for its in result.values()):
        raise UsageError("Every role has a fixed policy, so nothing would learn. To see them play, use tutelage eval.")
    return result


def _learning_in_time(
    settings: AgentSettings, run: RunSettings, factory: "EnvFactory", given: Mapping[str, Any]
) -> AgentSettings:
    """Shortens the wait for the first update to suit a short run, or refuses a given one that outlasts the run."""
    if isinstance(settings, ReplaySettings) and not settings.preload:
        name = "warmup_steps"
    elif isinstance(settings, EpisodeSettings):
        name = "batch_size"
    else:
        return settings
    specs, wait = factory.specs, getattr(settings, name)
    steps_per_transition = run.action_repeat * (len(specs.players) if specs.kind == "turns" else 1)
    if name not in given:
        fitting = max(run.schedule_length // steps_per_transition // 2, 1)
        return settings.model_copy(update={name: min(wait, fitting)})
    if wait > run.steps * len(specs.players) // run.action_repeat:
        raise UsageError(
            f"The run would end after {run.steps:,} steps without having learnt, as {flag(name)} is {wait:,}. "
            "Lower that, or raise --steps."
        )
    return settings


def policy_code(policy: Any) -> Code:
    """A run, a policy file, a script's name or a function."""
    return Code.given(os.fspath(policy) if isinstance(policy, os.PathLike) else policy)


def learning_groups(roles: Mapping[str, Assignment]) -> dict[str, tuple[tuple[str, ...], LearnerConfig]]:
    """The players of each set of weights, under the name of its role or its one player."""
    groups: dict[str, tuple[tuple[str, ...], LearnerConfig]] = {}
    for name, assignment in roles.items():
        if isinstance(learning := assignment.plays, LearnerConfig) and assignment.players:
            alone = {player: ((player,), learning) for player in assignment.players}
            groups |= alone if learning.run.weights == "separate" else {name: (assignment.players, learning)}
    return groups
