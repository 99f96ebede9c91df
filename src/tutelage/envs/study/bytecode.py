"""What the user's own classes refer to outside their instances, read from their bytecode.

Playing an environment shows only the branches that random actions reach. This also sees the others.
"""

import dis
import inspect
import itertools
import random
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from tutelage.envs.study.randomness import NUMPY, PYTHON
from tutelage.util.installed import is_users_module


class References(NamedTuple):
    """The global random generators and the variables that some code refers to."""

    generators: set[str]
    variables: dict[str, tuple[Any, str]]
    """Each global or class variable's namespace and its key there, under a name for messages."""


def is_users(code: Any) -> bool:
    """Whether a class or function is the user's own, and not from an installed package."""
    return is_users_module(getattr(code, "__module__", None) or "builtins")


def references_of(classes: Iterable[type]) -> References:
    """Returns the references of these classes, and of the user's functions and classes that they name."""
    found = References(set(), {})
    seen, waiting = set(), list[Any](classes)
    while waiting:
        code = waiting.pop()
        if id(code) in seen or not is_users(code):
            continue
        seen.add(id(code))
        if inspect.isclass(code):
            found.variables.update({f"{code.__name__}.{key}": (vars(code), key) for key in vars(code)})
            members = (getattr(each, "__func__", None) or getattr(each, "fget", each) for each in vars(code).values())
            waiting += [*code.__bases__, *(member for member in members if isinstance(member, FunctionType))]
            continue
        for key, attributes in _globals_used(code.__code__):
            value = code.__globals__.get(key)
            found.variables[key] = code.__globals__, key
            for attribute in attributes:
                value = vars(value).get(attribute) if inspect.ismodule(value) else value
            if inspect.isclass(value) or isinstance(value, FunctionType):
                waiting.append(value)
            elif generator := _generator_behind(value):
                found.generators.add(generator)
    return found


def _globals_used(code: CodeType) -> Iterator[tuple[str, list[str]]]:
    """Yields each global name in some code, with the chain of attributes that follows it."""
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            following = instructions[index + 1 :]
            chain = itertools.takewhile(lambda load: load.opname in ("LOAD_ATTR", "LOAD_METHOD"), following)
            yield instruction.argval, [load.argval for load in chain]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_used(constant)


def _generator_behind(function: Any) -> str | None:
    """Returns the global generator that a function of `random` or `np.random` is a method of."""
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else None
    if owner is random.random.__self__:  # type: ignore[attr-defined]
        return PYTHON
    return NUMPY if owner is np.random.rand.__self__ else None  # type: ignore[attr-defined]
