"""What a source of experience is to the loop and to evaluation."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tutelage.core.acting import ActionSelector
from tutelage.core.rollout import Array, Rollout
from tutelage.util.code import Code

SEED_RANGE = 2**31

Episodes = dict[str, np.ndarray]
"""Finished episodes as columns: index, return, length, capped, info/KEY, info_sum/KEY, return/PLAYER and success/TASK.

NaN is absent.
"""


class Seeds(NamedTuple):
    """The episodes' seeds. Copy c of n plays episodes c, c + n, c + 2n..., and episode i is reset with `start` + i."""

    start: int
    episodes: int | None = None
    """The number of episodes of an evaluation, in which one cut by a fault is played again. None in training."""

    @classmethod
    def for_training(cls, seed: int) -> "Seeds":
        """Returns seeds far above the small ones that evaluations use."""
        return cls(int(np.random.default_rng(seed).integers(2**24, 2**30)))


class PlayerGroup(NamedTuple):
    """Players of one role with one policy: an actor, or a script that runs beside the environment."""

    players: tuple[str, ...]
    actor: ActionSelector | None = None
    script: Code | None = None


PolicyMapping = Mapping[str, PlayerGroup]
"""Every player's group, under a name."""


def scripts_in(policy_mapping: PolicyMapping) -> dict[str, Code]:
    return {player: group.script for group in policy_mapping.values() for player in group.players if group.script}


class Collected(NamedTuple):
    """The result of one call to `collect`."""

    rollouts: dict[str, Rollout]
    """A rollout for each group that has an actor, and always for a lone player."""
    episodes: Episodes
    steps: int
    """The number of calls to the environment's `step`."""
    restarts: int
    acting_seconds: float = 0.0
    """The policies' time, where it can be told apart from the environment's time."""


class Source(Protocol):
    """Where rollouts come from. Collecting has two phases, so that a run can be saved whatever interrupts it."""

    def start(self, seeds: Seeds) -> None:
        """Gets ready to play from episode 0."""

    def collect(self, weights: Mapping[str, Any], keys: Array) -> Collected:
        """Plays one rollout, with a row for each of the raw `keys`. `snapshot` stays as it was before the call."""

    def commit(self) -> None:
        """Moves `snapshot`, and the start of the next rollout, to the end of the one just collected."""

    def snapshot(self) -> dict[str, np.ndarray]: ...

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None: ...

    def close(self) -> None: ...


def as_columns(rows: list[dict[str, float]]) -> Episodes:
    names = sorted({name for row in rows for name in row})
    return {name: np.array([row.get(name, np.nan) for row in rows], np.float64) for name in names}


def joined(tables: Iterable[Episodes]) -> Episodes:
    tables = [table for table in tables if table]
    names = sorted({name for table in tables for name in table})
    padded = [{name: np.full(len(table["index"]), np.nan) for name in names} | table for table in tables]
    return {name: np.concatenate([table[name] for table in padded]) for name in names}
