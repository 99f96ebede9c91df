"""How a subcommand is declared, and what it returns."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from tutelage.cli.flags import Parser
from tutelage.core.settings import Settings


class CommandResult(NamedTuple):
    """A command's output, as data for --json and as text, and its exit status."""

    data: dict[str, Any]
    text: str
    status: int = 0


class Positional(NamedTuple):
    name: str
    metavar: str
    help: str
    nargs: str | None = None


class Subcommand(NamedTuple):
    make_parser: Callable[[Sequence[str]], Parser]
    run: Callable[..., CommandResult]
    name: str


ENV = Positional("env", "ENV", "A Gymnasium or PettingZoo id, a built-in world, module:Name or path/to/file.py:Name.")
TRAINED = Positional("run", "RUN", "A run (by default the latest in ./runs) or a policy file.", nargs="?")


def subcommand(
    name: str,
    *positionals: Positional,
    settings: type[Settings] | None = None,
    only: Collection[str] | None = None,
    add_flags: Callable[[Parser, Sequence[str]], None] | None = None,
    usage: str | None = None,
) -> Callable[[Callable[..., CommandResult]], Subcommand]:
    """Makes a function a subcommand, described by its docstring. `add_flags` is given the parser and the arguments."""

    def declare(function: Callable[..., CommandResult]) -> Subcommand:
        def make_parser(arguments: Sequence[str]) -> Parser:
            parser = Parser(name, function.__doc__, usage)
            for each in positionals:
                parser.add_argument(each.name, metavar=each.metavar, help=each.help, nargs=each.nargs)
            if settings:
                parser.add_settings("settings", settings, only=only)
            if add_flags:
                add_flags(parser, arguments)
            return parser

        return Subcommand(make_parser, function, name)

    return declare


def table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())
