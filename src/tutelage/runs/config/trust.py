"""The per-user list of code names that this user has given, and where each was found.

A run stores names only. One that is not on the list is never imported, and one that is comes from
the directory where the user gave it, not from wherever the run was opened.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from tutelage.util.code import Code
from tutelage.util.files import FORMAT, require_known_format, write_atomically


def codes_in(values: Iterable[Any]) -> list[Code]:
    """Returns the code that would have to be imported, among settings' values."""
    flat = [item for value in values for item in (value if isinstance(value, tuple | list) else [value])]
    return [code for code in flat if isinstance(code, Code) and code.imports]


def project_of(codes: Iterable[Code]) -> str:
    """Returns a digest that tells apart projects that use the same names, without saying where they are."""
    directories = sorted({str(code.directory) for code in codes if code.storable and code.directory})
    return _digest(directories) if directories else ""


def note(codes: list[Code]) -> None:
    """Adds these names to the trust list."""
    project = project_of(codes)
    for code in codes:
        if code.storable and code.directory is not None:
            entry = {"format": FORMAT, "name": code.name, "directory": str(code.directory)}
            write_atomically(_entry(project, code.name), json.dumps(entry).encode())


def recall(project: str, name: str, trust: bool) -> Code:
    """Returns a stored name as code, which refuses to load unless it is trusted."""
    path = _entry(project, name)
    directory = None
    if path.exists():
        entry = json.loads(path.read_bytes())
        require_known_format(entry["format"], path)
        directory = Path(entry["directory"])
    if trust and not (directory and directory.exists()):
        directory = Path.cwd()
    return Code(name, directory)


def recall_all(project: str, stored: dict[str, Any], trust: bool, settings: Iterable[str]) -> dict[str, Any]:
    """Returns stored values, with the names under each of the `settings` turned into code."""

    def recalled(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(recalled(item) for item in value)
        return recall(project, str(value), trust) if value else value

    return stored | {name: recalled(stored[name]) for name in settings if name in stored}


def _entry(project: str, name: str) -> Path:
    return platformdirs.user_data_path("tutelage") / "trusted" / f"{_digest([project, name])}.json"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
