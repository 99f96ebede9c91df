"""What a class or function is made of, read from the object, since one from a notebook has no source file."""

import argparse
import dataclasses
import dis
import enum
import functools
import hashlib
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_STORES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
_CONSTRUCTORS = ("__init__", "__post_init__")
_MUTATORS = {"append", "extend", "insert", "add", "update", "pop", "remove", "clear", "setdefault", "sort", "fill"}
# Whether these appear, and which way a method is loaded, depends on the lines around a definition.
_PADDING = ("NOP", "PUSH_NULL", "EXTENDED_ARG")
# A script's options may be handed on whole, and a run that is extended is still the same run.
_ABOUT_TRAINING = re.compile(r"(total_|train_)?(time)?steps|workers|out|resume")

_first_seen_empty: dict[int, Any] = {}
"""The containers that were empty at first, and so collect results. Holding one keeps its id from being used again."""


class Definition:
    """The instructions and values of some code, and of all that it refers to which cannot be imported by name.

    It leaves out what differs between two processes that run the same definition: addresses, line numbers,
    comments, and the variables that the code itself changes.
    """

    def __init__(self, value: Any) -> None:
        self.held: list[tuple[str, Any]] = []
        """The text and numbers that it captured, each with its variable's name."""
        self._state: set[str] = set()
        self._picked: defaultdict[str, set[str]] = defaultdict(set)
        """For each variable, the entries or attributes that are read from it, and "" if it is used whole."""
        self._seen: dict[int, Any] = {}
        self._describe(value, "")  # the first pass finds the names that are state, and the entries that are read
        self.held, self._seen = [], {}
        self.text = self._describe(value, "")

    def _describe(self, value: Any, name: str) -> str:
        if name in self._state:
            return "state"
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, enum.Enum):
            return f"{value.name}={self._describe(value.value, '')}"
        if value is None or isinstance(value, str | bytes | int | float | complex | range | np.generic):
            self.held.append((name, value))
            return repr(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType) and is_importable(value):
            return f"{value.__module__}:{value.__qualname__}"
        if isinstance(value, list | dict | set) and (not value or id(value) in _first_seen_empty):
            _first_seen_empty[id(value)] = value
            return "empty"
        if id(value) in self._seen:
            return "again"
        if not isinstance(value, tuple | frozenset):  # equal ones may or may not be one object
            self._seen[id(value)] = value
        parts = [f"{key}={self._describe(part, key or name)}" for key, part in self._parts(value, name)]
        return f"{type(value).__name__}({self._content(value)}{', '.join(parts)})"

    def _parts(self, value: Any, name: str) -> list[tuple[str, Any]]:
        """Returns the values that an object refers to, each with its name if it has one."""
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            members = [(key, x) for key, x in vars(value).items() if callable(x) or not key.startswith("__")]
            members = [(key, x) for key, x in members if not key.startswith("__annotate")]  # it sees line numbers
            return [("", value.__bases__), *sorted(members, key=lambda member: member[0])]
        if isinstance(value, functools.partial):
            return [("", value.func), ("", value.args), *sorted(value.keywords.items())]
        if isinstance(value, MethodType):
            return [("", value.__func__), ("", value.__self__)]
        if isinstance(value, staticmethod | classmethod):
            return [("", value.__func__)]
        if isinstance(value, property):
            return [("", value.fget), ("", value.fset)]
        if isinstance(value, functools.cached_property):
            return [("", value.func)]
        if isinstance(value, list | tuple):
            return [("", item) for item in value]
        if isinstance(value, set | frozenset):
            return [("", item) for item in sorted(value, key=repr)]
        if isinstance(value, dict):
            table = {key if isinstance(key, str) else self._describe(key, ""): x for key, x in value.items()}
            return self._used(table, name)
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:
            return [("", attributes["__wrapped__"])]
        is_record = dataclasses.is_dataclass(value) or isinstance(value, argparse.Namespace | SimpleNamespace)
        if is_record or not is_importable(type(value)):
            return [("", type(value)), *self._used(attributes, name)]
        return []

    def _used(self, table: Mapping[str, Any], name: str) -> list[tuple[str, Any]]:
        """Returns the entries that code depends on: where it only picks some from a script's options, only those."""
        picked = self._picked[name]
        keys = table.keys() & picked
        if not picked or not picked <= table.keys():
            keys |= {key for key in table if not _ABOUT_TRAINING.fullmatch(key)}
        return [(key, table[key]) for key in sorted(keys)]

    def _function_parts(self, function: FunctionType) -> list[tuple[str, Any]]:
        code = function.__code__
        parts: dict[str, Any] = {}
        for inner in nested_code(code):
            instructions = list(dis.get_instructions(inner))
            self._state |= _changed(inner, instructions)
            for load, following in itertools.pairwise(instructions):
                if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                    is_a_pick = following.opname in ("LOAD_ATTR", "LOAD_CONST") and isinstance(following.argval, str)
                    self._picked[load.argval].add(following.argval if is_a_pick else "")
            names = [load.argval for load in instructions if load.opname == "LOAD_GLOBAL"]
            parts |= {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                parts[name] = cell.cell_contents
        return [("", function.__defaults__), ("", function.__kwdefaults__), *parts.items()]

    def _content(self, value: Any) -> str:
        if isinstance(value, FunctionType):
            return repr([_instructions(code) for code in nested_code(value.__code__)])
        if hasattr(type(value), "__array__"):
            with suppress(TypeError, ValueError, RuntimeError):  # it is on a GPU, or is a random key
                return hashlib.sha256(array_bytes(value)).hexdigest()
        return ""


def is_importable(value: Any) -> bool:
    """Whether another process would find this class or function under its name."""
    found: Any = sys.modules.get(value.__module__)
    if value.__module__ == "__main__" or getattr(found, "__spec__", None) is None:
        return False
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def array_bytes(value: Any) -> bytes:
    array = np.asarray(value)
    return repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()


def _instructions(code: CodeType) -> list[tuple[str, Any]]:
    kept = [instruction for instruction in dis.get_instructions(code) if instruction.opname not in _PADDING]
    offsets = [instruction.offset for instruction in kept]

    def argument(instruction: dis.Instruction) -> Any:
        if instruction.opcode in dis.hasjrel:
            return int(np.searchsorted(offsets, instruction.argval))
        if instruction.opname == "KW_NAMES":
            return code.co_consts[instruction.arg or 0]
        if isinstance(instruction.argval, frozenset):
            return sorted(map(repr, instruction.argval))
        return None if isinstance(instruction.argval, CodeType) else instruction.argval

    return [(instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(instruction)) for instruction in kept]


def _changed(code: CodeType, instructions: list[dis.Instruction]) -> set[str]:
    """Returns the variables and attributes that the code assigns or alters, other than in building a new object."""
    names = set()
    for index, instruction in enumerate(instructions):
        before = instructions[index - 1].argval
        if instruction.opname in _STORES:
            is_new = (code.co_name in _CONSTRUCTORS and before == "self") or instruction.argval in code.co_cellvars
            if not is_new:
                names.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval in _MUTATORS:
            names.add(before)
        elif instruction.opname == "STORE_SUBSCR":  # what is indexed starts where the whole target does
            names |= {earlier.argval for earlier in instructions[:index] if _start(earlier) == _start(instruction)}
    return {name for name in names if isinstance(name, str) and name}


def _start(instruction: dis.Instruction) -> Any:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)
