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

KEYWORD_TABLES = ("env_args", "eval_env_args")


class Parser(argparse.ArgumentParser):
    """The parser of one subcommand. It raises UsageError where argparse would exit."""

    def __init__(self, command: str, description: str | None, usage: str | None = None) -> None:
        super().__init__(f"tutelage {command}", usage, description, allow_abbrev=False)
        self._tables: list[str] = []
        self.unknown_hint = ""
        """Added to the refusal of an unknown option."""
        self.known_arguments: list[str] = []
        """Words that are arguments of the command even where they follow a list of values."""
        json_help = "Print one JSON object, and nothing else, on standard output."
        self.add_argument("--json", action="store_true", help=json_help)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def add_settings(
        self, title: str, *models: type[Settings], only: Collection[str] | None = None, defaults: bool = True
    ) -> None:
        """Adds a group with a flag for each field of the models. `defaults` says whether the help shows defaults."""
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
            text = description_of(name, model)
            if defaults and (default := default_of(name, model)):
                text += f" Default: {default}."
            text = text.replace("%", "%%")
            group.add_argument(flag(name), dest=name, default=argparse.SUPPRESS, help=text, **options)

    def words(self, arguments: Sequence[str]) -> Words:
        """Returns the words that are neither options nor values of the options that have been added so far."""
        return Words.of(arguments, self._option_string_actions)

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        needed = sum(action.nargs is None for action in self._get_positional_actions())
        arguments = arguments_first(arguments, self._option_string_actions, needed, self.known_arguments)
        namespace, unknown = self.parse_known_args(arguments)
        for word in unknown:
            if word.startswith("--"):
                name = word.partition("=")[0]
                hint = suggestion(name, self._option_string_actions) or f" See {self.prog} --help."
                raise UsageError(f"There is no option {name}.{hint} {self.unknown_hint}".rstrip())
        if unknown:
            self.error(f"unexpected {' '.join(unknown)}")
        values = vars(namespace)
        return values | {name: _table(name, values[name]) for name in self._tables if name in values}


def read_value(text: str) -> Any:
    """Returns the number, boolean, list or table that the text reads as, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.startswith("[") and text.endswith("]"):
        items = _structure(text)
        return [read_value(item.strip()) for item in text[1:-1].split(",")] if items is None else items
    if text.startswith("{") and isinstance(table := _structure(text), dict):
        return table
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            number = kind(text)
            # Python also reads 2024_01, 007 and "nan" as numbers, but people who type those mean text.
            is_text = "_" in text or math.isnan(number) or re.match(r"[-+]?0\d", text)
            return text if is_text else number
    return text


def _structure(text: str) -> Any:
    """Parses a list or a table as Python, JSON or TOML writes it, or returns None."""
    for read in (ast.literal_eval, json.loads, lambda text: tomllib.loads(f"value = {text}")["value"]):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return None


def _table(name: str, texts: Sequence[str]) -> dict[str, Any]:
    """Parses entries KEY=VALUE into a table. Among an environment's keywords, A.B=VALUE is an entry of the table A."""
    whole: dict[str, Any] = {}
    for text in texts:
        key, equals, given = text.partition("=")
        if not (key and equals):
            raise UsageError(f"{flag(name)} is written KEY=VALUE, which {text} is not.")
        value = given if name == "roles" and not given.startswith("[") else read_value(given)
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
    """Splits a dotted key into its names. As in TOML, dots within double quotes are part of a name."""
    return [quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|([^."]+)', key)] or [key]


def description_of(name: str, model: type[Settings]) -> str:
    """Returns a setting's help, which a class that only changes the default inherits."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in model.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def default_of(name: str, model: type[Settings]) -> str:
    """Returns a setting's default as its help shows it, or "" if there is nothing to show."""
    default = model.model_fields[name].default
    if isinstance(default, bool):
        return "on" if default else ""
    if isinstance(default, tuple):
        return " ".join(map(str, default))
    return str(default) if isinstance(default, int | float | str) else ""


def _metavar(name: str, model: type[Settings]) -> str:
    annotation = model.model_fields[name].annotation
    if typing.get_origin(annotation) is typing.Literal:
        return "|".join(map(str, typing.get_args(annotation)))
    if name in model.code_fields():
        return "URL" if name.endswith("url") else "NAME"
    for kind, word in (("Path", "FILE"), ("int", "N"), ("float", "X")):
        if kind in str(annotation):
            return word
    return "TEXT"
