"""Statistics for a handful of runs, after Agarwal et al. (2021). Intervals are 95% percentile bootstraps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

RESAMPLES, CURVE_RESAMPLES = 2000, 500
TAILS = (2.5, 97.5)


class Estimate(NamedTuple):
    value: float
    low: float = np.nan
    """NaN where there is nothing to resample."""
    high: float = np.nan


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Over the last axis: the mean without the lowest and the highest quarter."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1)


def chance_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """That one of our runs beats one of theirs, with a tie as a half: the Mann-Whitney U over its largest value."""
    return (np.sign(ours[..., :, None] - theirs[..., None, :]).mean((-2, -1)) + 1) / 2


def estimate(statistic: Callable[..., np.ndarray], *samples: np.ndarray, resamples: int = RESAMPLES) -> Estimate:
    """Each sample is resampled on its own."""
    value, generator = float(statistic(*samples)), np.random.default_rng(0)
    if min(map(len, samples)) < 2:
        return Estimate(value)
    drawn = [generator.choice(sample, (resamples, len(sample))) for sample in samples]
    blocks = [statistic(*(its[start : start + 100] for its in drawn)) for start in range(0, resamples, 100)]
    return Estimate(value, *np.percentile(np.concatenate(blocks), TAILS))


def paired_difference(returns: np.ndarray, baseline: np.ndarray) -> Estimate:
    """For returns shaped (run, episode), and a baseline's on the same episodes. Both axes are resampled."""
    differences, generator = returns - baseline, np.random.default_rng(0)
    if differences.size < 2:
        return Estimate(float(differences.mean()))
    runs, episodes = (_shares(count, RESAMPLES, generator) for count in differences.shape)
    return Estimate(float(differences.mean()), *np.percentile((runs @ differences * episodes).sum(1), TAILS))


def mean_curve(curves: np.ndarray) -> np.ndarray:
    """The mean, its interval and the count of runs, shaped (4, point). A curve is NaN where it is absent."""
    present, values = ~np.isnan(curves), np.nan_to_num(curves)
    result = np.full((4, curves.shape[1]), np.nan)
    for pattern in np.unique(present.T, axis=0):
        points = np.equal(present.T, pattern).all(1)
        if count := pattern.sum():
            result[0, points] = values[pattern][:, points].mean(0)
        if count > 1:
            means = _shares(count, CURVE_RESAMPLES, np.random.default_rng(0)) @ values[pattern][:, points]
            result[1:3, points] = np.percentile(means, TAILS, 0)
        result[3, points] = count
    return result


def _shares(count: int, resamples: int, generator: np.random.Generator) -> np.ndarray:
    return generator.multinomial(count, np.full(count, 1 / count), resamples) / count
