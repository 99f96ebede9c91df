"""Stored experience: a step together with the action taken there, as one NumPy record."""

import numpy as np

from tutelage.core.extras import Extras
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, transitions
from tutelage.envs.workers.shared_buffer import EXTRA, FLAGS, record_dtype


def row_dtype(spaces: Spaces, extras: Extras) -> np.dtype:
    """Returns a row's dtype. `usable` marks where a transition starts, and `age` counts rows since the episode began.

    Extras come last, with the environment's own first, so that the rest is laid out alike in every run.
    """
    record = record_dtype(spaces, extras)
    fields = [(name, record[name]) for name in record.names or () if name not in ("checksum", "calls")]
    return np.dtype([("age", "i4"), ("action", "f4", (spaces.action.size,)), ("usable", "?"), *fields], align=True)


def from_bytes(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns rows of `dtype` from the bytes of rows that are laid out alike, but may have more or fewer extras."""
    fields_end = max(offset + kind.itemsize for kind, offset, *_ in (dtype.fields or {}).values())
    shared = min(fields_end, rows.shape[-1])
    result = np.zeros(rows.shape[:-1], dtype)
    raw(result)[..., :shared] = rows[..., :shared]
    return result


def as_rows(rollout: Rollout, dtype: np.dtype) -> np.ndarray:
    """Returns a rollout's T+1 rows, without their ages. The last has no action yet."""
    steps = rollout.steps
    rows = np.zeros(steps.valid.shape, dtype)
    for name, values in steps.observation.items():
        rows[name] = np.asarray(values)
    for name, values in (steps.extras or {}).items():
        rows[EXTRA + name] = np.asarray(values)
    for name in ("reward", *FLAGS):
        rows[name] = np.asarray(getattr(steps, name))
    if steps.mask is not None:
        rows["mask"] = np.asarray(steps.mask)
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
    """Returns contiguous rows as bytes along one more axis. NumPy copies those several times faster."""
    return rows[..., None].view(np.uint8)
