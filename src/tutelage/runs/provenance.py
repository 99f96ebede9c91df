"""What a run was trained with: the versions of packages, and hashes of the user's source files."""

import hashlib
import json
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from tutelage.core.code import Code
from tutelage.core.files import FORMAT, DamagedFileError, require_known_format, write_atomically
from tutelage.runs.folder import RunFolder

PACKAGES = [
    "tutelage",
    "jax",
    "jaxlib",
    "equinox",
    "optax",
    "numpy",
    "gymnasium",
    "ale-py",
    "box2d",
    "minigrid",
    "mujoco",
]

Stamp = dict[str, dict[str, str]]


def stamp(codes: list[Code]) -> Stamp:
    packages = {"python": platform.python_version()}
    for name in (
        *PACKAGES,
        *(code.name.replace(":", ".").partition(".")[0] for code in codes if code.storable),
    ):
        if name and (found := next(iter(metadata.distributions(name=name)), None)):
            packages[name] = found.version
    return {"packages": packages, "sources": _sources({code.home for code in codes if code.home})}


def changes(folder: RunFolder, now: Stamp) -> list[str]:
    """What differs from when the run last trained."""
    stamps = history(folder)
    if not stamps:
        return []
    packages, sources = stamps[-1]["packages"], stamps[-1]["sources"]
    return [
        *(
            f"{name} {packages[name]} is now {new}"
            for name, new in now["packages"].items()
            if packages.get(name, new) != new
        ),
        *(f"{name} was edited" for name, new in now["sources"].items() if sources.get(name, new) != new),
    ]


def record(folder: RunFolder, step: int, now: Stamp) -> None:
    stamps = history(folder)
    if not stamps or changes(folder, now):
        content = {"format": FORMAT, "history": [*stamps, {"step": step, **now}]}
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


def _sources(directories: set[Path]) -> dict[str, str]:
    """Every loaded module under the user's directories, so helpers count too."""
    installed = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths = [Path(file) for file in files if isinstance(file, str) and not file.startswith(installed)]
    return {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in sorted(paths)
        for directory in directories
        if path.is_relative_to(directory) and "site-packages" not in path.parts and path.is_file()
    }
