"""What a run was trained with: the versions of packages, and digests of the user's source and data files."""

import hashlib
import json
import platform
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from tutelage.runs.config.data_files import DataFile, digests
from tutelage.runs.store.folder import RunFolder
from tutelage.util import private
from tutelage.util.code import Code
from tutelage.util.files import FORMAT, DamagedFileError, require_known_format, write_atomically
from tutelage.util.installed import is_users_file

LIBRARIES = ("tutelage", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")
SIMULATORS = ("ale-py", "box2d", "minigrid", "mujoco")
FILES = ("sources", "data")

Stamp = dict[str, dict[str, str]]


def stamp(codes: list[Code], files: Iterable[DataFile] = ()) -> Stamp:
    """Returns the versions and the digests as they are now."""
    packages = {"python": platform.python_version()}
    imported = [code.name.replace(":", ".").partition(".")[0] for code in codes if code.storable]
    for name in (*LIBRARIES, *SIMULATORS, *imported):
        if name and (found := next(iter(metadata.distributions(name=name)), None)):
            packages[name] = found.version
    homes = {code.home for code in codes if code.home}
    return {"packages": packages, "sources": _sources(homes), "data": digests(files)}


def changes(folder: RunFolder, now: Stamp) -> list[str]:
    """Returns what differs from when the run last trained."""
    stamps = history(folder)
    if not stamps:
        return []
    last = stamps[-1]
    old, new = last["packages"], now["packages"]
    updated = [f"{name} {old[name]} is now {new[name]}" for name in new if name in old and old[name] != new[name]]
    edited: list[str] = []
    for kind in FILES:
        edited += [name for name, digest in now[kind].items() if _is_edited(last.get(kind, {}).get(name), digest)]
    return updated + [f"{name} was edited" for name in dict.fromkeys(edited)]


def record(folder: RunFolder, step: int, now: Stamp) -> None:
    """Adds a stamp to the history if it is new. A file may hold little but a secret, so its digest is stored keyed."""
    stamps = history(folder)
    keyed = {kind: {name: private.tag(digest.encode()) for name, digest in now[kind].items()} for kind in FILES}
    if not stamps or changes(folder, now) or keyed["data"] != stamps[-1].get("data", {}):
        content = {"format": FORMAT, "history": [*stamps, {"step": step, **now, **keyed}]}
        write_atomically(folder.provenance, json.dumps(content, indent=1).encode())


def history(folder: RunFolder) -> list[dict[str, Any]]:
    if not folder.provenance.exists():
        return []
    try:
        content = json.loads(folder.provenance.read_bytes())
        require_known_format(content["format"], folder.provenance)
        return content["history"]
    except (ValueError, KeyError, TypeError):
        raise DamagedFileError(f"{folder.provenance} is damaged. Delete it; the run does not need it.") from None


def _is_edited(stored: str | None, digest: str) -> bool:
    if stored is None or not private.TAG.fullmatch(stored):  # format 1 has the plain digest
        return stored not in (None, digest)
    tag = private.tag(digest.encode())
    return stored != tag and private.is_comparable(stored, tag)


def _sources(directories: set[Path]) -> dict[str, str]:
    """Returns a digest of every loaded module under the user's directories, so helpers count too."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths = [Path(file) for file in files if isinstance(file, str) and is_users_file(file)]
    return {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in sorted(paths)
        for directory in directories
        if path.is_relative_to(directory) and path.is_file()
    }
