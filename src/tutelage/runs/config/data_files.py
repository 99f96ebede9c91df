"""The files and folders that environment arguments name: finding them again, and telling whether they were edited."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tutelage.runs.config import trust
from tutelage.runs.config.harmless import ArgumentScreen, is_suspicious, snake_case
from tutelage.util.code import Code

MOST_BYTES_READ, MOST_FILES = 2**28, 100_000
_NAMES_A_PATH = re.compile(r"path|file|dir|folder|root|data|map")
_NAMES_AN_OUTPUT = re.compile(r"(^|[_.])(out|output|logs?|logdir|logfile|save|cache|record|results|te?mp)([_.]|$)")


class DataFile(NamedTuple):
    """A file or folder that an environment argument names."""

    name: str
    """The path as the user wrote it, which is how the run stores it."""
    directory: Path
    """What the name is relative to."""
    is_output: bool = False

    @property
    def path(self) -> Path:
        return self.directory / os.path.expanduser(self.name)  # noqa: PTH111  (Path's raises for an unknown user)

    @property
    def exists(self) -> bool:
        return os.path.exists(self.path)  # noqa: PTH110  (Path's raises for text too long to be a name)

    @property
    def code(self) -> Code:
        """The file's entry on the trust list, which remembers the directory without the run giving it away."""
        return Code(f"file:{self.name}", self.directory)


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each single value in an argument, with the keys that lead to it joined by dots."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, name)
    else:
        yield name, os.fspath(value) if isinstance(value, os.PathLike) else value


def named_in(values: Iterable[tuple[str, Any]], screen: ArgumentScreen) -> list[DataFile]:
    """Returns the existing files that these arguments name, seen from the working directory."""
    files = []
    for key, text in values:
        if isinstance(text, str) and text and (file := _candidate(key, text, Path.cwd())).exists:
            # By chance, as with mode=train beside a folder train, or with floor=. in a grid.
            is_a_word = text.isidentifier() and (is_suspicious(key) or screen.passes("", text))
            is_a_mark = not any(map(str.isalnum, text))
            if _NAMES_A_PATH.search(key.lower()) or not (is_a_word or is_a_mark):
                files.append(file)
    return files


def recalled_in(values: Iterable[tuple[str, Any]], project: str, beside: Path) -> list[DataFile]:
    """Returns a stored run's files: where this user had them, or else here, or else in a folder above the run."""
    files: list[DataFile] = []
    for key, text in values:
        if not (isinstance(text, str) and text):
            continue
        noted = trust.recall(project, DataFile(text, beside).code.name, trust=False).directory
        places = [noted] if noted else []
        if noted or _NAMES_A_PATH.search(key.lower()) or re.search(r"\w[./]\w", text):
            places += [Path.cwd(), beside, *beside.parents]
        candidates = (_candidate(key, text, place) for place in places)
        files += itertools.islice((file for file in candidates if file.exists), 1)
    return files


def reachable(value: Any, files: Iterable[DataFile]) -> Any:
    """Returns the arguments, with a whole path for each of the files whose name would not lead to it from here."""
    elsewhere = [file for file in files if file._replace(directory=Path.cwd()).path != file.path]
    return renamed(value, {file.name: str(file.path) for file in elsewhere})


def renamed(value: Any, names: Mapping[str, str]) -> Any:
    if not names:
        return value
    if type(value) is dict:
        return {key: renamed(item, names) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(renamed(item, names) for item in value)
    if isinstance(value, str | Path) and str(value) in names:
        return Path(names[str(value)]) if isinstance(value, Path) else names[str(value)]
    return value


def digests(files: Iterable[DataFile]) -> dict[str, str]:
    """Returns, by name, a digest of each file that the environment reads."""
    return {file.name: _digest(file.path) for file in files if not file.is_output}


def _candidate(key: str, text: str, directory: Path) -> DataFile:
    return DataFile(text, directory, bool(_NAMES_AN_OUTPUT.search(snake_case(key))))


def _digest(root: Path) -> str:
    """Hashes a file or a folder. What is too large to read at every start is known by its size and its time."""
    digest = hashlib.sha256()
    budget = MOST_BYTES_READ
    for path in itertools.islice(_files_under(root), MOST_FILES):
        with suppress(OSError):
            status = path.stat()
            digest.update(bytes(path.relative_to(root)))
            if status.st_size > budget:
                digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
                continue
            budget -= status.st_size
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _files_under(root: Path) -> Iterator[Path]:
    """Yields ordinary files only, as reading a pipe or a device would take from it. Runs and caches are not data."""
    if root.is_file():
        yield root
    for folder, folders, names in os.walk(root):
        if ".lock" in names and {"config.toml", "sweep.json"} & set(names):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)
