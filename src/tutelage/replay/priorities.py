"""A sum tree, for sampling rows in proportion to their priorities."""

import numpy as np

FAN_OUT = 32


class SumTree:
    """A sum tree that is wide and shallow, because each level costs a few NumPy calls whatever its size.

    Sums are always recomputed from their parts, so they never drift, and a restored tree is the same tree.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))
        self.leaves = self._levels[0].reshape(-1)

    def set(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        self.leaves[indices] = priorities
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            indices = np.unique(indices // FAN_OUT)
            above.reshape(-1)[indices] = below[indices].sum(-1)

    def find(self, uniforms: np.ndarray) -> np.ndarray:
        """Returns the leaves at which the running sum passes these shares of the total, each in [0, 1)."""
        indices, rows = np.zeros(len(uniforms), np.int64), np.arange(len(uniforms))
        remaining = uniforms * self._levels[-1].sum()
        for level in reversed(self._levels):
            parts = level[indices]
            sums = parts.cumsum(-1)
            remaining = np.clip(remaining, 0, np.nextafter(sums[:, -1], 0))  # rounding must not reach an empty leaf
            child = (sums <= remaining[:, None]).sum(-1)
            remaining -= sums[rows, child] - parts[rows, child]
            indices = indices * FAN_OUT + child
        return indices
