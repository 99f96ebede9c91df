"""How settings are spelt: as flags, as TOML keys and as keywords, and in messages to whoever gave them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tutelage.core.errors import UsageError

GROUPS = ("llm",)
"""The setting llm_url is the flag --llm.url, and may be given as url in a table called llm."""
SINGULARS = {"env_args": "env_arg", "eval_env_args": "eval_env_arg", "roles": "role"}
"""These tables are given one entry at a time, so their flags are singular."""
ON_THE_COMMAND_LINE = "TUTELAGE_COMMAND_LINE"
"""An environment variable, so that workers and other processes of a command word their messages as it does."""

_in_a_file = ContextVar("in_a_file", default=False)


def flag(name: str) -> str:
    """Returns the command line's option for a setting."""
    group, _, rest = name.partition("_")
    spelling = f"{group}.{rest}" if group in GROUPS and rest else SINGULARS.get(name, name)
    return "--" + spelling.replace("_", "-")


def option(name: str, value: Any = None) -> str:
    """Spells a setting, with or without a value, for a message: a flag on the command line, and a keyword in Python."""
    if _in_a_file.get():
        return name if value is None else f"{name} = {value!r}"
    if ON_THE_COMMAND_LINE not in os.environ:
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    if value is None or value is True:
        return flag(name)
    if value is False:
        return flag(f"no_{name}")
    if isinstance(value, Mapping):
        return " ".join(f"{flag(name)} {key}={entry}" for key, entry in value.items())
    return f"{flag(name)} {value}"


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Has messages speak of flags."""
    os.environ[ON_THE_COMMAND_LINE] = "1"
    try:
        yield
    finally:
        os.environ.pop(ON_THE_COMMAND_LINE, None)


@contextmanager
def bare_keys() -> Iterator[None]:
    """Has messages speak of a file's keys, on the command line and in Python alike."""
    token = _in_a_file.set(True)
    try:
        yield
    finally:
        _in_a_file.reset(token)


def spelt_as_settings(values: Mapping[str, Any], where: object) -> dict[str, Any]:
    """Returns a table under the settings' own names. The given keys may be spelt as flags are, and in any case."""
    spelt: dict[str, Any] = {}
    for key, value in values.items():
        name = key.lower().replace("-", "_").replace(".", "_")
        if name in SINGULARS.values():
            name += "s"
        if name in spelt:
            raise UsageError(f"{where} sets {name} twice.")
        spelt[name] = value
    return ungrouped(spelt)


def ungrouped(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings with each group's table replaced by its entries."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        entries = {name: value}
        if name in GROUPS and isinstance(value, Mapping):
            entries = {f"{name}_{key.lower().replace('-', '_')}": entry for key, entry in value.items()}
        if twice := entries.keys() & flat.keys():
            raise UsageError(f"{option(min(twice))} is set twice.")
        flat |= entries
    return flat
