"""The folder in which JAX keeps compiled code between processes: where it is, and mending it."""

import contextlib
import os
import time
from pathlib import Path

import filelock
import platformdirs

CACHE_BYTES = 2**28
ENTRY, LAST_USE, LOCK = "-cache", "-atime", ".lockfile"
"""JAX's names, in its `LRUCache`."""
CHECKED, CHECKING = ".checked", ".checking"


def cache_folder() -> Path:
    return platformdirs.user_cache_path("tutelage") / "jax"


def cache_variables() -> dict[str, str]:
    """Returns JAX's environment variables for the cache, unless the user has a cache of their own."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return {}
    return {"JAX_COMPILATION_CACHE_DIR": str(cache_folder()), "JAX_COMPILATION_CACHE_MAX_SIZE": str(CACHE_BYTES)}


def mend(folder: Path) -> None:
    """Repairs what a kill or a full disk leaves behind, since JAX writes its entries in place.

    JAX never replaces an entry that it cannot read, and stores nothing while one lacks its time of last use.
    Only the entries that have changed since the last check are read.
    """
    with contextlib.suppress(OSError):  # it may be missing, read-only or busy, and nothing depends on it
        names = {path.name for path in folder.iterdir()}
        checked_at = (folder / CHECKED).stat().st_mtime_ns if CHECKED in names else 0
        (folder / CHECKING).touch()
        lock = filelock.FileLock(folder / LOCK, timeout=1)
        for key in [name.removesuffix(ENTRY) for name in names if name.endswith(ENTRY)]:
            entry, last_use = folder / (key + ENTRY), folder / (key + LAST_USE)
            with contextlib.suppress(FileNotFoundError):  # another process has evicted it
                if last_use.name not in names or entry.stat().st_ctime_ns >= checked_at:
                    with lock:
                        _mend_entry(entry, last_use)
        (folder / CHECKING).replace(folder / CHECKED)


def _mend_entry(entry: Path, last_use: Path) -> None:
    # JAX chooses the compression by what is installed, and has no public name for it.
    from jax._src.compilation_cache import decompress_executable

    try:
        is_sound = bool(decompress_executable(entry.read_bytes()))
    except Exception:  # each compression has errors of its own
        is_sound = False
    if not is_sound:
        entry.unlink()
        last_use.unlink(missing_ok=True)
    elif not last_use.exists():
        last_use.write_bytes(time.time_ns().to_bytes(8, "little"))
