"""A run's folder: what is where, and who may write to it."""

import errno
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from tutelage.core.errors import TutelageError, UsageError, suggestion
from tutelage.core.files import PARTIAL
from tutelage.runs.settings_file import read_settings

DEFAULT_PARENT = Path("runs")
LOCK = ".lock"
_HARMLESS = (LOCK, ".DS_Store")


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.name = str(path)
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.toml"
        self.provenance = self.path / "provenance.json"
        self.metrics = self.path / "metrics.jsonl"
        self.evaluation = self.path / "evaluation.json"
        self.curve = self.path / "curve.png"
        self.policy = self.path / "policy.safetensors"
        self.best = self.path / "best.safetensors"
        self.policies = self.path / "policies"
        self.checkpoints = self.path / "checkpoints"
        self.replay = self.checkpoints / "replay"
        self.videos = self.path / "videos"
        self.imagined = self.path / "imagined"
        self.guides = self.path / "guides"
        self._lock = filelock.FileLock(self.path / LOCK, blocking=False)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def latest(cls) -> "RunFolder":
        # No deeper, where a sweep keeps its trials.
        found = (path for depth in (1, 2, 3) for path in DEFAULT_PARENT.glob("*/" * depth + "metrics.jsonl"))
        runs = sorted(found, key=lambda path: path.stat().st_mtime)
        if not runs:
            raise UsageError(f"Name a run: there is none in {DEFAULT_PARENT.absolute()}.")
        return cls(runs[-1].parent)

    def stored(self) -> dict[str, Any]:
        """The content of config.toml."""
        if not self.config.is_file():
            hint = suggestion(self.path.name, [path.parent.name for path in self.path.parent.glob("*/config.toml")])
            raise UsageError(f"{self} is not a run: it has no config.toml.{hint}")
        stored = read_settings(self.config)
        if not {"format", "agent", "env"} <= stored.keys():
            raise UsageError(f"{self} is not a run: its config.toml lacks the format, agent or env.")
        return stored

    def occupant(self) -> dict[str, Any] | None:
        """The config of the run that is here, if one is. Refuses a place that holds anything else."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self} is a file. Choose another --out.")
        if self.config.exists():
            stored = self.stored()
            has_results = any(self.guides not in path.parents for path in self.path.rglob("*.safetensors"))
            return stored if has_results or (self.metrics.exists() and self.metrics.stat().st_size) else None
        others = sorted(path.name for path in self.path.glob("*") if path.name not in _HARMLESS)
        if others := [name for name in others if not name.endswith(PARTIAL)]:
            raise UsageError(f"{self} holds files that are not a run's, such as {others[0]}. Choose another --out.")
        return None

    def claim(self) -> bool:
        """Makes the folder, unless it exists. Of several processes that try at once, only one succeeds."""
        with self.writing():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.mkdir()
                return True
        return False

    def lock(self) -> AbstractContextManager:
        """May be taken again while it is held. The system lets go of it when the process ends, however it does."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return self._lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"Another process is training in {self}. Stop it, or choose another --out.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self}: {error.strerror}.") from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or error
            intact = " The last checkpoint is intact." if numbered(self.checkpoints) else ""
            raise WriteError(
                f"Cannot write to {self}: {cause}.{intact} Once that is mended: {self.resume_command}"
            ) from None

    @property
    def resume_command(self) -> str:
        return f"tutelage resume {shlex.quote(self.name)}"

    def remove_partial_files(self) -> None:
        for path in self.path.rglob(f".*{PARTIAL}"):
            path.unlink()


class WriteError(TutelageError):
    pass


def numbered_path(directory: Path, step: int, suffix: str = ".safetensors") -> Path:
    return directory / f"{step:012d}{suffix}"


def numbered(directory: Path) -> dict[int, Path]:
    """A folder's safetensors files by their step, the oldest first."""
    return {int(path.stem): path for path in sorted(directory.glob("*.safetensors")) if path.stem.isdecimal()}
