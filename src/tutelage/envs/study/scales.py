"""Observations whose changes 32 bits would lose, found from a few samples of them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tutelage.core.roles import PlayerSpecs
from tutelage.core.spaces import ABSOLUTE_ROUNDING, LARGEST_VALUE, Part
from tutelage.envs.runners.runner import EnvRunner

FINEST_CHANGE = 1e-4
"""An entry whose changes are a smaller share of its size is stored relative to an origin."""
ROUNDING = 1e-14
"""Relative changes below this are the rounding of 64 bits."""


class Samples:
    """Observations as the environment gave them, by role and part."""

    def __init__(self, specs: PlayerSpecs) -> None:
        self._specs = specs
        self._values: dict[tuple[str, Part], list[np.ndarray]] = defaultdict(list)

    def add(self, runner: EnvRunner) -> None:
        for slot in runner.acting():
            for part in filter(_is_vector, slot.spaces.observation.leaves):
                values = np.array(part.select(slot.observation), np.float64)
                self._values[self._specs.players[slot.player], part].append(values.ravel())

    def origins(self) -> dict[str, dict[str, np.ndarray]]:
        origins: dict[str, dict[str, np.ndarray]] = {}
        for role, part, first, middle, change in self._scales():
            if part.dtype == part.stored_dtype or part.dtype.itemsize < 4:
                continue
            with np.errstate(over="ignore"):
                width = (part.high - part.low).ravel()
            fine = FINEST_CHANGE * abs(middle)
            needed = ((change > ROUNDING * abs(middle)) & (change < fine)) | ((width > 0) & (width < fine))
            # The first value does not depend on how long the study took, but it may be an outlier.
            origin = np.where(needed, np.where(abs(first - middle) < fine, first, middle), 0.0)
            if origin.any():
                origins.setdefault(role, {})[part.name] = origin.reshape(part.shape)
        return origins

    def problem(self) -> str:
        for _, part, _, middle, change in self._scales():
            if (huge := (abs(middle) > LARGEST_VALUE) & (change > FINEST_CHANGE * abs(middle))).any():
                entry = huge.argmax()
                return f"{part.name}[{entry}] is about {middle[entry]:.0e}; give it in units that keep it below 1e17"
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
        """For each part's entries: the first value, the median, and the median distance of the others from that."""
        for (role, part), values in self._values.items():
            middle = np.quantile(values, 0.5, axis=0, method="nearest")
            distances = np.sort(abs(values - middle), axis=0)
            equal = (distances == 0).sum(0)
            rank = np.minimum((equal + len(values)) // 2, len(values) - 1)
            yield role, part, values[0], middle, distances[rank, np.arange(part.size)]


def _is_vector(part: Part) -> bool:
    return part.kind == "Box" and not part.image_layout
