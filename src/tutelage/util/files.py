"""Stored files: their format version, their names, and writing one so that a crash never leaves half of it."""

import os
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.util.directories import make_parent

FORMAT = 2
PARTIAL = ".partial"


class DamagedFileError(UsageError):
    """A stored file is corrupt, or is not Tutelage's."""


def require_known_format(version: Any, path: Path) -> None:
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} has no format version, so it is damaged or not Tutelage's.")
    if version > FORMAT:
        newer = f"which is newer than this Tutelage reads ({FORMAT})"
        raise UsageError(f"{path} has format {version}, {newer}. Upgrade Tutelage.")


def require_output(path: Path, option: str, suffixes: Collection[str]) -> None:
    if path.suffix.lower() not in suffixes or path.expanduser().is_dir():
        raise UsageError(f"{option} must name a file that ends in {' or '.join(suffixes)}, which {path} does not.")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Returns the arrays of an .npz file."""
    try:
        with np.load(path, allow_pickle=False) as file:
            return {name: file[name] for name in file.files}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise UsageError(f"{path} is not a sound .npz file of plain arrays, as numpy.savez writes.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then durably takes the place of `path`."""
    make_parent(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield partial
        _sync(partial)
        partial.replace(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
