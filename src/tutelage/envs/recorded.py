"""Recorded episodes as a script that takes their actions again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tutelage.core.actions import ActionSpace
from tutelage.core.errors import UsageError
from tutelage.util.files import read_arrays

SUFFIX = ".npz"


class Recorded:
    def __init__(self, path: Path) -> None:
        self.arrays = read_arrays(path)
        if not {"seed", "last", "reward"} <= self.arrays.keys():
            raise UsageError(f"{path} does not say how its episodes began. Record them with tutelage eval --record.")
        self.seed = int(self.arrays["seed"])
        self.episodes = episodes_in(self.arrays)

    def action(self, seed: int, decision: int, space: ActionSpace) -> Any:
        """An episode that outlasts its record repeats the last action."""
        rows = self.episodes[seed - self.seed]
        row = rows[min(decision, len(rows) - 2)]
        return space.assemble({part.name: self.arrays[part.name][row] for part in space.parts})

    def differing(self, again: Mapping[str, np.ndarray], seed: int) -> list[int]:
        """The seeds of the episodes that now gave other rewards."""
        seeds = []
        for own, rows in enumerate(episodes_in(again), seed):
            then, now = self.arrays["reward"][self.episodes[own - self.seed]], again["reward"][rows]
            if len(then) != len(now) or not np.allclose(then, now, 1e-4, 1e-5):
                seeds.append(own)
        return seeds


def episodes_in(arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return np.split(np.arange(len(arrays["last"])), np.flatnonzero(arrays["last"]) + 1)[:-1]
