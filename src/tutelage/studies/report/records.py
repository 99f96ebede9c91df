"""Runs as a report reads them: found in folders, and grouped by their settings. Nothing here imports their code."""

import json
import os
import shlex
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.runs.config.config import fixed_part
from tutelage.runs.config.run_settings import RUN_FIELDS, automatic_lengths
from tutelage.runs.evaluate.diagnosis import Diagnosis, diagnoses
from tutelage.runs.run import Run
from tutelage.runs.store import provenance
from tutelage.runs.store.folder import RunFolder
from tutelage.runs.store.metrics import Row, read_rows

MOST_RUNS = 2000
STEP, SECONDS = "step", "time/seconds"
RunPath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Record:
    """A run with its stored settings and metrics."""

    run: Run
    """The user's own object, if they gave one, as it may hold code that its folder only names."""
    folder: RunFolder
    config: dict[str, Any]
    rows: list[Row]

    @property
    def steps(self) -> int:
        return int(self.latest(STEP))

    @property
    def is_finished(self) -> bool:
        return self.steps >= self.config.get("steps", 0)

    def latest(self, name: str) -> float:
        return self.rows[-1].get(name, 0) if self.rows else 0

    @cached_property
    def series(self) -> dict[str, np.ndarray]:
        """For each metric, its steps, seconds and values, shaped (3, row)."""
        lists = defaultdict(list)
        for row in self.rows:
            for name, value in row.items():
                lists[name].append((row[STEP], row.get(SECONDS, 0), value))
        return {name: np.array(points, float).T for name, points in lists.items() if name not in (STEP, SECONDS)}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that tell one experiment from another, with tables flattened."""
        automatic = automatic_lengths(self.config.get("steps", 1)).items()
        own = {name: value for name, value in fixed_part(self.config).items() if (name, value) not in automatic}
        ignored = ("seed", "env", "eval_episodes", "eval_sample", "best_by")
        kept = {name: value for name, value in own.items() if name not in ignored}
        return dict(_flat(kept), steps=self.config["steps"])

    @cached_property
    def evaluation(self) -> list[float] | None:
        """The returns of its latest evaluation."""
        try:
            return [float(value) for value in json.loads(self.folder.evaluation.read_bytes())["returns"]]
        except (OSError, ValueError, LookupError, TypeError):
            return None

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        """What went badly. An unfinished run is expected to be still improving."""
        found = diagnoses(self.rows, self.config)
        return [each for each in found if self.is_finished or each.name != "still_improving"]

    @property
    def command(self) -> str:
        return shlex.join(["tutelage", "train", self.config["agent"], self.config["env"], "--config", "config.toml"])

    @property
    def versions(self) -> str:
        history = provenance.history(self.folder)
        stamps = dict.fromkeys(", ".join(map(" ".join, stamp["packages"].items())) for stamp in history)
        return "; then ".join(stamps)


def find_records(given: Iterable[RunPath | Iterable[RunPath]]) -> list[Record]:
    places = list(_flattened(given))
    if not places:
        raise UsageError("The list of runs is empty, so there is nothing to report.")
    folders: dict[Path, Path] = {}
    for place in map(Path, places):
        if not (found := list(_runs_under(place.expanduser()))):
            raise UsageError(f"{place} is not a run, and holds none.")
        folders |= {path.resolve(): path for path in found}
    if len(folders) > MOST_RUNS:
        raise UsageError(f"These are {len(folders):,} runs, and a report takes at most {MOST_RUNS:,}.")
    run_objects = {place.path.resolve(): place for place in places if isinstance(place, Run)}
    records = []
    for resolved, path in folders.items():
        folder = RunFolder(path)
        run = run_objects.get(resolved) or Run(path)
        records.append(Record(run, folder, folder.stored(), read_rows(folder.metrics)))
    return records


def grouped(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Groups runs on one environment by settings. A label has the agent, and the settings that tell groups apart."""
    groups = defaultdict(list)
    for record in records:
        groups[json.dumps(record.settings, sort_keys=True, default=str)].append(record)
    all_settings = [members[0].settings for members in groups.values()]
    labelled: dict[str, list[Record]] = {}
    for members, settings in zip(groups.values(), all_settings, strict=True):
        same_agent = [other for other in all_settings if other["agent"] == settings["agent"]]
        words = [settings["agent"]]
        for name, value in settings.items():
            # Agents differ in most of their own settings, which would say nothing more than their names do.
            others = all_settings if name.partition(".")[0] in RUN_FIELDS else same_agent
            if any(other.get(name) != value for other in others):
                words.append(f"{name}={_shown(value)}")
        label = unique_name(" ".join(words), labelled)
        labelled[label] = sorted(members, key=lambda record: record.config.get("seed", 0))
    return labelled


def unique_name(name: str, taken: Container[str]) -> str:
    """Adds primes to a name until it is not taken."""
    while name in taken:
        name += "'"
    return name


def _flattened(given: Any) -> Iterator[RunPath]:
    if isinstance(given, str | os.PathLike):
        yield given
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        for item in given:
            yield from _flattened(item)
    else:
        raise UsageError(f"A report takes runs, their folders, or lists of those, but not {given!r:.80}.")


def _runs_under(place: Path) -> Iterator[Path]:
    if (place / "config.toml").is_file() and (place / "metrics.jsonl").is_file():
        yield place
    elif place.is_dir():
        for child in sorted(place.iterdir()):
            is_loop = child.is_symlink() and place.resolve().is_relative_to(child.resolve())
            if not (child.name.startswith(".") or is_loop):
                yield from _runs_under(child)


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_shown, value)) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)
