"""Random keys as a function of the seed and a count, so that there is no generator to save."""

import zlib
from typing import Any

import numpy as np


def for_group(keys: Any, number: int) -> Any:
    """Returns different raw keys for each of several groups that act on the same row."""
    return keys ^ np.array([0, number], np.uint32)


class Keys:
    """An endless sequence of raw JAX keys for one purpose. Threefry gives independent samples for any two keys."""

    def __init__(self, seed: int, purpose: str) -> None:
        self._origin = np.random.SeedSequence([seed, zlib.crc32(purpose.encode())]).generate_state(1, np.uint64)

    def take(self, start: int, count: int) -> np.ndarray:
        """Returns consecutive keys from `start`, shaped (count, 2)."""
        numbers = self._origin + np.arange(start, start + count, dtype=np.uint64)
        return numbers.view(np.uint32).reshape(count, 2)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.take(index, 1)[0]
