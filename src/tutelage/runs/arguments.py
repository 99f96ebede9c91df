"""Environment arguments as a run stores them: never a secret, and never an object."""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tutelage.collect.recipe import VARIABLE
from tutelage.core.code import NOT_STORED
from tutelage.core.errors import UsageError

NONE = "<None>"
_PASSWORD = re.compile(r"pass(word|wd|phrase)|api.?key", re.IGNORECASE)
# Games have tokens and keys too, but short ones.
_LONG_SECRET = re.compile(r"secret|credential|authoriz|bearer|(token|(^|[_-])key|(^|[_-])auth)$", re.IGNORECASE)
_ADDRESS_WITH_SECRET = re.compile(r"://[^/@\s]+@|[?&](\w*(key|token|secret|password)|sig)=", re.IGNORECASE)


def storable(value: Any, name: str = "") -> Any:
    """The value in TOML's terms, or a stand-in that says it has to be given again."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | int | float) and not isinstance(value, bool) and _is_secret(name, str(value)):
        return f"{NOT_STORED} secret"
    if isinstance(value, str):
        return str.__str__(value)
    if value is None:
        return NONE
    if type(value) in (bool, int, float):
        return value
    if isinstance(value, list | tuple):
        return [storable(item, name) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: storable(item, key) for key, item in value.items()}
    return f"{NOT_STORED} {type(value).__name__}{_fingerprint(value)}"


def restored(value: Any, name: str = "") -> Any:
    if isinstance(value, list):
        return [restored(item, name) for item in value]
    if isinstance(value, dict):
        return {key: restored(item, name or key) for key, item in value.items()}
    if isinstance(value, str) and value.startswith(NOT_STORED):
        raise UsageError(
            f"The run did not store the environment argument {name} ({value.split()[2]}). Give it again: with "
            f"--env-arg {name}=..., or to resume, by repeating the train command or call."
        )
    return None if isinstance(value, str) and value == NONE else value


def _is_secret(name: str, value: str) -> bool:
    if value.startswith((VARIABLE, NOT_STORED)):
        return False
    named = _PASSWORD.search(name) or (len(value) >= 8 and _LONG_SECRET.search(name))
    return bool(named or _ADDRESS_WITH_SECRET.search(value))


def _fingerprint(value: Any) -> str:
    """For arrays and tables, so that a run on other data is seen to be another run."""
    if not hasattr(value, "__array__"):
        return ""
    array = np.asarray(value)
    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f" {hashlib.sha256(content).hexdigest()[:12]}"
