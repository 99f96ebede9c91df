"""A run's whole configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomli_w

from tutelage.agents import load_agent, settings_class
from tutelage.core.code import Code
from tutelage.core.files import FORMAT
from tutelage.core.settings import AgentSettings, Settings, flag
from tutelage.core.text import NO_ENCODER, require_at_hand
from tutelage.runs import trust
from tutelage.runs.arguments import storable
from tutelage.runs.assignments import Assignment, Learning
from tutelage.runs.run_settings import CHANGEABLE, RunSettings
from tutelage.runs.settings import role_tables

ARGUMENT_TABLES = ("env_args", "eval_env_args")


@dataclass(frozen=True)
class Config:
    agent: Code
    env: Code
    run: RunSettings
    learning: AgentSettings
    roles: Mapping[str, Assignment]

    @property
    def codes(self) -> list[Code]:
        values = [self.agent, self.env, *dict(self.learning).values(), *dict(self.run).values()]
        for assignment in self.roles.values():
            values += (
                assignment.plays.values().values() if isinstance(assignment.plays, Learning) else [assignment.plays]
            )
        return trust.codes_in(values)

    @property
    def title(self) -> str:
        return f"{self.agent.short_name} on {self.env.short_name}"

    def stored(self) -> dict[str, Any]:
        """As in config.toml."""
        project = trust.project_of(self.codes)
        names = {"format": FORMAT, "agent": self.agent.name, "env": self.env.name, "project": project}
        run = self.run.model_dump(mode="json", exclude={*ARGUMENT_TABLES, "roles", "address"})
        tables = {name: storable(getattr(self.run, name)) for name in ARGUMENT_TABLES}
        roles = {name: assignment.stored for name, assignment in self.roles.items()}
        tables["roles"] = {name: table for name, table in roles.items() if table is not None}
        return names | self.learning.model_dump(mode="json") | run | tables

    def as_toml(self) -> bytes:
        return tomli_w.dumps(self.stored()).encode()

    def differences(self, stored: dict[str, Any]) -> list[str]:
        """What makes this another run than the stored one."""
        ours, stored = map(fixed_part, (self.stored(), stored))
        return [
            f"{name if name in ('agent', 'env') else flag(name)} is {stored[name]!r} there and {ours[name]!r} here"
            for name in ours
            if name in stored and _differ(stored[name], ours[name])
        ]


def recalled(stored: dict[str, Any], trusted: bool, *models: type[Settings]) -> dict[str, Any]:
    """A stored config's values, with each name turned into code that loads only if it is trusted."""
    values = {name: value for name, value in stored.items() if name not in ("format", "project", "address")}
    project = str(stored.get("project", ""))
    require_at_hand(str(stored.get("text_encoder", NO_ENCODER)), trusted)

    def with_code(table: dict[str, Any], *models: type[Settings]) -> dict[str, Any]:
        names = {"agent", "env", "policy", *(name for model in models for name in model.code_fields())}
        return trust.recall_all(project, table, trusted, names)

    tables = role_tables(values.pop("roles", {}))
    if isinstance(tables, dict) and any(issubclass(model, AgentSettings) for model in models):
        agents = [
            settings_class(load_agent(with_code(table)["agent"])) for table in tables.values() if "agent" in table
        ]
        values["roles"] = {name: with_code(table, *models, *agents) for name, table in tables.items()}
    return with_code(values, *models)


def fixed_part(stored: dict[str, Any]) -> dict[str, Any]:
    fixed = {name: value for name, value in stored.items() if name not in {*CHANGEABLE, "format", "project"}}
    return (
        fixed | {"roles": {name: fixed_part(table) for name, table in fixed["roles"].items()}}
        if "roles" in fixed
        else fixed
    )


def _differ(first: Any, second: Any) -> bool:
    """NaN differs from itself, but its TOML does not."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() != second.keys() or any(_differ(first[key], second[key]) for key in first)
    return first != second and tomli_w.dumps({"value": first}) != tomli_w.dumps({"value": second})
