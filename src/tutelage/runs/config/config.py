"""A run's whole configuration."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from tutelage.core.settings import Settings
from tutelage.runs.config import data_files, trust
from tutelage.runs.config.arguments import identifying, restored, stands_for, storable
from tutelage.runs.config.command_settings import role_tables
from tutelage.runs.config.data_files import DataFile
from tutelage.runs.config.harmless import ArgumentScreen
from tutelage.runs.config.layers import ARGUMENT_TABLES, Layer
from tutelage.runs.config.roles import Assignment
from tutelage.runs.config.run_settings import CHANGEABLE, RUN_MODELS, RunSettings
from tutelage.runs.config.schema import LearnerConfig, Schema
from tutelage.runs.store import config_migrations
from tutelage.util.code import Code
from tutelage.util.files import FORMAT
from tutelage.util.spelling import option
from tutelage.util.text_encoder import NO_ENCODER, require_downloaded

_NOT_SETTINGS = ("format", "project", "given")


@dataclass(frozen=True)
class RunConfig:
    """The environment, the learners and the fixed policies of a run, with every setting resolved."""

    env: Code
    main: LearnerConfig
    """The agent and the settings that hold wherever a role has none of its own."""
    roles: Mapping[str, Assignment]
    files: Sequence[DataFile]
    """The files that the environment is given."""
    given: Sequence[str] | None
    """The names of the settings that the user gave, if that is known."""

    @property
    def agent(self) -> Code:
        return self.main.agent

    @property
    def run(self) -> RunSettings:
        return self.main.run

    @property
    def copies(self) -> int:
        """The number of copies of the environment in training."""
        return self.main.settings.envs

    @property
    def codes(self) -> list[Code]:
        values = [self.env, *self.main.values()]
        for assignment in self.roles.values():
            values += assignment.plays.values() if isinstance(assignment.plays, LearnerConfig) else [assignment.plays]
        return trust.codes_in(values)

    @property
    def live_codes(self) -> list[Code]:
        """The codes, also under the names that an older policy file has for them."""
        return [*(replace(code, name=code.first_format_name) for code in self.codes), *self.codes]

    @property
    def trusted(self) -> list[Code]:
        """The entries of the trust list for this run."""
        return [*self.codes, *(file.code for file in self.files if not Path(file.name).is_absolute())]

    @property
    def title(self) -> str:
        return f"{self.agent.short_name} on {self.env.short_name}"

    def stored(self) -> dict[str, Any]:
        """Returns the content of config.toml."""
        project = trust.project_of(self.trusted)
        names = {"format": FORMAT, "agent": self.agent.name, "env": self.env.name, "project": project}
        if self.given is not None:
            names["given"] = sorted(self.given)
        run = self.run.model_dump(mode="json", exclude={*ARGUMENT_TABLES, "roles", "address"})
        screen = ArgumentScreen(*filter(None, [self.env, self.run.eval_env]))
        tables = {name: storable(self._as_given(name), "", screen, self.files) for name in ARGUMENT_TABLES}
        roles = {name: assignment.stored for name, assignment in self.roles.items()}
        tables["roles"] = {name: table for name, table in roles.items() if table is not None}
        return names | self.main.stored() | run | tables

    def as_toml(self) -> bytes:
        return tomli_w.dumps(self.stored()).encode()

    def differences(self, stored: dict[str, Any]) -> list[str]:
        """Returns a phrase for each thing that makes this another run than the stored one."""
        ours, theirs = map(fixed_part, (self.stored(), stored))
        for side in (ours, theirs):
            if "roles" in side:
                side["roles"] = config_migrations.roles_as_stored(side["roles"], stored["format"])
        codes = {code.name: code for code in self.codes}
        differences = []
        for name in (name for name in ours if name in theirs):
            label = name if name in ("agent", "env") else option(name)
            if name in ARGUMENT_TABLES:
                differences += self._argument_differences(name, ours[name], theirs[name], stored.get("project", ""))
            elif _is_redefined(theirs[name], ours[name], codes):
                differences.append(f"{label} has another definition of {codes[ours[name]].short_name} there")
            elif _differ(theirs[name], ours[name], codes):
                differences.append(f"{label} is {theirs[name]!r} there and {ours[name]!r} here")
        return differences

    def _as_given(self, table: str) -> dict[str, Any]:
        """Returns a table of arguments with each file named as the user wrote it."""
        return data_files.renamed(getattr(self.run, table), {str(file.path): file.name for file in self.files})

    def _argument_differences(self, table: str, ours: Layer, theirs: Layer, project: str) -> list[str]:
        """Compares the arguments' values, and not their stand-ins. A file may go by two names."""
        stored_files = data_files.recalled_in(data_files.leaves(theirs), project, Path.cwd())
        aliases = {}
        for stored, file in itertools.product(stored_files, self.files):
            if stored.path.resolve() == file.path.resolve():
                aliases[file.name] = aliases[str(file.path)] = stored.name
        values = getattr(self.run, table)
        spellings = [values, self._as_given(table), data_files.renamed(values, aliases)]
        return [
            f"{option(table)} {key} is {_shown(theirs, key)} there and {_shown(ours, key)} here"
            for key in theirs | ours
            if not (key in ours and key in theirs and any(stands_for(theirs[key], x[key], key) for x in spellings))
        ]


