"""Cells of an observation space: observations that are the same, or nearly so, get one hash."""

from typing import NamedTuple

import numpy as np

from tutelage.core.spaces import Space

MOST_AXES = 6
"""More real numbers than this are projected onto as many random directions, or no cell would be visited twice."""
PICTURE_SIDE = 8


class Spread(NamedTuple):
    """The running moments of an observation's real numbers, which set the size of a cell."""

    seen: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class CellCoder:
    """Hashes whole numbers as they are, and real numbers and images on a grid of about half a standard deviation."""

    def __init__(self, space: Space) -> None:
        self._exact = [part for part in space.parts if part.dtype.kind in "biu" and not part.image_layout]
        self._real = [part for part in space.vectors if part.dtype.kind == "f"]
        self._pictures = space.pictures
        blank = {part.name: np.zeros((1, *part.shape)) for part in space.parts}
        self._size = self._reals(blank).shape[1]
        generator = np.random.default_rng(0)
        self._directions = generator.standard_normal((self._size, MOST_AXES)) if self._size > MOST_AXES else None
        integers = sum(part.size for part in self._exact) + min(self._size, MOST_AXES)
        self._multipliers = generator.integers(2**63, size=integers, dtype=np.uint64) * 2 + 1

    def initial_spread(self) -> Spread:
        return Spread(np.array(0), np.zeros(self._size), np.zeros(self._size))

    def __call__(self, spread: Spread, observation: dict[str, np.ndarray]) -> tuple[Spread, np.ndarray]:
        """Returns the spread with these observations added, and their hashes. Each part is shaped (row, ...)."""
        reals = self._reals(observation)
        if len(reals):
            share = len(reals) / (spread.seen + len(reals))
            shift = reals.mean(0) - spread.mean
            variance = (1 - share) * (spread.variance + share * shift**2) + share * reals.var(0)
            spread = Spread(spread.seen + len(reals), spread.mean + share * shift, variance)
        varies = spread.variance > 0
        # Widths are powers of 2, so that the grid stays put while the moments drift.
        scaled = reals * varies / 2 ** np.round(np.log2(np.where(varies, spread.variance, 1)) / 2 - 1)
        if self._directions is not None:
            scaled = scaled @ self._directions / (2 * np.sqrt(max(varies.sum(), 1)))
        columns = [observation[part.name].reshape(len(reals), part.size) for part in self._exact]
        integers = np.concatenate(
            [*columns, np.floor(scaled).clip(-(2**62), 2**62)], 1, dtype=np.int64, casting="unsafe"
        )
        return spread, integers.view(np.uint64) @ self._multipliers

    def _reals(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        rows = len(next(iter(observation.values())))
        columns = [observation[part.name].reshape(rows, part.size) for part in self._real]
        if not rows:
            return np.zeros((0, self._size))
        for part in self._pictures:
            height, width = (side // PICTURE_SIDE for side in part.picture_shape[:2])
            pictures = part.as_picture(observation[part.name])[:, : height * PICTURE_SIDE, : width * PICTURE_SIDE]
            blocks = pictures.reshape(rows, PICTURE_SIDE, height, PICTURE_SIDE, width * part.picture_shape[2])
            columns.append(blocks.sum(2, np.float32).sum(-1).reshape(rows, PICTURE_SIDE**2))
        return np.concatenate([np.zeros((rows, 0)), *columns], 1)
