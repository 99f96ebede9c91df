"""Environment arguments as a run stores them: what is plainly harmless, and a stand-in for the rest.

A stand-in is `<not stored> KIND TAG...`. Its first tag tells one value from another. For a secret, the last finds
the value in the user's private store; there are two where the value has credentials, which the first leaves out.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.envs.config import VARIABLE
from tutelage.runs.config.data_files import DataFile, leaves, named_in
from tutelage.runs.config.harmless import ArgumentScreen, without_credentials
from tutelage.util import private, redaction
from tutelage.util.code import NOT_STORED, Code
from tutelage.util.definition import Definition, array_bytes, nested_code
from tutelage.util.spelling import option

NONE = "<None>"
SECRET = f"{NOT_STORED} secret"


def storable(value: Any, name: str = "", screen: ArgumentScreen | None = None, files: Iterable[DataFile] = ()) -> Any:
    """Returns the value in TOML's terms. What is not plainly harmless is stored privately, and leaves a stand-in."""
    screen = screen or ArgumentScreen()
    paths = {file.name for file in files}

    def screened(value: Any, name: str) -> Any:
        if isinstance(value, list):
            return [screened(item, name) for item in value]
        if isinstance(value, dict) and (not name or all(map(screen.passes_key, value))):
            return {key: screened(item, _joined(name, key)) for key, item in value.items()}
        if not isinstance(value, dict) and (value in paths or _is_harmless(name, value, screen)):
            return value
        tags = dict.fromkeys([private.value_tag(without_credentials(name, value)), private.keep(value)])
        return " ".join([SECRET, *tags])

    return screened(written(value), name)


def written(value: Any) -> Any:
    """Returns the value in TOML's terms, secrets and all. An object becomes a stand-in, and has to be given again."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return str.__str__(value)
    if value is None:
        return NONE
    if type(value) in (bool, int, float):
        return value
    if isinstance(value, list | tuple):
        return [written(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: written(item) for key, item in value.items()}
    stand_in = f"{NOT_STORED} {type(value).__name__}"
    if hasattr(value, "__array__"):
        return f"{stand_in} {private.tag(array_bytes(value))}"
    return f"{stand_in} {Code.given(value).tag}".rstrip() if callable(value) else stand_in


def restored(value: Any, name: str = "") -> Any:
    """Returns a stored value with its stand-ins fetched from the private store."""
    if isinstance(value, list):
        return [restored(item, name) for item in value]
    if isinstance(value, dict):
        return {key: restored(item, name or key) for key, item in value.items()}
    if _is_stand_in(value):
        if (kept := private.fetch(value.split()[-1])) is not None:
            return restored(kept, name)
        raise UsageError(
            f"The run did not store the environment argument {name} ({value.split()[2]}). Give it again: with "
            f"{option('env_args', {name: '...'})}, or to resume, by repeating the train command or call."
        )
    return None if isinstance(value, str) and value == NONE else value


def stands_for(stored: Any, value: Any, name: str = "") -> bool:
    """Whether a run that stored this can have been given that value. Another user's tags rule nothing out."""
    if isinstance(stored, dict) and isinstance(value, Mapping):
        matches = (stands_for(stored[key], value[key], _joined(name, key)) for key in stored)
        return stored.keys() == value.keys() and all(matches)
    if isinstance(stored, list) and isinstance(value, list | tuple):
        return len(stored) == len(value) and all(stands_for(*pair, name) for pair in zip(stored, value, strict=True))
    ours = written(value)
    if not _is_stand_in(stored):
        return stored == ours or repr(stored) == repr(ours)  # NaN differs from itself
    kind, *tags = stored.removeprefix(NOT_STORED).split()
    if kind == "secret":
        tag = private.value_tag(without_credentials(name, ours))
    elif kind == type(value).__name__:
        tag = str(ours).split()[-1]
    else:
        return False
    if tags and not private.TAG.fullmatch(tags[0]):  # format 1 has an array's plain hash
        return hasattr(value, "__array__") and hashlib.sha256(array_bytes(value)).hexdigest().startswith(tags[0])
    return not tags or tags[0] == tag or not private.is_comparable(tags[0], tag)


def identifying(stored: Any) -> Any:
    """Returns stored arguments without what a renewed password or token changes."""
    if isinstance(stored, list):
        return [identifying(item) for item in stored]
    if isinstance(stored, dict):
        return {key: identifying(item) for key, item in stored.items()}
    return " ".join(stored.split()[:4]) if _is_stand_in(stored) else stored


def captured(codes: Iterable[Code]) -> list[tuple[str, Any]]:
    """Returns the names and values that lambdas, partial functions and the like pass on in place of arguments."""
    values = []
    for code in codes:
        if not code.storable and code.target is not None:
            values += Definition(code.target).held
        if isinstance(code.target, FunctionType):
            constants = [x for inner in nested_code(code.target.__code__) for x in inner.co_consts]
            values += [("", x) for x in constants if " " not in str(x) or code.target.__name__ == "<lambda>"]
            values += [(x, os.environ[x]) for x in constants if isinstance(x, str) and x in os.environ]
    return [(name, value) for name, value in values if isinstance(value, str | int)]


def hide(tables: Iterable[Mapping[str, Any]], codes: Iterable[Code], screen: ArgumentScreen) -> None:
    """Redacts from the environment's errors every value that a run would not store."""
    for name, value in [*(leaf for table in tables for leaf in leaves(table)), *captured(codes)]:
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str) and value.startswith(VARIABLE):
            redaction.hide(os.environ.get(value.removeprefix(VARIABLE), ""), value)
        elif isinstance(value, str | int | float):
            is_stored = _is_harmless(name, value, screen) or named_in([(name, value)], screen)
            if not is_stored:
                redaction.hide(str(value), f"the value of {name}" if name else "a private value")


def _is_harmless(name: str, value: Any, screen: ArgumentScreen) -> bool:
    return isinstance(value, bool) or value == NONE or _is_stand_in(value) or screen.passes(name, value)


def _is_stand_in(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(f"{NOT_STORED} ")


def _joined(name: str, key: str) -> str:
    return f"{name}.{key}" if name else key
