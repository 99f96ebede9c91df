"""A sweep's file: what is searched, checked before anything starts."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tutelage.core.errors import UsageError
from tutelage.core.settings import checked
from tutelage.runs.config.layers import stacked
from tutelage.runs.config.request import require_known
from tutelage.runs.config.schema import LearnerConfig
from tutelage.runs.config.toml_file import read_settings
from tutelage.studies.settings import SweepFile
from tutelage.util.code import Code
from tutelage.util.spelling import spelt_as_settings

RANGES = ("uniform", "log", "integer")
MOST_IN_A_GRID = 100_000
TABLES = ("env_args", "eval_env_args", "roles")
FIXED = ("steps", "schedule_steps", "seed", "eval_every", "eval_episodes", "best_by", "callback")


@dataclass(frozen=True)
class SweepPlan:
    file: SweepFile
    settings: dict[str, Any]
    space: dict[str, Any]
    """By a setting's name, or TABLE.KEY: a list of choices, or a table with one of RANGES."""

    @classmethod
    def read(cls, path: Path) -> "SweepPlan":
        try:
            file = checked(SweepFile, read_settings(path))
        except UsageError as error:
            raise UsageError(f"In {path}: {str(error).removeprefix('--')}") from None
        plan = cls(file, spelt_as_settings(file.settings, path), dict(_entries(spelt_as_settings(file.space, path))))
        plan._check(path)
        return plan

    def settings_at(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """A point has an index for each list of choices, and a number for each range."""
        return stacked(self.settings, self.chosen_at(point))

    def chosen_at(self, point: Mapping[str, Any]) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        for name, options in self.space.items():
            table, _, key = name.partition(".")
            value = options[point[name]] if isinstance(options, list) else point[name]
            chosen[table] = chosen.get(table, {}) | {key: value} if key else value
        return chosen

    @property
    def trials(self) -> int:
        return math.prod(map(len, self.space.values())) if self.file.search == "grid" else self.file.trials

    def _check(self, path: Path) -> None:
        ends = {name: _ends(name, options, self.file.search, path) for name, options in self.space.items()}
        if not ends:
            raise UsageError(f"The [space] of {path} is empty.")
        if self.trials > MOST_IN_A_GRID:
            raise UsageError(f"The grid of {path} has {self.trials:,} points, and the limit is {MOST_IN_A_GRID:,}.")
        if fixed := ends.keys() & set(FIXED):
            raise UsageError(f"{min(fixed)} cannot be searched, as trials would not compare. Put it in [settings].")
        if twice := ends.keys() & self.settings.keys():
            raise UsageError(f"{path} has {min(twice)} in both [settings] and [space].")
        if own := self.settings.keys() & {"eval_every", "best_by"}:
            raise UsageError(f"{min(own)} cannot be in [settings]: put stages or best_by at the top of {path}.")
        first = {name: values[0] for name, values in ends.items()}
        for name, value in itertools.chain(*(itertools.product([name], values) for name, values in ends.items())):
            agent, settings = Code.given(self.file.agent), self.settings_at(first | {name: value})
            require_known(agent, settings, settings.get("guide"), f" (in {path})")
            LearnerConfig.resolve(agent, settings)


def _entries(space: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    def within(name: str, node: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(node, dict) and not (len(node) == 1 and next(iter(node)).lower() in RANGES):
            for key, child in node.items():
                yield from within(f"{name}.{key}", child)
        else:
            yield name, {key.lower(): ends for key, ends in node.items()} if isinstance(node, dict) else node

    for name, node in space.items():
        entries = list(within(name, node))
        yield from entries if name in TABLES or [key for key, _ in entries] == [name] else [(name, node)]


def _ends(name: str, options: Any, search: str, path: Path) -> list[Any]:
    """The points at which a setting is checked."""
    if isinstance(options, list) and options:
        return list(range(len(options)))
    kind, ends = next(iter(options.items())) if isinstance(options, dict) and options else ("", options)
    numbers = (int,) if kind == "integer" else (int, float)
    is_pair = kind in RANGES and len(options) == 1 and isinstance(ends, list) and len(ends) == 2
    if not (
        is_pair and all(type(end) in numbers for end in ends) and ends[0] < ends[1] and (kind != "log" or ends[0] > 0)
    ):
        raise UsageError(
            f"In {path}, {name} must be a list of choices, or a range from low to high such as {{ uniform = [0, 1] }}, "
            "{ log = [1e-4, 1e-2] } or { integer = [1, 8] }."
        )
    if search == "grid":
        raise UsageError(f"In {path}, {name} is a range, but a grid needs a list of choices.")
    return ends if kind == "integer" else [*ends, ends[0] + (ends[1] - ends[0]) / math.pi]
