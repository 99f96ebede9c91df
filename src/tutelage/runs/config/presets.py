"""A world's preset: the settings that suit it, with tables for agents and roles."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tutelage.agents import AGENTS, load_agent, settings_class
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.settings import Settings
from tutelage.envs.settings import EnvSettings
from tutelage.runs.config.run_settings import RUN_FIELDS
from tutelage.util.code import Code
from tutelage.worlds.world import WITHOUT_MEMORY

if TYPE_CHECKING:
    from tutelage.collect.factory import EnvFactory

SEARCH = "cem"


def preset_for(agent: Code, player: str, factory: "EnvFactory") -> dict[str, Any]:
    """Returns the preset with its tables for this kind of agent, this agent and this player's role on top."""
    agent_class = load_agent(agent)
    model = settings_class(agent_class)
    family = getattr(agent_class, "family", agent.name)
    kinds = [WITHOUT_MEMORY] if model.model_fields["memory"].default == "none" else []
    tables = {*AGENTS, SEARCH, WITHOUT_MEMORY, family, *factory.specs.spaces}
    _require_known(factory.env_info.preset, model, tables, str(factory.env_config.env))
    return factory.preset(*kinds, family, factory.specs.players[player])


def environment_settings(preset: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the preset's settings that change how the environment is built, and that were not given."""
    names = EnvSettings.model_fields.keys() - {"action_repeat"}
    chosen = {name: value for name, value in preset.items() if name in names and name not in given}
    if "pixels" in chosen and "network" in preset and "network" not in given:  # it was meant for the images
        chosen["network"] = preset["network"]
    return chosen


def _require_known(preset: Mapping[str, Any], model: type[Settings], tables: set[str], world: str) -> None:
    """Refuses a key that is no agent's setting, and a misspelt table. A table may be for an agent of the user's."""
    known = {*RUN_FIELDS, *model.model_fields}
    keys: list[str] = []
    for name, value in preset.items():
        if name in known or not isinstance(value, Mapping):
            keys.append(name)
        elif name in tables:
            keys += value
        elif hint := suggestion(name, tables):
            raise UsageError(f"The preset of {world} has a table {name}, which names no agent or role.{hint}")
    if unknown := set(keys) - known:
        for agent in AGENTS:  # a preset serves them all
            known.update(settings_class(load_agent(Code(agent))).model_fields)
        for name in sorted(unknown - known):
            raise UsageError(f"The preset of {world} has {name}, which is not a setting.{suggestion(name, known)}")
