"""A few evenly spread frames of a video of any length."""

import math

import numpy as np
from PIL import Image


class FrameSampler:
    """Picks `count` evenly spread frames, at a `size` of (height, width), from a video whose length is not yet known.

    Frames are costly to draw, so it asks for ever fewer. Each that it gives is within a quarter of their spacing of its
    proper time, and exactly there if the video has the `expected` length.
    """

    def __init__(self, count: int, size: tuple[int, int], expected: int | None = None) -> None:
        self._count = count
        self._size = size
        self._exact = set(self._times(expected).tolist()) if expected else set()
        self._kept: dict[int, np.ndarray] = {}
        self._next: float = 0
        self.length = 0

    @property
    def wants_next(self) -> bool:
        return self.length == self._next or self.length in self._exact

    def add(self, frame: np.ndarray | None) -> None:
        """Takes the next frame. None will do unless `wants_next`."""
        if frame is not None and self.wants_next:
            self._kept[self.length] = resized(frame, self._size)
            gap = max(self.length // (2 * (self._count - 2)), 1) if self._count > 2 else math.inf
            self._next = self.length + gap
        self.length += 1

    def frames(self, last: np.ndarray) -> np.ndarray:
        """Returns frames from the first to the last, which is given again as it may not have been kept."""
        kept = self._kept | {self.length - 1: resized(last, self._size)}
        times = np.array(list(kept))
        nearest = times[abs(times - self._times(self.length)[:, None]).argmin(1)]
        return np.stack([kept[time] for time in nearest.tolist()])

    def _times(self, length: int) -> np.ndarray:
        return np.rint(np.linspace(length - 1, 0, self._count)[::-1]).astype(int)


def resized(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if frame.shape[:2] == size:
        return frame
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BOX))
