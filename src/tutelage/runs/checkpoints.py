"""Checkpoints on disk: the newest few are kept, and a damaged one is passed over."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.runs import storage
from tutelage.runs.folder import RunFolder, numbered, numbered_path

logger = logging.getLogger(__name__)

KEPT = 3


class Checkpoint(NamedTuple):
    header: dict[str, Any]
    arrays: Mapping[str, np.ndarray]


def save(folder: RunFolder, step: int, checkpoint: Checkpoint) -> None:
    storage.write(numbered_path(folder.checkpoints, step), "checkpoint", *checkpoint)
    saved = numbered(folder.checkpoints)
    # One from a later step was passed over as damaged.
    kept = [number for number in saved if number <= step][-KEPT:]
    for number in saved.keys() - kept:
        saved[number].unlink()


def latest(folder: RunFolder) -> Checkpoint | None:
    """The newest sound checkpoint, or None for a run that never reached its first."""
    saved = numbered(folder.checkpoints)
    for path in reversed(saved.values()):
        try:
            return Checkpoint(*storage.read(path, "checkpoint"))
        except storage.DamagedFileError as error:
            logger.warning("%s Looking for an earlier checkpoint.", error)
    if saved or folder.policy.exists():
        raise UsageError(
            f"{folder} has no sound checkpoint, so it cannot resume. "
            f"To carry on from its policy, train with --init-from {folder} and a new --out."
        )
    return None
