"""The runs on one environment, compared with each other and with baselines."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tutelage.core.errors import TutelageError
from tutelage.envs.settings import EnvSettings
from tutelage.runs.config.roles import policy_code
from tutelage.runs.config.run_settings import CHANGEABLE
from tutelage.runs.run import evaluate_as_in
from tutelage.runs.train.evaluator import SEED
from tutelage.studies import statistics
from tutelage.studies.report.records import Record, grouped, unique_name
from tutelage.studies.settings import ReportSettings
from tutelage.studies.statistics import Estimate, estimate

logger = logging.getLogger(__name__)

AXES = ("steps", "seconds")
RETURNS = ("eval/return", "episode/return")
BASELINE_EPISODES = 10
_DECIDE_THE_TASK = ("env", "eval_env", "eval_env_args", *(EnvSettings.model_fields.keys() - CHANGEABLE))


@dataclass
class RunGroup:
    """Runs that differ only in their seeds, and their statistics."""

    label: str
    records: list[Record]
    returns: dict[Record, np.ndarray]
    """The returns of the episodes that score each run, for runs that have any and repeat no other's seed."""
    iqm: Estimate | None = None
    mean: Estimate | None = None
    beats_the_best: Estimate | None = None
    baselines: dict[str, float] = field(default_factory=dict)
    leads: dict[str, Estimate] = field(default_factory=dict)
    """The mean difference from each baseline."""

    @property
    def scores(self) -> np.ndarray:
        return np.array([returns.mean() for returns in self.returns.values()])

    def curve(self, metric: str, axis: str, points: int) -> np.ndarray | None:
        """Returns the mean of a metric over the group's runs, in which a run that has ended keeps its last value.

        The rows are x, the mean, the interval's ends, the count of runs, and how many of those had ended before.
        """
        records = [record for record in _distinct(self.records) if metric in record.series]
        if not records:
            return None
        lines = [record.series[metric][[AXES.index(axis), 2]] for record in records]
        start = max(x[0] for x, _ in lines)
        longest = max((x for x, _ in lines), key=lambda x: x[-1])
        grid = np.unique([start, *longest[longest > start]])
        grid = grid if len(grid) <= points else np.linspace(start, longest[-1], points)
        values = np.array([_resampled(grid, x, y) for x, y in lines])
        ended = np.zeros(len(grid))
        for record, (x, y), run_values in zip(records, lines, values, strict=True):
            if metric.startswith("eval"):  # the last evaluation is the run's score, so it is not smoothed
                run_values[grid >= x[-1]] = y[-1]
            # Finished runs had the same budget of steps, and differ only in how far their last rollout overran it.
            if not (axis == "steps" and record.is_finished):
                ended += grid > x[-1]
        return np.vstack([grid, statistics.mean_curve(values), ended])


