"""Statistics for a handful of runs, after Agarwal et al. (2021). Intervals are 95% percentile bootstraps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

RESAMPLES, CURVE_RESAMPLES = 2000, 500
TAILS = (2.5, 97.5)


class Estimate(NamedTuple):
    """A point estimate and its confidence interval, whose ends are NaN where there is nothing to resample."""

    value: float
    low: float = np.nan
    high: float = np.nan


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Returns the IQM over the last axis: the mean without the lowest and the highest quarter."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1)


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Returns how often one of our runs beats one of theirs, with a tie as a half: the normalised Mann-Whitney U."""
    return (np.sign(ours[..., :, None] - theirs[..., None, :]).mean((-2, -1)) + 1) / 2


def estimate(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> Estimate:
    """Returns a statistic with its bootstrap interval. Each sample is resampled on its own."""
    value = float(statistic(*samples))
    if min(map(len, samples)) < 2:
        return Estimate(value)
    generator = np.random.default_rng(0)
    resampled = [generator.choice(sample, (RESAMPLES, len(sample))) for sample in samples]
    blocks = [statistic(*(rows[start : start + 100] for rows in resampled)) for start in range(0, RESAMPLES, 100)]
    return Estimate(value, *np.percentile(np.concatenate(blocks), TAILS))


def paired_difference(returns: np.ndarray, baseline: np.ndarray) -> Estimate:
    """Estimates the lead of returns shaped (run, episode) over a baseline's on those episodes, resampling both axes."""
    differences = returns - baseline
    generator = np.random.default_rng(0)
    if differences.size < 2:
        return Estimate(float(differences.mean()))
    runs, episodes = (_bootstrap_weights(count, RESAMPLES, generator) for count in differences.shape)
    return Estimate(float(differences.mean()), *np.percentile((runs @ differences * episodes).sum(1), TAILS))


def mean_curve(curves: np.ndarray) -> np.ndarray:
    """Returns the mean, its interval and the count of runs, shaped (4, point). A curve is NaN where it is absent."""
    present = ~np.isnan(curves)
    result = np.full((4, curves.shape[1]), np.nan)
    for pattern in np.unique(present.T, axis=0):
        points = np.equal(present.T, pattern).all(1)
        values = np.nan_to_num(curves[pattern])[:, points]
        if count := pattern.sum():
            result[0, points] = values.mean(0)
        if count > 1:
            means = _bootstrap_weights(count, CURVE_RESAMPLES, np.random.default_rng(0)) @ values
            result[1:3, points] = np.percentile(means, TAILS, 0)
        result[3, points] = count
    return result


def _bootstrap_weights(count: int, resamples: int, generator: np.random.Generator) -> np.ndarray:
    return generator.multinomial(count, np.full(count, 1 / count), resamples) / count
