"""The counters of a run, and the numbers gathered for its next row of metrics."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tutelage.collect.source import Collected, Episodes
from tutelage.envs.runners.player_slot import SUCCESS_KEYS

REWARD_PER_STEP = "train/reward_per_step"
SUCCESS_RATE = "success_rate"
SUCCESS_COLUMNS = tuple(f"info/{key}" for key in SUCCESS_KEYS)


@dataclass
class Counters:
    """A run's counters, as plain values so that a checkpoint's header can hold them."""

    steps: int = 0
    turns: int = 0
    episodes: int = 0
    restarts: int = 0
    seconds: float = 0.0
    logged_at: int = 0
    evaluated_at: int = 0
    series: list[int] = field(default_factory=list)
    """The steps of the policies kept in policies/."""
    series_stride: int = 1
    sums: dict[str, list[float]] = field(default_factory=dict)
    """A total and a count for each metric since the last row."""
    timings: dict[str, float] = field(default_factory=dict)
    counts: list[str] = field(default_factory=list)
    """The counts (see `counts_among`) that training's episodes have mentioned so far."""
    eval_counts: list[str] = field(default_factory=list)
    """The same for the evaluations."""
    samples: bool = False
    """Whether the latest evaluation found that the policy should sample its actions by default."""

    def count(self, collected: Collected) -> None:
        self.turns += 1
        self.steps += collected.steps
        self.restarts += collected.restarts
        self.episodes += len(collected.episodes.get("index", ()))
        # The first row is the last rollout's, and padding has no reward.
        rewards = [np.asarray(rollout.steps.reward)[1:] for rollout in collected.rollouts.values()]
        self._add(REWARD_PER_STEP, sum(float(each.sum(dtype=np.float64)) for each in rewards), collected.steps)

        columns = episode_metrics(collected.episodes, self.counts)
        _, earlier_episodes = self.sums.get("episode/return", (0.0, 0))
        for name in counts_among(columns.keys() - self.counts):
            total, _ = self.sums.get(_row_name(name), (0.0, 0))
            self.sums[_row_name(name)] = [total, earlier_episodes]  # this row's earlier episodes had none
            self.counts.append(name)
        for name, values in columns.items():
            present = values[np.isfinite(values)]
            self._add(_row_name(name), float(present.sum()), len(present))

    def average_in(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isnan(value):
                self._add(name, value, 1)

    def spend(self, activity: str, seconds: float) -> None:
        self.seconds += seconds
        self.timings[activity] = self.timings.get(activity, 0.0) + seconds

    def crossed(self, every: int, since: int) -> bool:
        """Whether a multiple of `every` steps has been passed."""
        return self.steps // every > since // every

    def take_row(self) -> dict[str, float]:
        """Returns the means since the last row, and starts the next."""
        row: dict[str, float] = {"step": self.steps, "episodes": self.episodes, "restarts": self.restarts}
        row |= {name: total / count for name, (total, count) in sorted(self.sums.items()) if count}
        rate = (self.steps - self.logged_at) / max(sum(self.timings.values()), 1e-9)
        row |= {"time/seconds": self.seconds, "time/steps_per_second": rate}
        row |= {f"time/{activity}": seconds for activity, seconds in sorted(self.timings.items())}
        self.sums, self.timings, self.logged_at = {}, {}, self.steps
        return row

    def _add(self, name: str, total: float, count: int) -> None:
        before = self.sums.get(name, (0.0, 0))
        self.sums[name] = [before[0] + total, before[1] + count]


def episode_metrics(episodes: Episodes, known_counts: Iterable[str] = ()) -> Episodes:
    """Returns the columns worth averaging. A count is 0 where it is not mentioned, and any other number is NaN.

    `known_counts` names those that the environment has reported before, which these episodes may all lack.
    """
    if not episodes:
        return {}
    columns = {name: values for name, values in episodes.items() if name not in ("index", "capped")}
    absent = np.full(len(episodes["index"]), np.nan)
    success = absent
    for name in SUCCESS_COLUMNS:
        success = np.where(np.isnan(success), columns.get(name, absent), success)
    if not np.isnan(success).all():
        columns[SUCCESS_RATE] = (success > 0).astype(np.float64)
    for name in counts_among([*columns, *known_counts]):
        values = columns.get(name, absent)
        columns[name] = np.where(np.isnan(values), 0.0, values)
    if SUCCESS_RATE not in columns:  # the environment has tasks, but has never said that one succeeded or failed
        return {name: values for name, values in columns.items() if not name.startswith("success/")}
    return columns


def counts_among(names: Iterable[str]) -> list[str]:
    """Returns the metrics that are counts: successes, and sums over an episode. Environments often omit a 0."""
    return sorted({name for name in names if name in (SUCCESS_RATE, *SUCCESS_COLUMNS) or name.startswith("info_sum/")})


def seems_endless(return_at: float, steps: float) -> bool:
    """Whether returns say too little, because the last was logged in the first half of the steps so far."""
    return return_at < steps / 2


def _row_name(column: str) -> str:
    return column if "/" in column else f"episode/{column}"
