"""Running statistics that standardise each entry of an observation, whatever its scale and its outliers.

For ordinary data they are the running mean and standard deviation. They depart from those in three cases:

- Rare values far from all others, such as a sensor's -9999, are kept out of the mean and deviation. They get a range of
  their own beyond that of the bulk, in which they can still be told apart.
- An entry that is nearly always the same has a tiny deviation, which is raised to a share of its typical change.
- An entry that has never changed gives 0, because nothing was learnt about its changes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.spaces import ABSOLUTE_ROUNDING, LARGEST_VALUE

RELATIVE_ROUNDING = 1e-7
"""A smaller share of a float32 is its rounding."""
FENCE = 30
"""An outlier lies more than this many typical gaps from the bulk."""
FEW_VALUES = 10_000
"""Up to this many, the statistics are quick to start again, since little has been learnt with them."""
RARE, RARE_IF_ALIKE = 0.01, 0.25
"""Outliers are set apart up to this share of all values: if they vary, and if they are one code for "no reading"."""
KNEE, KNEE_BEFORE_OUTLIERS, TAIL_LENGTH, TAIL_SLOPE = 10.0, 4.0, 10.0, 1 / 3
"""Past the knee, in deviations, standardised values go on at a lower slope for the tail's length."""


class Population(NamedTuple):
    """The count, mean and variance of some of each entry's values."""

    size: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, rows: Array, members: Array) -> "Population":
        """Returns the moments of each column of `rows`, over the values that `members` marks."""
        size = members.sum(0, dtype=jnp.float32)
        weights = members / jnp.maximum(size, 1)
        # Measuring from a member keeps float32 accurate far from zero.
        origin = jnp.where(size > 0, jnp.where(members, rows, -jnp.inf).max(0), 0.0)
        offsets = jnp.where(members, rows - origin, 0.0)
        offset = (weights * offsets).sum(0)
        return cls(size, origin + offset, (weights * (offsets - offset) ** 2).sum(0))

    def joined(self, other: "Population") -> "Population":
        """Returns the moments of both together, by the pairwise formula of Chan, Golub and LeVeque (1979)."""
        size = self.size + other.size
        # A GPU's x / x can fall short of 1, which would let the first shift, however large, into the variance.
        share = jnp.where(self.size > 0, other.size / jnp.maximum(size, 1), 1.0)
        shift = other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * shift * shift
        return Population(size, jnp.where(self.size > 0, self.mean + share * shift, other.mean), variance)

    @property
    def deviation(self) -> Array:
        """The standard deviation."""
        return jnp.sqrt(self.variance)


class Statistics(NamedTuple):
    """The running moments of each entry, with its outliers kept apart from the bulk of its values."""

    bulk: Population
    outliers: Population
    gaps: Population
    """The moments of the log of the difference between two unequal values, which a few outliers hardly move."""

    @property
    def typical_gap(self) -> Array:
        """The geometric mean of the gaps, or 0 before there is one."""
        return jnp.where(self.gaps.size > 0, jnp.exp(self.gaps.mean), 0.0)

    def updated(self, rows: Array, valid: Array) -> "Statistics":
        """Returns the statistics with the valid ones of rows shaped (count, size) added."""
        differences = abs(rows - rows[::-1])
        unequal = (valid & valid[::-1])[:, None] & (differences > 4 * _rounding(rows))
        count = unequal.sum(0, dtype=jnp.float32)
        mean_log = jnp.log(jnp.where(unequal, differences, 1.0)).sum(0) / jnp.maximum(count, 1)
        gaps = self.gaps.joined(Population(count, mean_log, jnp.zeros_like(count)))
        fence = jnp.where(gaps.size > 0, FENCE * jnp.exp(gaps.mean), jnp.inf)

        # A bulk this wide took in outliers before the entry's true changes had been seen, so it starts again.
        spoilt = self.bulk.deviation > fence * jnp.where(self.bulk.size < FEW_VALUES, 1 / 3, FENCE)
        bulk = self.bulk._replace(size=jnp.where(spoilt, 0.0, self.bulk.size))
        centre = jnp.where(bulk.size > 0, bulk.mean, rows[jnp.argmax(valid)])
        near = abs(rows - centre) <= fence
        bulk = bulk.joined(Population.of(rows, valid[:, None] & near))
        outliers = self.outliers.joined(Population.of(rows, valid[:, None] & ~near))

        # The first values may have been the odd ones.
        swap = (outliers.size > bulk.size) & (outliers.deviation < fence)
        bulk, outliers = jax.tree.map(lambda a, b: jnp.where(swap, b, a), (bulk, outliers), (outliers, bulk))
        return Statistics(bulk, outliers, gaps)