def recalled(stored: dict[str, Any], trusted: bool, agent: Code | None = None) -> dict[str, Any]:
    """Returns a stored config's values, with each name turned into code that loads only if it is trusted.

    Given the run's `agent`, this covers the settings of agents, guides and roles too, and so imports their classes.
    """
    values = {name: value for name, value in stored.items() if name not in (*_NOT_SETTINGS, "address")}
    project = str(stored.get("project", ""))
    require_downloaded(str(stored.get("text_encoder", NO_ENCODER)), trusted)

    def with_code(table: dict[str, Any], models: Iterable[type[Settings]]) -> dict[str, Any]:
        names = {"agent", "env", "policy", *(name for model in models for name in model.code_fields())}
        return trust.recall_all(project, table, trusted, names)

    tables = role_tables(values.pop("roles", {}))
    if agent is None or not isinstance(tables, dict):
        return with_code(values, RUN_MODELS)
    models = [*RUN_MODELS, *Schema.of(agent, with_code(values, RUN_MODELS).get("guide")).models]
    for table in tables.values():
        named = with_code(table, RUN_MODELS)
        models += Schema.of(named.get("agent", agent), named.get("guide")).models
    return with_code(values, models) | {"roles": {name: with_code(table, models) for name, table in tables.items()}}


def recalled_arguments(table: dict[str, Any], project: str, beside: Path) -> tuple[dict[str, Any], list[DataFile]]:
    """Returns a stored table of arguments as the environment takes it from this directory, and the files that it names.

    `beside` is the folder of the file that held the table.
    """
    arguments = restored(table)
    files = data_files.recalled_in(data_files.leaves(arguments), project, beside)
    return data_files.reachable(arguments, files), files


def fixed_part(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the stored settings that identify a run, and so cannot change when it resumes."""
    fixed = {name: value for name, value in stored.items() if name not in {*CHANGEABLE, *_NOT_SETTINGS}}
    fixed |= {name: identifying(fixed[name]) for name in ARGUMENT_TABLES if name in fixed}
    if "roles" in fixed:
        fixed["roles"] = {name: fixed_part(table) for name, table in fixed["roles"].items()}
    return fixed


def _differ(stored: Any, ours: Any, codes: Mapping[str, Code]) -> bool:
    if isinstance(stored, dict) and isinstance(ours, dict):
        return stored.keys() != ours.keys() or any(_differ(stored[key], ours[key], codes) for key in stored)
    if isinstance(stored, list) and isinstance(ours, list):
        return len(stored) != len(ours) or any(_differ(*pair, codes) for pair in zip(stored, ours, strict=True))
    if isinstance(stored, str) and isinstance(ours, str) and ours in codes:
        return not codes[ours].matches(stored)
    return stored != ours and repr(stored) != repr(ours)  # NaN differs from itself


def _is_redefined(stored: Any, ours: Any, codes: Mapping[str, Code]) -> bool:
    code = codes.get(ours) if isinstance(ours, str) else None
    return code is not None and not code.matches(str(stored)) and Code(str(stored)).untagged == code.untagged


def _shown(table: dict[str, Any], key: str) -> str:
    return repr(table[key]) if key in table else "not given"
