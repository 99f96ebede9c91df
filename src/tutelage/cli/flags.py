"""Flags made from settings. Values stay text here; the settings' own types read them."""

import argparse
import ast
import math
import typing
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from tutelage.core.errors import UsageError, suggestion
from tutelage.core.settings import Settings, flag
from tutelage.runs.settings import PlaySettings

ENV_HELP = "A Gymnasium or PettingZoo id, a built-in world, module:Name or path/to/file.py:Name."
TRAINED_HELP = "A run (by default the latest in ./runs) or a policy file."


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"tutelage {command}", description=description, allow_abbrev=False)
        self._tables: list[str] = []
        self.about_others = ""
        """Added to the refusal of an unknown option."""
        self.add_argument(
            "--json", action="store_true", help="Print one JSON object, and nothing else, on standard output."
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def add_settings(
        self, title: str, model: type[Settings], only: Collection[str] | None = None, defaults: bool = True
    ) -> None:
        group = self.add_argument_group(title)
        for name, field in model.model_fields.items():
            if only is not None and name not in only:
                continue
            options: dict[str, Any] = {"metavar": _metavar(name, model)}
            origin = typing.get_origin(field.annotation)
            if field.annotation is bool:
                options = {
                    "action": "store_true"
                    if issubclass(model, PlaySettings) and not field.default
                    else argparse.BooleanOptionalAction
                }
            elif origin is dict:
                self._tables.append(name)
                options = {"action": "append", "metavar": "KEY=VALUE"}
            elif origin in (tuple, list):
                options |= {"action": "append"} if name in model.code_fields() else {"nargs": "+"}
            default = default_of(name, model) if defaults else ""
            text = (description_of(name, model) + f" Default: {default}." * bool(default)).replace("%", "%%")
            group.add_argument(flag(name), dest=name, default=argparse.SUPPRESS, help=text, **options)

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        namespace, unknown = self.parse_known_args(arguments)
        for word in unknown:
            if word.startswith("--"):
                name = word.partition("=")[0]
                hint = suggestion(name, self._option_string_actions) or f" See {self.prog} --help."
                raise UsageError(f"There is no option {name}.{hint} {self.about_others}".rstrip())
        if unknown:
            self.error(f"unexpected {' '.join(unknown)}")
        values = vars(namespace)
        tables = {name: dict(_entry(name, text) for text in values[name]) for name in self._tables if name in values}
        return values | tables


def read_value(text: str) -> Any:
    """A number, true or false, or a list, where the text reads as one; else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.startswith("[") and text.endswith("]"):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return [read_value(item.strip()) for item in text[1:-1].split(",")]
    for kind in (int, float):
        try:
            number = kind(text)
        except ValueError:
            continue
        # Python also reads 2024_01, 007 and "nan" as numbers, but people who type those mean text.
        digits = text.lstrip("+-")
        return text if "_" in text or math.isnan(number) or (digits[0] == "0" and digits[1:2].isdigit()) else number
    return text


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
