"""A few evenly spread frames of a video of any length."""

import numpy as np
from PIL import Image

LEAST_KEPT = 64


class FrameSampler:
    """Keeps every nth frame at a `size` of (height, width), and doubles n whenever it has too many."""

    def __init__(self, count: int, size: tuple[int, int]) -> None:
        self._count = count
        self._size = size
        self._kept: list[np.ndarray] = []
        self._stride = 1
        self.length = 0

    @property
    def wants_next(self) -> bool:
        return self.length % self._stride == 0

    def add(self, frame: np.ndarray | None) -> None:
        """Takes the next frame. None will do unless `wants_next`."""
        if frame is not None and self.wants_next:
            self._kept.append(resized(frame, self._size))
        self.length += 1
        if len(self._kept) > 2 * max(LEAST_KEPT, 4 * self._count):
            self._kept = self._kept[::2]
            self._stride *= 2

    def frames(self, last: np.ndarray) -> np.ndarray:
        """Returns frames from the first to the last, which is given again as it may not have been kept."""
        chosen = np.rint(np.linspace(0, self.length - 1, self._count)[:-1] / self._stride).astype(int)
        return np.stack([*(self._kept[index] for index in chosen), resized(last, self._size)])


def resized(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if frame.shape[:2] == size:
        return frame
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BOX))
