"""A digest of the code and constants that a trace can reach, as they are in memory after any patch or reload."""

import functools
import hashlib
import marshal
import re
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from tutelage.util.installed import is_users_module

TRACED = tuple(f"tutelage.{name}." for name in ("core", "nets", "agents", "worlds", "collect", "runs.train"))
"""The packages whose code can end up in a program."""
LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy")
LIBRARY_MODULES = (*LIBRARIES, "jax.lax", "jax.nn", "jax.nn.initializers", "jax.numpy", "jax.random", "equinox.nn")
"""The libraries' modules through which the traced code calls them."""
ADDRESS = re.compile(" at 0x[0-9a-f]+")


class _UsersCodeError(Exception):
    """The user's code may read anything, so no digest can stand for it."""


def live_definitions() -> str | None:
    """Returns the digest, or None if the user has patched code of their own in."""
    traced = sorted(name for name in sys.modules if name.startswith(TRACED))
    try:
        described = [
            (name, _described(value))
            for module in (*traced, *LIBRARY_MODULES)
            for name, value in _definitions(sys.modules[module])
            # Private data is a cache or a library's bookkeeping, and changes as the process goes on.
            if _is_code(value) or (module in traced and (name.isupper() or not name.startswith("_")))
        ]
    except _UsersCodeError:
        return None
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _definitions(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yields what a module and its own classes define."""
    for name, value in list(vars(module).items()):
        yield name, value
        if isinstance(value, type) and value.__module__ == module.__name__:
            yield from list(vars(value).items())


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, classmethod | property | functools.cached_property)


def _described(value: Any) -> Any:
    """Returns plain data that tells a value from any other which would trace differently."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case FunctionType():
            home = str(value.__globals__.get("__name__"))  # `functools.wraps` copies `__module__`
            _refuse_the_users(home)
            wrapped = _described(vars(value).get("__wrapped__"))
            if not home.startswith(TRACED):
                return home, value.__qualname__, wrapped
            code = hashlib.sha256(
                marshal.dumps(value.__code__, 2)
            ).digest()  # later versions depend on reference counts
            return code, _described(value.__defaults__), wrapped
        case type():
            _refuse_the_users(value.__module__)
            return value.__module__, value.__qualname__
        case ModuleType():
            return value.__name__
        case staticmethod() | classmethod() | MethodType():
            return _described(value.__func__)
        case property():
            return _described(value.fget)
        case functools.cached_property():
            return _described(value.func)
        case functools.partial():
            return _described((value.func, value.args, value.keywords))
        case np.ndarray() | np.generic() | jax.Array():
            return str(value.dtype), value.shape, hashlib.sha256(np.asarray(value).tobytes()).digest()
        case list() | tuple():
            return [_described(each) for each in value]
        case dict():
            return _described(list(value.items()))
        case set() | frozenset():
            return sorted(map(repr, value))
    _refuse_the_users(type(value).__module__)
    return ADDRESS.sub("", repr(value)), _described(getattr(value, "__wrapped__", None))


def _refuse_the_users(module: str) -> None:
    if _is_the_users(module):
        raise _UsersCodeError


@functools.cache
def _is_the_users(module: str) -> bool:
    """Whether a module is the user's. A mock counts as theirs, and a named tuple's generated methods do not."""
    return module.startswith("unittest") or (is_users_module(module) and not module.startswith("namedtuple_"))
