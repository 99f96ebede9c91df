"""How a run's training episodes went, tenth by tenth, from its rows of metrics."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tutelage.runs.store.metrics import Row

FEWEST_ROWS = 10
"""With fewer rows in which an episode ended, a trend cannot be told from noise."""


class Tenth(NamedTuple):
    """The mean of a metric over a tenth of a run, and its standard error."""

    mean: float
    error: float


def tenths(rows: Sequence[Row], name: str) -> list[Tenth]:
    """Returns a metric over each tenth of the rows that have it, or nothing if those are too few."""
    values = np.array([row[name] for row in rows if name in row])
    if len(values) < FEWEST_ROWS:
        return []
    found = []
    for part in np.array_split(np.arange(len(values)), 10):
        # Differences between neighbours measure the noise and leave a trend out.
        noise = np.diff(values[max(part[0] - 2, 0) : part[-1] + 3]).std() / math.sqrt(2)
        found.append(Tenth(float(values[part].mean()), float(noise) / math.sqrt(len(part))))
    return found


def earliest(rows: Sequence[Row], name: str) -> float:
    """Returns a metric's first value, which for a new policy is about that of random play."""
    return next(row[name] for row in rows if name in row)
