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
    """The episodes in a file that an evaluation recorded."""

    def __init__(self, path: Path) -> None:
        self.arrays = read_arrays(path)
        if not {"seed", "last", "reward"} <= self.arrays.keys():
            raise UsageError(f"{path} does not say how its episodes began. Record them with tutelage eval --record.")
        self.seed = int(self.arrays["seed"])
        self.episodes = episodes_in(self.arrays)

    def action(self, seed: int, decision: int, space: ActionSpace) -> Any:
        """Returns a recorded action. An episode that outlasts its record repeats the last one."""
        rows = self.episodes[seed - self.seed]
        row = rows[min(decision, len(rows) - 2)]
        return space.assemble({part.name: self.arrays[part.name][row] for part in space.parts})

    def differing(self, again: Mapping[str, np.ndarray], seed: int) -> list[int]:
        """Returns the seeds of the episodes that gave other rewards when they were played again."""
        seeds = []
        for episode_seed, rows in enumerate(episodes_in(again), seed):
            then, now = self.arrays["reward"][self.episodes[episode_seed - self.seed]], again["reward"][rows]
            if len(then) != len(now) or not np.allclose(then, now, rtol=1e-4, atol=1e-5):
                seeds.append(episode_seed)
        return seeds


def episodes_in(arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return np.split(np.arange(len(arrays["last"])), np.flatnonzero(arrays["last"]) + 1)[:-1]
