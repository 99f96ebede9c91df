"""Averages that leave padding out, and running moments."""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

LOSSES = "loss/"
FEWEST_TO_STANDARDIZE = 8


def masked_mean(values: Array, valid: Array) -> Array:
    """Returns the mean of the valid values, or 0 if there are none."""
    return jnp.where(valid, values, 0.0).sum() / jnp.maximum(valid.sum(), 1)


def masked_variance(values: Array, valid: Array) -> Array:
    """Returns the variance of the valid values."""
    return masked_mean((values - masked_mean(values, valid)) ** 2, valid)


def standardized(values: Array, valid: Array) -> Array:
    """Returns the values with a mean of 0 and a standard deviation of 1, as advantages are normalised.

    One value less its own mean is always 0, and two are always -1 and 1. So a handful are left as they are.
    """
    scores = (values - masked_mean(values, valid)) / (jnp.sqrt(masked_variance(values, valid)) + 1e-8)
    return jnp.where(valid.sum() >= FEWEST_TO_STANDARDIZE, scores, values)


def explained_variance(predictions: Array, targets: Array, valid: Array) -> Array:
    """Returns the explained variance: 1 for perfect predictions, 0 for ones no better than the targets' mean."""
    total = masked_variance(targets, valid)
    return jnp.where(total > 1e-12, 1 - masked_variance(targets - predictions, valid) / total, 0.0)


class Moments(NamedTuple):
    """The running mean and variance of everything seen so far, for each entry of the last axis."""

    seen: Array
    mean: Array
    variance: Array

    @classmethod
    def start(cls, size: int) -> "Moments":
        """Returns the moments of this many entries before any values: a mean of 0 and a variance of 1."""
        return cls(jnp.zeros(()), jnp.zeros(size), jnp.ones(size))

    def updated(self, values: Array, valid: Array) -> "Moments":
        """Adds rows shaped (count, size), by the pairwise formula of Chan, Golub and LeVeque (1979)."""
        added = valid.sum()
        weights = (valid / jnp.maximum(added, 1))[:, None]
        # Measuring from one real sample keeps float32 accurate for values far from zero.
        origin = values[jnp.argmax(valid)]
        offsets = jnp.where(valid[:, None], values - origin, 0.0)
        offset = (weights * offsets).sum(0)
        variance = (weights * (offsets - offset) ** 2).sum(0)

        # A GPU's x / x can fall short of 1, which would let the first shift, however large, into the variance.
        share = jnp.where(self.seen > 0, added / jnp.maximum(self.seen + added, 1), added > 0)
        shift = jnp.where(added > 0, origin + offset - self.mean, 0.0)
        pooled = (1 - share) * self.variance + share * variance + share * (1 - share) * shift * shift
        return Moments(self.seen + added, self.mean + share * shift, pooled)

    def standardize(self, values: Array) -> Array:
        """Returns the z-scores of values shaped (..., size)."""
        return (values - self.mean) / self.deviation

    @property
    def deviation(self) -> Array:
        """The standard deviation, which is never quite 0."""
        rounding = (1e-6 * self.mean) ** 2  # or float32's own noise would pass for a signal
        return jnp.sqrt(self.variance + rounding + 1e-10)

    @property
    def magnitude(self) -> Array:
        """The root mean square, or 1 while everything seen was zero."""
        square = self.variance + self.mean**2
        return jnp.where(square > 0, jnp.sqrt(square), 1.0)


def counted(names: Iterable[str], values: Array) -> Array:
    """Returns metrics' values and counts, stacked, to be summed for their means. NaN counts only in a loss."""
    counts = ~jnp.isnan(values) | np.array([name.startswith(LOSSES) for name in names], bool)
    return jnp.stack([jnp.where(counts, values, 0.0), counts])
