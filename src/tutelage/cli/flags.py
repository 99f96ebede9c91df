"""Flags made from settings. Values stay text here; the settings' own types read them."""

import argparse
import ast
import contextlib
import json
import math
import re
import tomllib
import typing
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from tutelage.cli.words import Words, arguments_first
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.settings import Settings
from tutelage.runs.config.command_settings import PlaySettings
from tutelage.util.spelling import flag

ENV_HELP = "A Gymnasium or PettingZoo id, a built-in world, module:Name or path/to/file.py:Name."
TRAINED_HELP = "A run (by default the latest in ./runs) or a policy file."
KEYWORD_TABLES = ("env_args", "eval_env_args")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"tutelage {command}", description=description, allow_abbrev=False)
        self._tables: list[str] = []
        self.about_others = ""
        """Added to the refusal of an unknown option."""
        self.known_arguments: list[str] = []
        """Words that are arguments of the command even where they follow a list of values."""
        self.add_argument(
            "--json", action="store_true", help="Print one JSON object, and nothing else, on standard output."
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def add_settings(
        self, title: str, *models: type[Settings], only: Collection[str] | None = None, defaults: bool = True
    ) -> None:
        group = self.add_argument_group(title)
        owners = {name: model for model in models for name in model.model_fields}
        for name, model in owners.items():
            field = model.model_fields[name]
            if only is not None and name not in only:
                continue
            options: dict[str, Any] = {"metavar": _metavar(name, model)}
            origin = typing.get_origin(field.annotation)
            if field.annotation is bool:
                # argparse's pair of flags reads any that starts with --no- as false.
                only_on = not field.default and (issubclass(model, PlaySettings) or name.startswith("no_"))
                options = {"action": "store_true" if only_on else argparse.BooleanOptionalAction}
            elif origin is dict:
                self._tables.append(name)
                options = {"action": "append", "metavar": "KEY=VALUE"}
            elif origin in (tuple, list):
                options |= {"action": "append"} if name in model.code_fields() else {"nargs": "+"}
            default = default_of(name, model) if defaults else ""
            text = (description_of(name, model) + f" Default: {default}." * bool(default)).replace("%", "%%")
            group.add_argument(flag(name), dest=name, default=argparse.SUPPRESS, help=text, **options)

    def words(self, arguments: Sequence[str]) -> Words:
        """Which words are not options, or values of the options that have been added so far."""
        return Words.of(arguments, self._option_string_actions)

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        needed = sum(action.nargs is None for action in self._get_positional_actions())
        arguments = arguments_first(arguments, self._option_string_actions, needed, self.known_arguments)
        namespace, unknown = self.parse_known_args(arguments)
        for word in unknown:
            if word.startswith("--"):
                name = word.partition("=")[0]
                hint = suggestion(name, self._option_string_actions) or f" See {self.prog} --help."
                raise UsageError(f"There is no option {name}.{hint} {self.about_others}".rstrip())
        if unknown:
            self.error(f"unexpected {' '.join(unknown)}")
        values = vars(namespace)
        tables = {name: _table(name, values[name]) for name in self._tables if name in values}
        return values | tables


def read_value(text: str) -> Any:
    """A number, true or false, a list or a table, where the text reads as one; else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.startswith("[") and text.endswith("]"):
        items = _structure(text)
        return [read_value(item.strip()) for item in text[1:-1].split(",")] if items is None else items
    if text.startswith("{") and isinstance(table := _structure(text), dict):
        return table
    for kind in (int, float):
        try:
            number = kind(text)
        except ValueError:
            continue
        # Python also reads 2024_01, 007 and "nan" as numbers, but people who type those mean text.
        digits = text.lstrip("+-")
        return text if "_" in text or math.isnan(number) or (digits[0] == "0" and digits[1:2].isdigit()) else number
    return text


def _structure(text: str) -> Any:
    """A list or a table as Python, JSON or TOML writes it, or None."""
    for read in (ast.literal_eval, json.loads, lambda text: tomllib.loads(f"value = {text}")["value"]):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return None


def _table(name: str, texts: Sequence[str]) -> dict[str, Any]:
    """The entries KEY=VALUE as one table. Among an environment's keywords, A.B=VALUE is an entry of the table A."""
    whole: dict[str, Any] = {}
    for text in texts:
        key, value = _entry(name, text)
        *parents, last = _path(key) if name in KEYWORD_TABLES else [key]
        table = whole
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise UsageError(f"{flag(name)} {key} needs {parent} to be a table, but it is also given as a value.")
        if isinstance(table.get(last), dict) and isinstance(value, dict):
            value = table[last] | value
        table[last] = value
    return whole


def _path(key: str) -> list[str]:
    """The names in a dotted key. As in TOML, dots within double quotes are part of a name."""
    return [quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|([^."]+)', key)] or [key]


def _entry(name: str, text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError(f"{flag(name)} is written KEY=VALUE, which {text} is not.")
    return key, value if name == "roles" and not value.startswith("[") else read_value(value)


def description_of(name: str, model: type[Settings]) -> str:
    """An agent that only changes a default keeps the help of the class that defined the setting."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in model.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def default_of(name: str, model: type[Settings]) -> str:
    default = model.model_fields[name].default
    if default is True:
        return "on"
    if isinstance(default, tuple):
        default = " ".join(map(str, default))
    if isinstance(default, bool) or not isinstance(default, int | float | str) or default == "":
        return ""
    return str(default)


def _metavar(name: str, model: type[Settings]) -> str:
    annotation = model.model_fields[name].annotation
    if typing.get_origin(annotation) is typing.Literal:
        return "|".join(map(str, typing.get_args(annotation)))
    if name in model.code_fields():
        return "URL" if name.endswith("url") else "NAME"
    return next(
        (word for kind, word in (("Path", "FILE"), ("int", "N"), ("float", "X")) if kind in str(annotation)),
        "TEXT",
    )
