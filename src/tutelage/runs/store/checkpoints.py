"""Checkpoints on disk: the newest few are kept, and a damaged one is passed over."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.runs.store import tensor_file
from tutelage.runs.store.folder import RunFolder, numbered, numbered_path
from tutelage.util.files import DamagedFileError
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

KEPT = 3


class Checkpoint(NamedTuple):
    header: dict[str, Any]
    arrays: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Chunks:
    """The replay buffer's files, which checkpoints share. It notes those that the checkpoint being made needs."""

    folder: RunFolder
    prefix: str = ""
    needed: list[str] = field(default_factory=list)

    def of(self, group: str) -> "Chunks":
        return replace(self, prefix=f"{group}-")

    def write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        tensor_file.write(_chunk_path(self.folder, self.prefix + name), "replay chunk", {}, arrays)
        self.keep(name)

    def keep(self, name: str) -> None:
        self.needed.append(self.prefix + name)

    def read(self, name: str) -> dict[str, np.ndarray] | None:
        try:
            return _read_chunk(self.folder, self.prefix + name)
        except DamagedFileError:
            return None


def save(folder: RunFolder, step: int, checkpoint: Checkpoint, chunks: Chunks) -> None:
    """Writes a checkpoint, and deletes all but the newest few and the replay chunks that those need."""
    header = checkpoint.header | {"chunks": sorted(chunks.needed)}
    tensor_file.write(numbered_path(folder.checkpoints, step), "checkpoint", header, checkpoint.arrays)
    saved = numbered(folder.checkpoints)
    # One from a later step was passed over as damaged.
    kept = [number for number in saved if number <= step][-KEPT:]
    for number in saved.keys() - kept:
        saved[number].unlink()
    needed = set().union(*(_chunks_of(saved[number]) for number in kept))
    for path in folder.replay.glob("*.safetensors"):
        if path.stem not in needed:
            path.unlink()


def latest(folder: RunFolder) -> Checkpoint | None:
    """Returns the newest sound checkpoint, or None for a run that never reached its first."""
    saved = numbered(folder.checkpoints)
    for path in reversed(saved.values()):
        try:
            checkpoint = Checkpoint(*tensor_file.read(path, "checkpoint"))
            # Going back helps only with a chunk that the oldest checkpoint can do without.
            for name in set(checkpoint.header["chunks"]) - _chunks_of(saved[min(saved)]):
                _read_chunk(folder, name)
            return checkpoint
        except DamagedFileError as error:
            logger.warning("%s Looking for an earlier checkpoint.", error)
    if saved or folder.policy.exists():
        raise UsageError(
            f"{folder} has no sound checkpoint, so it cannot resume. "
            f"To carry on from its policy, train with {option('init_from', folder.name)} and a new {option('out')}."
        )
    return None


def is_finished(folder: RunFolder, steps: int, evaluates: bool) -> bool:
    """Whether a run has reached `steps`, and is past its last evaluation if it has any."""
    saved = numbered(folder.checkpoints)
    if max(saved, default=0) < steps:
        return False
    counters = tensor_file.read_header(saved[max(saved)], "checkpoint")["tally"]
    return not evaluates or counters["evaluated_at"] >= steps


def _chunks_of(path: Path) -> set[str]:
    try:
        return set(tensor_file.read_header(path, "checkpoint").get("chunks", ()))
    except DamagedFileError:
        return set()


def _chunk_path(folder: RunFolder, name: str) -> Path:
    return folder.replay / f"{Path(name).name}.safetensors"


def _read_chunk(folder: RunFolder, name: str) -> dict[str, np.ndarray]:
    path = _chunk_path(folder, name)
    if not path.exists():
        raise DamagedFileError(f"{path} is missing.")
    return tensor_file.read(path, "replay chunk")[1]
