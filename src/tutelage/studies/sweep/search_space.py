"""A sweep's file: what is searched, checked before anything starts."""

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
from tutelage.util.spelling import bare_keys, spelt_as_settings

RANGES = ("uniform", "log", "integer")
MOST_IN_A_GRID = 100_000
TABLES = ("env_args", "eval_env_args", "roles")
FIXED = ("steps", "schedule_steps", "seed", "eval_every", "eval_episodes", "best_by", "callback")


@dataclass(frozen=True)
class SweepPlan:
    """A sweep's file, with its fixed settings and its search space under the settings' own names."""

    file: SweepFile
    settings: dict[str, Any]
    space: dict[str, Any]
    """By a setting's name, or TABLE.KEY: a list of choices, or a table with one of RANGES."""

    @classmethod
    def read(cls, path: Path) -> "SweepPlan":
        try:
            with bare_keys():
                file = checked(SweepFile, read_settings(path))
        except UsageError as error:
            raise UsageError(f"In {path}: {error}") from None
        plan = cls(file, spelt_as_settings(file.settings, path), dict(_entries(spelt_as_settings(file.space, path))))
        plan._check(path)
        return plan

    def settings_at(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Returns all settings at a point, which has an index for each list of choices and a number for each range."""
        return stacked(self.settings, self.chosen_at(point))

    def chosen_at(self, point: Mapping[str, Any]) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        for name, options in self.space.items():
            table, _, key = name.partition(".")
            value = options[point[name]] if isinstance(options, list) else point[name]
            chosen[table] = chosen.get(table, {}) | {key: value} if key else value
        return chosen

    def first_point(self, path: Path) -> dict[str, Any]:
        """Returns the point with the first of each list of choices and the low end of each range."""
        return {name: _ends(name, options, self.file.search, path)[0] for name, options in self.space.items()}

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
        first = self.first_point(path)
        agent = Code.given(self.file.agent)
        for name, values in ends.items():
            for value in values:
                settings = self.settings_at(first | {name: value})
                require_known(agent, settings, settings.get("guide"), f" (in {path})")
                LearnerConfig.resolve(agent, settings)


def _entries(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields what is searched by its name, which is TABLE.KEY within one of TABLES."""
    for name, node in table.items():
        if isinstance(node, dict) and len(node) == 1 and next(iter(node)).lower() in RANGES:
            yield prefix + name, {kind.lower(): ends for kind, ends in node.items()}
        elif isinstance(node, dict) and (prefix or name in TABLES):
            yield from _entries(node, f"{prefix}{name}.")
        else:
            yield prefix + name, node


def _ends(name: str, options: Any, search: str, path: Path) -> list[Any]:
    """Returns the points at which a setting is checked."""
    if isinstance(options, list) and options:
        return list(range(len(options)))
    kind, ends = next(iter(options.items())) if isinstance(options, dict) and options else ("", options)
    numbers = (int,) if kind == "integer" else (int, float)
    is_pair = kind in RANGES and len(options) == 1 and isinstance(ends, list) and len(ends) == 2
    is_ascending = is_pair and all(type(end) in numbers for end in ends) and ends[0] < ends[1]
    if not is_ascending or (kind == "log" and ends[0] <= 0):
        raise UsageError(
            f"In {path}, {name} must be a list of choices, or a range from low to high such as {{ uniform = [0, 1] }}, "
            "{ log = [1e-4, 1e-2] } or { integer = [1, 8] }."
        )
    if search == "grid":
        raise UsageError(f"In {path}, {name} is a range, but a grid needs a list of choices.")
    return ends if kind == "integer" else [*ends, ends[0] + (ends[1] - ends[0]) / math.pi]
