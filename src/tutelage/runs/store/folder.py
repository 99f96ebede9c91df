"""A run's folder: what is where, and who may write to it."""

import errno
import shlex
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock

from tutelage.core.errors import TutelageError, UsageError, suggestion
from tutelage.runs.config.toml_file import read_settings
from tutelage.util.directories import OpenDirectory, not_remaking
from tutelage.util.files import PARTIAL
from tutelage.util.spelling import option

DEFAULT_PARENT = Path("runs")
LOCK = ".lock"
_HARMLESS = (LOCK, ".DS_Store")

Result = TypeVar("Result")


class RunFolder:
    """The paths of a run's files. It follows the folder if that is moved during training."""

    def __init__(self, path: Path | str) -> None:
        self._place(str(path), Path(path).expanduser().absolute())
        self._lock = filelock.FileLock(self.path / LOCK, blocking=False)
        self._directory: OpenDirectory | None = None
        self._had_config = False

    def _place(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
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

    def __str__(self) -> str:
        return self.name

    @classmethod
    def latest(cls) -> "RunFolder":
        """Returns the run under runs/ that logged last. It looks too shallowly to find a sweep's trials."""
        found = (path for depth in (1, 2, 3) for path in DEFAULT_PARENT.glob("*/" * depth + "metrics.jsonl"))
        runs = sorted(found, key=lambda path: path.stat().st_mtime)
        if not runs:
            raise UsageError(f"Name a run: there is none in {DEFAULT_PARENT.absolute()}.")
        return cls(runs[-1].parent)

    def stored(self) -> dict[str, Any]:
        """Returns the content of config.toml."""
        if not self.config.is_file():
            hint = suggestion(self.path.name, [path.parent.name for path in self.path.parent.glob("*/config.toml")])
            raise UsageError(f"{self} is not a run: it has no config.toml.{hint}")
        stored = read_settings(self.config)
        if not {"format", "agent", "env"} <= stored.keys():
            raise UsageError(f"{self} is not a run: its config.toml lacks the format, agent or env.")
        return stored

    def occupant(self) -> dict[str, Any] | None:
        """Returns the config of the run that is here, if one is. Refuses a place that holds anything else."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self} is a file. Choose another {option('out')}.")
        if self.config.exists():
            stored = self.stored()
            has_results = any(self.guides not in path.parents for path in self.path.rglob("*.safetensors"))
            return stored if has_results or (self.metrics.exists() and self.metrics.stat().st_size) else None
        others = sorted(path.name for path in self.path.glob("*") if path.name not in _HARMLESS)
        if others := [name for name in others if not name.endswith(PARTIAL)]:
            advice = f"Choose another {option('out')}."
            raise UsageError(f"{self} holds files that are not a run's, such as {others[0]}. {advice}")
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
        """Takes the folder's reentrant lock. The system releases it when the process ends, however it does."""
        try:
            if self._directory is None:
                self.path.mkdir(parents=True, exist_ok=True)
            self.follow()
            return self._lock.acquire()
        except filelock.Timeout:
            out = option("out")
            raise UsageError(f"Another process is training in {self}. Stop it, or choose another {out}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self}: {error.strerror}.") from None

    def follow(self) -> bool:
        """Keeps to the directory that the first call found here, and says whether it has moved since the last.

        Raises DeletedError if it has gone, even if another has taken its name.
        """
        if self._directory is None:
            if not self.path.is_dir():
                return False
            self._directory = OpenDirectory(self.path)
        had_config, has_config = self._had_config, self.config.exists()
        if self._directory.is_at(self.path):
            if had_config and not has_config:
                raise DeletedError(f"{self.config} was deleted during training, so the run has stopped.")
            self._had_config = has_config
            return False
        path = self._directory.locate()
        if path is None:
            raise DeletedError(
                f"{self} was deleted during training, with its checkpoints, so the run has stopped. "
                "If it was moved to another disk, resume it there."
            )
        if path == self.path:  # some network file systems give one directory a new number
            return False
        here = OpenDirectory().locate()
        self._place(str(path.relative_to(here) if here and here in path.parents else path), path)
        return True

    def write(self, action: Callable[[], Result]) -> Result:
        """Calls `action`, which writes into the folder, and calls it again if the folder moved from under it."""
        while True:
            with self.writing():
                try:
                    return action()
                except OSError:
                    if not self.follow():
                        raise
                    self.remove_partial_files()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turns a failure to write into a message that says what has become of the run."""
        try:
            self.follow()
            with not_remaking(self.path):
                yield
        except OSError as error:
            self.follow()
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or error
            intact = " The last checkpoint is intact." if numbered(self.checkpoints) else ""
            advice = f"Once that is mended: {self.resume_command}"
            raise WriteError(f"Cannot write to {self}: {cause}.{intact} {advice}") from None

    @property
    def resume_command(self) -> str:
        return f"tutelage resume {shlex.quote(self.name)}"

    def remove_partial_files(self) -> None:
        for path in self.path.rglob(f".*{PARTIAL}"):
            path.unlink()


class WriteError(TutelageError):
    """The run's folder cannot be written to."""


class DeletedError(WriteError):
    """The run's folder was deleted during training."""


def numbered_path(directory: Path, step: int, suffix: str = ".safetensors") -> Path:
    return directory / f"{step:012d}{suffix}"


def numbered(directory: Path) -> dict[int, Path]:
    """Returns a folder's safetensors files by their step, the oldest first."""
    return {int(path.stem): path for path in sorted(directory.glob("*.safetensors")) if path.stem.isdecimal()}
