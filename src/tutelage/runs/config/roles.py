"""Who plays each role of a run: an agent that learns, with its settings, or a policy that does not."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tutelage.agents import load_agent
from tutelage.core.errors import UsageError
from tutelage.core.settings import AgentSettings, EpisodeSettings, ReplaySettings, reject_unknown
from tutelage.runs.config.layers import Layer
from tutelage.runs.config.presets import preset_for
from tutelage.runs.config.run_settings import RoleSettings, RunSettings
from tutelage.runs.config.schema import LearnerConfig, Schema
from tutelage.util.code import Code
from tutelage.util.spelling import option

if TYPE_CHECKING:
    from tutelage.collect.factory import EnvFactory

IN_STEP = ("envs", "rollout_steps")
"""The settings that all roles share, since they play in the same rollouts."""


def learner_config(agent: Code, player: str, factory: "EnvFactory", given: Layer) -> LearnerConfig:
    """Returns a player's settings: what was given, over the world's preset, over the agent's defaults."""
    defaults = load_agent(agent).defaults(factory.spaces_of(player))
    preset = preset_for(agent, player, factory)
    # Relabelling finds rewards by itself, and in a game the other players supply the novelty.
    is_relabelled = any((preset | given).get(switch) for switch in ("her", "relabel"))
    explores = {"novelty": not (is_relabelled or factory.specs.is_game)}
    config = LearnerConfig.resolve(agent, given, explores, defaults, preset, _network_of(given, player))
    run = config.run.with_lengths()
    return replace(config, run=run, settings=_learning_in_time(config.settings, run, factory, given))


@dataclass(frozen=True)
class Assignment:
    """Who plays a role, or a player who was named apart from its role."""

    players: tuple[str, ...]
    plays: LearnerConfig | Code
    stored: dict[str, Any] | None
    """What config.toml needs besides the settings of the role or the run above it, if anything."""


def assignments(top: LearnerConfig, factory: "EnvFactory", given: dict[str, Any]) -> dict[str, Assignment]:
    """Returns the assignment of each role, and of each player that has a table of its own."""
    specs = factory.specs
    tables = top.run.roles
    for name in tables:
        specs.named(name)
    shared = given | {name: getattr(top.settings, name) for name in IN_STEP}
    shared |= {name: getattr(top.run, name) for name in ("steps", "schedule_steps")}

    def assigned(name: str, players: tuple[str, ...], above: LearnerConfig, values: dict[str, Any]) -> Assignment:
        table = tables.get(name, {})
        if policy := values.get("policy"):
            if others := table.keys() - {"policy"}:
                raise UsageError(f"{name} is played by the policy {policy}, so its {min(others)} has no effect.")
            policy = policy_code(policy)
            return Assignment(players, policy, {"policy": policy.name})
        agent = Code.given(values.get("agent", top.agent))
        if fixed := table.keys() & {*IN_STEP, *RunSettings.model_fields.keys() - RoleSettings.model_fields.keys()}:
            raise UsageError(f"{option(min(fixed))} is the same for all roles, so {name} cannot have its own.")
        if not (values or specs.is_game):
            return Assignment(players, top, None)
        known = Schema.of(agent, (shared | values).get("guide", top.run.guide)).models
        where = f" for {name}, which {agent} plays"
        reject_unknown(table.keys() - {"agent", "policy"}, RoleSettings, *known, where=where)
        learner = learner_config(agent, specs.named(name)[0], factory, shared | values)
        inherited = above.stored()
        own = {key: value for key, value in learner.stored().items() if inherited.get(key) != value}
        if "agent" in table:
            own["agent"] = agent.name
        return Assignment(players, learner, own if own or name in tables else None)

    result = {}
    for role in specs.spaces:
        named = [player for player in specs.members(role) if player in tables and player != role]
        unnamed = tuple(player for player in specs.members(role) if player not in named)
        table = tables.get(role, {})
        result[role] = assigned(role, unnamed, top, table)
        plays = result[role].plays
        for player in named:
            values = table | ({"policy": None} if "agent" in tables[player] else {}) | tables[player]
            result[player] = assigned(player, (player,), plays if isinstance(plays, LearnerConfig) else top, values)
    if not learning_groups(result):
        raise UsageError("Every role has a fixed policy, so nothing would learn. To see them play, use tutelage eval.")
    return result


def _network_of(given: Layer, player: str) -> Layer:
    """Returns the settings that `init_from`'s weights were made for, where a default could be another."""
    from tutelage.runs.policy import policy_file
    from tutelage.runs.train.preloading import stored_group

    if source := given.get("init_from"):
        with suppress(UsageError, TypeError):  # what is wrong with it is said when its weights are taken
            header = policy_file.contents(policy_file.locate(source))[0]
            settings = header["groups"][stored_group(header, player)[0]]["settings"]
            return {name: settings[name] for name in ("layer_norm", "convolve_grids", "ordered") if name in settings}
    return {}


def _learning_in_time(settings: AgentSettings, run: RunSettings, factory: "EnvFactory", given: Layer) -> AgentSettings:
    """Shortens the wait for the first update to suit a short run, or refuses a given one that outlasts the run."""
    if isinstance(settings, ReplaySettings) and not settings.preload:
        name = "warmup_steps"
    elif isinstance(settings, EpisodeSettings):
        name = "batch_size"
    else:
        return settings
    specs = factory.specs
    wait = getattr(settings, name)
    steps_per_transition = run.action_repeat * (len(specs.players) if specs.kind == "turns" else 1)
    if name not in given:
        fitting = max(run.schedule_length // steps_per_transition // 2, 1)
        return settings.model_copy(update={name: min(wait, fitting)})
    if wait > run.steps * len(specs.players) // run.action_repeat:
        raise UsageError(
            f"The run would end after {run.steps:,} steps without having learnt, as {option(name)} is {wait:,}. "
            f"Lower that, or raise {option('steps')}."
        )
    return settings


def policy_code(policy: Any) -> Code:
    """Returns the code for a run, a policy file, a script's name or a function."""
    return Code.given(os.fspath(policy) if isinstance(policy, os.PathLike) else policy)


def learning_groups(roles: Mapping[str, Assignment]) -> dict[str, tuple[tuple[str, ...], LearnerConfig]]:
    """Returns the players and the config of each set of weights, under the name of its role or its one player."""
    groups: dict[str, tuple[tuple[str, ...], LearnerConfig]] = {}
    for name, assignment in roles.items():
        if isinstance(learner := assignment.plays, LearnerConfig) and assignment.players:
            alone = {player: ((player,), learner) for player in assignment.players}
            groups |= alone if learner.run.weights == "separate" else {name: (assignment.players, learner)}
    return groups
