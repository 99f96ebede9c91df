"""A run's whole configuration, and TOML files of settings."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from tutelage.core.code import Code
from tutelage.core.errors import UsageError
from tutelage.core.files import FORMAT, require_known_format
from tutelage.core.settings import AgentSettings, Settings, flag, ungrouped
from tutelage.runs import trust
from tutelage.runs.arguments import storable
from tutelage.runs.settings import CHANGEABLE, RunSettings

ARGUMENT_TABLES = ("env_args", "eval_env_args")
LARGEST_FILE = 10_000_000


@dataclass(frozen=True)
class Config:
    agent: Code
    env: Code
    run: RunSettings
    learning: AgentSettings

    @property
    def policy_codes(self) -> list[Code]:
        """The user's code that a policy needs in order to act."""
        return trust.codes_in([self.agent, *dict(self.learning).values()])

    @property
    def codes(self) -> list[Code]:
        return self.policy_codes + trust.codes_in([self.env, *dict(self.run).values()])

    @property
    def title(self) -> str:
        return f"{self.agent.short_name} on {self.env.short_name}"

    def stored(self) -> dict[str, Any]:
        """As in config.toml."""
        project = trust.project_of(self.codes)
        names = {"format": FORMAT, "agent": self.agent.name, "env": self.env.name, "project": project}
        run = self.run.model_dump(mode="json", exclude=set(ARGUMENT_TABLES))
        tables = {name: storable(getattr(self.run, name)) for name in ARGUMENT_TABLES}
        return names | self.learning.model_dump(mode="json") | run | tables

    def as_toml(self) -> bytes:
        return tomli_w.dumps(self.stored()).encode()

    def differences(self, stored: dict[str, Any]) -> list[str]:
        """What makes this another run than the stored one."""
        ours = self.stored()
        return [
            f"{name if name in ('agent', 'env') else flag(name)} is {stored[name]!r} there and {ours[name]!r} here"
            for name in ours
            if name in stored and name not in {*CHANGEABLE, "format", "project"} and _differ(stored[name], ours[name])
        ]


def read_settings(path: Path) -> dict[str, Any]:
    """A TOML file's settings. Keys may be spelt as flags are, and in any case."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is over {LARGEST_FILE:,} bytes, which is too large for a file of settings.")
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f'{path} is not valid TOML: {error}. Text needs quotes, as in steps = "100k".') from None
    values: dict[str, Any] = {}
    for key, value in content.items():
        name = key.lower().replace("-", "_")
        name += "s" * (f"{name}s" in ARGUMENT_TABLES)
        if name in values:
            raise UsageError(f"{path} sets {name} twice.")
        values[name] = value
    if "format" in values:
        require_known_format(values["format"], path)
    return ungrouped(values)


def recalled(stored: dict[str, Any], trusted: bool, *models: type[Settings]) -> dict[str, Any]:
    """A stored config's values, with each name turned into code that loads only if it is trusted."""
    values = {name: value for name, value in stored.items() if name not in ("format", "project")}
    names = {"agent", "env", *(name for model in models for name in model.code_fields())}
    return trust.recall_all(str(stored.get("project", "")), values, trusted, names)


def _differ(first: Any, second: Any) -> bool:
    """NaN differs from itself, but its TOML does not."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() != second.keys() or any(_differ(first[key], second[key]) for key in first)
    return first != second and tomli_w.dumps({"value": first}) != tomli_w.dumps({"value": second})
