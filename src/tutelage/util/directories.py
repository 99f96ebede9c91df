"""Directories held open, so that they can be found again whatever becomes of their names."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Linux's O_PATH needs no permission to list the directory.
_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
_not_to_remake: list[Path] = []


class OpenDirectory:
    """A directory itself, as opposed to its path."""

    def __init__(self, path: Path | str = ".") -> None:
        self._descriptor = os.open(path, _FLAGS)
        self._identity = os.fstat(self._descriptor)
        weakref.finalize(self, os.close, self._descriptor)

    def is_at(self, path: Path | str) -> bool:
        try:
            return os.path.samestat(self._identity, os.stat(path))  # noqa: PTH116  (it runs at every step)
        except OSError:
            return False

    def enter(self) -> None:
        """Makes it the working directory."""
        os.fchdir(self._descriptor)

    def locate(self) -> Path | None:
        """Returns the directory's present path, or None if it has been deleted."""
        with keeping_directory():
            try:
                self.enter()
                return Path.cwd()
            except OSError:
                return None


@contextmanager
def keeping_directory() -> Iterator[None]:
    """Goes back to the present working directory afterwards."""
    descriptor = os.open(".", _FLAGS)
    try:
        yield
    finally:
        os.fchdir(descriptor)
        os.close(descriptor)


def make_parent(path: Path) -> None:
    """Makes the folders that a file is to be written in."""
    for folder in _not_to_remake:
        if folder in path.parents:
            folder.stat()  # raises if it has gone
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def not_remaking(folder: Path) -> Iterator[None]:
    """Makes writing into this folder fail once it has gone, where the folder would otherwise be made again."""
    _not_to_remake.append(folder)
    try:
        yield
    finally:
        _not_to_remake.remove(folder)