class Scaling(NamedTuple):
    """An outlier-robust standardisation of the last axis. It is two arrays, since each adds to the cost of a call."""

    curve: Array
    """Rows for the centre, the deviation, the gain (0 for a constant entry), the knee and the tail's slope."""
    statistics: Array

    @classmethod
    def start(cls, size: int) -> "Scaling":
        """Returns the scaling of this many entries before it has seen any values."""
        curve = jnp.array([0.0, 1.0, 1.0, KNEE, TAIL_SLOPE])
        return cls(jnp.tile(curve[:, None], size), jnp.zeros((3, 3, size)))

    @property
    def centre(self) -> Array:
        """The value of each entry that is standardised to 0."""
        return self.curve[0]

    @property
    def deviation(self) -> Array:
        """The standard deviation of each entry, or 1 for one that has never changed."""
        return self.curve[1]

    def standardize(self, values: Array, bounded: bool = True) -> Array:
        """Returns z-scores for values shaped (..., size). If `bounded`, their tails are compressed and clipped."""
        centre, _, gain, knee, slope = self.curve
        scores = (_in_range(values) - centre) * gain
        if not bounded:
            return scores
        inner = jnp.clip(scores, -knee, knee)
        return inner + jnp.clip((scores - inner) * slope, -TAIL_LENGTH, TAIL_LENGTH)

    def restored(self, scores: Array) -> Array:
        """Returns the values that have these z-scores. The inverse of `standardize` without bounds."""
        return self.centre + jnp.where(self.curve[2] > 0, scores * self.deviation, 0.0)

    def updated(self, rows: Array, valid: Array, largest_gap: float, hide_constants: bool) -> "Scaling":
        """Adds the valid ones of rows shaped (count, size). A typical gap spans at most `largest_gap` deviations."""
        statistics = Statistics(*(Population(*rows) for rows in self.statistics)).updated(_in_range(rows), valid)
        curve = _curve(statistics, largest_gap, hide_constants)
        return Scaling(jnp.where(valid.any(), curve, self.curve), jnp.array(statistics))

    def shifted(self, shift: Array) -> "Scaling":
        """Returns the same scaling for values that are greater by `shift`."""
        return Scaling(self.curve.at[0].add(shift), self.statistics.at[:2, 1].add(shift))

    def forgetful(self, most: float) -> "Scaling":
        """Returns the scaling with all that it has seen counting as at most `most` values, so new ones soon move it."""
        sizes = self.statistics[:, 0]
        kept = jnp.minimum(most / jnp.maximum(sizes[0] + sizes[1], 1), 1.0)
        return self._replace(statistics=self.statistics.at[:, 0].set(sizes * kept))


def _curve(statistics: Statistics, largest_gap: float, hide_constants: bool) -> Array:
    bulk, outliers, _ = statistics
    whole = bulk.joined(outliers)
    least = statistics.typical_gap / largest_gap
    narrow = jnp.maximum(jnp.maximum(bulk.deviation, least), ABSOLUTE_ROUNDING)
    wide = jnp.maximum(whole.deviation, narrow)
    distance = abs(outliers.mean - bulk.mean)

    # How far the outliers are set apart, from 0 to 1. It changes smoothly, so that a network's inputs never jump.
    rare = jnp.where(outliers.deviation < 0.1 * distance, RARE_IF_ALIKE, RARE)
    rarity = jnp.clip(2 - outliers.size / jnp.maximum(whole.size, 1) / rare, 0, 1)
    harm = jnp.clip(jnp.log(wide / narrow) / jnp.log(2.0) - 1, 0, 1)
    apart = rarity * harm

    deviation = wide * (narrow / wide) ** apart
    centre = jnp.where(apart > 0, bulk.mean + (1 - apart) * deviation / wide * (whole.mean - bulk.mean), whole.mean)
    knee = KNEE + apart * (KNEE_BEFORE_OUTLIERS - KNEE)
    reach = (distance + outliers.deviation) / deviation
    slope = jnp.where(apart > 0, jnp.minimum(KNEE_BEFORE_OUTLIERS / reach, TAIL_SLOPE), TAIL_SLOPE)

    constant = deviation <= _rounding(centre)
    deviation = jnp.where(constant, 1.0, deviation)
    gain = jnp.where(constant & hide_constants, 0.0, 1 / deviation)
    return jnp.stack([centre, deviation, gain, knee, slope])


def _in_range(values: Array) -> Array:
    return jnp.clip(values.astype(jnp.float32), -LARGEST_VALUE, LARGEST_VALUE)


def _rounding(values: Array) -> Array:
    return jnp.maximum(RELATIVE_ROUNDING * abs(values), ABSOLUTE_ROUNDING)
