"""Stored experience: a step together with the action taken there, as one NumPy record."""

import numpy as np

from tutelage.collect.table import record_dtype
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, transitions

FLAGS = ("first", "last", "terminal", "valid")


def row_dtype(spaces: Spaces) -> np.dtype:
    """`usable` marks the rows at which a transition starts, and `age` counts rows since the episode's first."""
    record = record_dtype(spaces)
    fields = [(name, record[name]) for name in record.names or () if name not in ("checksum", "calls")]
    return np.dtype([("age", "i4"), ("action", "f4", (spaces.action.size,)), ("usable", "?"), *fields], align=True)


def as_rows(rollout: Rollout, dtype: np.dtype) -> np.ndarray:
    """A rollout's T+1 rows, without their ages. The last has no action yet."""
    steps = rollout.steps
    rows = np.zeros(steps.valid.shape, dtype)
    for name, values in steps.observation.items():
        rows[name] = np.asarray(values)
    for name in ("reward", *FLAGS, *(() if steps.mask is None else ("mask",))):
        rows[name] = np.asarray(getattr(steps, name))
    rows["action"][:-1] = np.asarray(rollout.actions)
    mark_usable(rows)
    return rows


def mark_usable(rows: np.ndarray) -> None:
    flags = Step({}, rows["reward"], rows["first"], rows["last"], rows["terminal"], rows["valid"], None)
    rows["usable"][:-1] = transitions(flags).valid
    rows["usable"][-1] = False


def count_ages(rows: np.ndarray, first_age: np.ndarray | int) -> None:
    """Fills in the ages of rows shaped (time, stream), given those of the first."""
    time = np.arange(len(rows))[:, None]
    starts = np.where(rows["first"], time, -np.asarray(first_age))
    rows["age"] = time - np.maximum.accumulate(starts, 0)


def raw(rows: np.ndarray) -> np.ndarray:
    """Contiguous rows as bytes along one more axis. NumPy copies those several times faster."""
    return rows[..., None].view(np.uint8)
