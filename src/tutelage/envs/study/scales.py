"""Observations whose changes 32 bits would lose, found from a few samples of them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tutelage.core.roles import PlayerSpecs
from tutelage.core.spaces import ABSOLUTE_ROUNDING, LARGEST_VALUE, Part
from tutelage.envs.runners.runner import EnvRunner

FINEST_CHANGE = 1e-4
"""The share of an entry's size below which its changes have it stored relative to an origin."""
ROUNDING = 1e-14
"""The relative change below which a change is the rounding of 64 bits."""


class Samples:
    """Observations as the environment gave them, by role and part."""

    def __init__(self, specs: PlayerSpecs) -> None:
        self._specs = specs
        self._values: dict[tuple[str, Part], list[np.ndarray]] = defaultdict(list)

    def add(self, runner: EnvRunner) -> None:
        for slot in runner.acting():
            for part in slot.spaces.observation.leaves:
                if part.kind == "Box" and not part.image_layout:
                    values = np.array(part.select(slot.observation), np.float64)
                    self._values[self._specs.players[slot.player], part].append(values.ravel())

    def origins(self) -> dict[str, dict[str, np.ndarray]]:
        origins: dict[str, dict[str, np.ndarray]] = {}
        for role, part, first, median, change in self._scales():
            if part.dtype == part.stored_dtype or part.dtype.itemsize < 4:
                continue
            with np.errstate(over="ignore"):
                width = (part.high - part.low).ravel()
            fine = FINEST_CHANGE * abs(median)
            needed = ((change > ROUNDING * abs(median)) & (change < fine)) | ((width > 0) & (width < fine))
            # The first value does not depend on how long the study took, but it may be an outlier.
            origin = np.where(needed, np.where(abs(first - median) < fine, first, median), 0.0)
            if origin.any():
                origins.setdefault(role, {})[part.name] = origin.reshape(part.shape)
        return origins

    def problem(self) -> str:
        for _, part, _, median, change in self._scales():
            if (huge := (abs(median) > LARGEST_VALUE) & (change > FINEST_CHANGE * abs(median))).any():
                entry = huge.argmax()
                return f"{part.name}[{entry}] is about {median[entry]:.0e}; give it in units that keep it below 1e17"
        return ""

    def warnings(self) -> Iterator[str]:
        for (_, part), values in self._values.items():
            spread = np.ptp(values, axis=0)
            if (tiny := (spread > 0) & (spread < 4 * ABSOLUTE_ROUNDING)).any():
                yield (
                    f"{part.name}[{tiny.argmax()}] changes by about {spread[tiny.argmax()]:.0e}, which is taken for "
                    "rounding and ignored. If it is a signal, give it in smaller units."
                )

    def _scales(self) -> Iterator[tuple[str, Part, np.ndarray, np.ndarray, np.ndarray]]:
        """Yields each part's first value, its median, and the median distance of the other values from that."""
        for (role, part), values in self._values.items():
            median = np.quantile(values, 0.5, axis=0, method="nearest")
            distances = np.sort(abs(values - median), axis=0)
            equal = (distances == 0).sum(0)
            rank = np.minimum((equal + len(values)) // 2, len(values) - 1)
            yield role, part, values[0], median, distances[rank, np.arange(part.size)]