class Comparison:
    """The groups of runs on one environment, the best first."""

    def __init__(self, env: str, records: Sequence[Record], settings: ReportSettings) -> None:
        self.env = env
        self._settings = settings
        self.notes: list[str] = []
        all_evaluated = all(record.evaluation for record in records if record.is_finished)
        self._evaluated = settings.episodes > 0 or (all_evaluated and any(record.evaluation for record in records))
        self._played: dict[str, np.ndarray | None] = {}
        self.groups = [self._group(label, members) for label, members in grouped(records).items()]
        self.groups.sort(key=lambda group: (-group.iqm.value, -group.scores.mean()) if group.iqm else (np.inf, 0))
        best, *others = self.groups
        for group in others:
            if group.returns:
                group.beats_the_best = estimate(statistics.probability_of_improvement, group.scores, best.scores)
        self.metrics = sorted({name for record in records for name in record.series})
        usual = RETURNS if self._evaluated else RETURNS[::-1]
        self.metric = next((name for name in (settings.metric, *usual, *self.metrics) if name in self.metrics), "")

    @property
    def method(self) -> str:
        if self._settings.episodes:
            return f"A run's score is its latest policy's mean return over {self._settings.episodes} fresh episodes."
        if self._evaluated:
            return "A run's score is the mean return of its latest evaluation."
        return "Not every run was evaluated, so a score is the mean training return over a run's last tenth."

    @property
    def baseline_names(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group.baselines))

    @property
    def baseline_lines(self) -> list[tuple[str, float]]:
        """Each baseline's name and mean return. It has several where the groups' environments or episodes differ."""
        return sorted({entry for group in self.groups for entry in group.baselines.items()})

    @property
    def best(self) -> Record | None:
        returns = self.groups[0].returns
        return max(returns, key=lambda record: returns[record].mean(), default=None)

    def _group(self, label: str, records: list[Record]) -> RunGroup:
        distinct = _distinct(records)
        for record in records:
            if record not in distinct:
                self.note(f"{record.folder} repeats the settings and the seed of another run, so it is not counted.")
        returns = {record: values for record in distinct if (values := self._returns(record)) is not None}
        group = RunGroup(label, records, returns)
        if not returns:
            return group
        group.iqm = estimate(statistics.interquartile_mean, group.scores)
        group.mean = estimate(lambda scores: scores.mean(-1), group.scores)
        episodes = min(map(len, returns.values()))
        table = np.array([values[:episodes] for values in returns.values()])
        for name, policy in _named(self._settings.baseline).items():
            played = self._baseline(policy, next(iter(returns)), episodes if self._evaluated else BASELINE_EPISODES)
            if played is not None:
                group.baselines[name] = float(played.mean())
                if self._evaluated:
                    group.leads[name] = statistics.paired_difference(table, played)
        return group

    def _returns(self, record: Record) -> np.ndarray | None:
        if self._settings.episodes:
            if not record.folder.policy.exists():
                return None
            options: dict[str, Any] = {"episodes": self._settings.episodes, "trust": self._settings.trust}
            return np.array(evaluate_as_in(record.run, record.run, **options).returns)
        if self._evaluated:
            return np.array(record.evaluation) if record.evaluation else None
        steps, _, returns = record.series.get(RETURNS[1], np.zeros((3, 0)))
        return returns[steps >= 0.9 * steps[-1]].mean(keepdims=True) if len(steps) else None

    def _baseline(self, policy: Any, record: Record, episodes: int) -> np.ndarray | None:
        roles = record.config.get("roles", {})
        opponents = {name: table["policy"] for name, table in roles.items() if "policy" in table}
        key = json.dumps([str(policy), episodes, opponents, *map(record.config.get, _DECIDE_THE_TASK)], default=str)
        if key not in self._played:
            options = {"episodes": episodes, "seed": 0 if self._settings.episodes else SEED}
            try:
                result = evaluate_as_in(record.run, policy, trust=self._settings.trust, **options)
                self._played[key] = np.array(result.returns)
            except TutelageError as error:
                if "baseline" in self._settings.model_fields_set:
                    raise
                self._played[key] = None
                self.note(f"The baseline {policy} is left out. {error}")
        return self._played[key]

    def note(self, text: str) -> None:
        logger.warning("%s", text)
        self.notes.append(text)


def _named(baselines: Sequence[Any]) -> dict[str, Any]:
    """Returns the baselines by name. Those that share one, as lambdas do, are told apart by primes."""
    named: dict[str, Any] = {}
    for policy in baselines:
        if policy != "none" and policy not in named.values():
            name = policy_code(policy).short_name or str(policy)
            named[unique_name(name, named)] = policy
    return named


def _distinct(records: list[Record]) -> list[Record]:
    """Returns, for each seed, the run that got furthest."""
    furthest = {record.config.get("seed"): record for record in sorted(records, key=lambda record: record.steps)}
    return [record for record in records if record in furthest.values()]


def _resampled(grid: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Interpolates a curve on a grid. Where the curve is denser, each point takes the mean of the values nearest it."""
    cells = np.searchsorted((grid[1:] + grid[:-1]) / 2, x)
    counts = np.bincount(cells, minlength=len(grid))
    sums = np.bincount(cells, y, len(grid))
    return np.where(counts > 1, sums / np.maximum(counts, 1), np.interp(grid, x, y))
