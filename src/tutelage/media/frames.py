"""A few evenly spread frames of a film of any length."""

import numpy as np
from PIL import Image

LEAST_KEPT = 64


class FrameSampler:
    """Keeps every nth frame, and doubles n whenever it has too many."""

    def __init__(self, count: int, size: tuple[int, int]) -> None:
        """`size` is the height and the width."""
        self._count, self._size = count, size
        self._kept: list[np.ndarray] = []
        self._stride, self.length = 1, 0

    @property
    def wants_next(self) -> bool:
        return self.length % self._stride == 0

    def add(self, frame: np.ndarray | None) -> None:
        """None will do for a frame that it does not want."""
        if frame is not None and self.wants_next:
            self._kept.append(resized(frame, self._size))
        self.length += 1
        if len(self._kept) > 2 * max(LEAST_KEPT, 4 * self._count):
            self._kept, self._stride = self._kept[::2], 2 * self._stride

    def frames(self, last: np.ndarray) -> np.ndarray:
        """From the first frame to the last, which is given again as it may not have been kept."""
        chosen = np.rint(np.linspace(0, self.length - 1, self._count)[:-1] / self._stride).astype(int)
        return np.stack([*(self._kept[index] for index in chosen), resized(last, self._size)])


def resized(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if frame.shape[:2] == size:
        return frame
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BOX))
