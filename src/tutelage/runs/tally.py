"""The counters of a run, and the numbers gathered for its next row of metrics."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tutelage.collect.collector import Episodes, Harvest
from tutelage.collect.seat import SUCCESS_KEYS


@dataclass
class Tally:
    """Plain values, so that a checkpoint's header can hold them."""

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

    def count(self, harvest: Harvest) -> None:
        self.turns += 1
        self.steps += harvest.steps
        self.restarts += harvest.restarts
        self.episodes += len(harvest.episodes.get("index", ()))
        for name, values in episode_metrics(harvest.episodes).items():
            present = values[np.isfinite(values)]
            self._add(name if "/" in name else f"episode/{name}", float(present.sum()), len(present))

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


def episode_metrics(episodes: Episodes) -> Episodes:
    """The columns worth averaging. An episode that does not mention success, where others do, had none."""
    columns = {name: values for name, values in episodes.items() if name not in ("index", "capped")}
    for key in SUCCESS_KEYS:
        if f"info/{key}" in episodes:
            return columns | {"success_rate": (episodes[f"info/{key}"] > 0).astype(np.float64)}
    return columns
