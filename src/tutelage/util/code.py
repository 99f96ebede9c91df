"""Users' own code, named as `module:Name` or `path/to/file.py:Name`, or given as an object."""

import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import itertools
import re
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from tutelage.core.errors import UsageError, suggestion
from tutelage.util import private
from tutelage.util.definition import Definition
from tutelage.util.directories import keeping_directory
from tutelage.util.installed import is_users_file
from tutelage.util.redaction import redacted
from tutelage.util.spelling import option

NOT_STORED = "<not stored>"
"""Starts the stand-in for anything that a run cannot or must not write down."""


@dataclass(frozen=True)
class Code:
    """A name that may stand for code. Runs store only the name."""

    name: str
    directory: Path | None = field(default=None, compare=False)
    """Where the name is looked up first. None when it comes from a run that the user has not vouched for."""
    target: Any = field(default=None, compare=False)

    @classmethod
    def given(cls, value: Any) -> "Code":
        """Wraps a name or an object that comes straight from the user."""
        if isinstance(value, Code):
            return value
        if isinstance(value, str):
            return cls(value, Path.cwd())
        inner = value.func if isinstance(value, functools.partial) else value
        named = inner if hasattr(inner, "__qualname__") else type(inner)
        name = f"{named.__module__}:{named.__qualname__}"
        module = sys.modules.get(named.__module__)
        file = getattr(module, "__file__", None)
        if not file or named.__module__ == "__main__" or getattr(module, named.__qualname__, None) is not value:
            # Each version of Python compiles the same definition to other instructions.
            tag = private.tag(Definition(value).text.encode(errors="replace"), scheme=sys.implementation.cache_tag)
            return cls(f"{NOT_STORED} {tag} {name}", Path(file).resolve().parent if file else Path.cwd(), value)
        depth = named.__module__.count(".") + (Path(file).stem == "__init__")
        return cls(name, Path(file).resolve().parents[depth], value)

    @property
    def imports(self) -> bool:
        """Whether the name is one to import, unlike a built-in agent's name or a plain environment id."""
        return ":" in self.name

    @property
    def attribute(self) -> str:
        return self.name.rpartition(":")[2]

    @property
    def short_name(self) -> str:
        """The name for titles. Every agent's class is called Agent, so its module says more."""
        source = self.name.rpartition(":")[0].removesuffix(".py")
        return re.split(r"[ ./]", source)[-1] if self.attribute == "Agent" else self.attribute.rpartition(">.")[2]

    @property
    def home(self) -> Path | None:
        """The directory that the code and its helpers are in."""
        source = self.name.rpartition(":")[0]
        if self.directory is None or not source.endswith(".py"):
            return self.directory
        return (self.directory / Path(source).expanduser()).resolve().parent

    @property
    def storable(self) -> bool:
        return not self.name.startswith(NOT_STORED)

    @property
    def tag(self) -> str:
        """The digest that tells an object with no importable name from others of that name, and is else empty."""
        found = None if self.storable else private.TAG.search(self.name)
        return found[0] if found else ""

    @property
    def untagged(self) -> str:
        return self.name.replace(f" {self.tag}", "") if self.tag else self.name

    @property
    def first_format_name(self) -> str:
        """The name under which a run of format 1 has it."""
        return self.untagged.replace(NOT_STORED, NOT_STORED + _first_format_digest(self.target))

    def matches(self, name: str) -> bool:
        """Whether a run that stored this name can have been given this code. Another user's tag rules nothing out."""
        stored = Code(name)
        if stored.tag and not private.is_comparable(stored.tag, self.tag):
            return stored.untagged == self.untagged
        return name in (self.name, self.first_format_name)

    def module(self) -> ModuleType:
        if not self.storable:
            raise UsageError(
                f"This run was given {self.attribute} as a Python object that cannot be imported by name. "
                f"Give it again: repeat the Python call, or name it with an option such as {option('env')}."
            )
        if not self.imports:
            raise UsageError(f"{self.name} is not a name of the form module:Name or path/to/file.py:Name.")
        if self.directory is None:
            raise UsageError(
                f"This run names the code {self.name}, which you have not run yourself here. Importing it "
                f"would execute it. If you trust it, add {option('trust', True)}."
            )
        source = self.name.rpartition(":")[0]
        try:
            with keeping_directory():  # a module may change it as it is imported
                if source.endswith(".py"):
                    return _import_file(self.directory / Path(source).expanduser())
                return _import_module(source, self.directory)
        except UsageError:
            raise
        except ModuleNotFoundError as error:
            raise UsageError(
                f"Cannot import {self.name}: there is no module {error.name} in {self.directory} or among the "
                "installed packages. Check its spelling, or install the package that has it."
            ) from None
        except Exception as error:
            raise UsageError(f"Importing {source} failed: {error_summary(error)}") from None

    def load(self) -> Any:
        if self.target is not None:
            return self.target
        module = self.module()
        try:
            return functools.reduce(getattr, self.attribute.split("."), module)
        except AttributeError:
            hint = suggestion(self.attribute, dir(module))
            raise UsageError(f"{module.__file__} has no {self.attribute}.{hint}") from None

    def __str__(self) -> str:
        return self.name


def error_summary(error: BaseException) -> str:
    """Returns an exception in one line, with the innermost place outside installed packages that led to it."""
    while error.__cause__ is not None and type(error.__cause__) is type(error):  # Gymnasium raises them anew
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if is_users_file(each.filename)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own and not isinstance(error, SyntaxError) else ""
    lines = redacted(str(error)).splitlines() or [""]
    return f"{type(error).__name__}: {lines[0]}{place}"


def _first_format_digest(value: Any) -> str:
    """Returns the digest by which format 1 told apart lambdas and partial functions. It is compared, never written."""
    if isinstance(value, functools.partial):
        held = [*value.args, *itertools.chain(*sorted(value.keywords.items()))]
    elif isinstance(value, FunctionType) and value.__name__ == "<lambda>":
        code = value.__code__
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in code.co_names]
        held = [*code.co_names, *code.co_consts, *(value.__defaults__ or ()), *cells, *named]
    else:
        return ""
    plain = [item for item in held if isinstance(item, str | int | float | Path)]
    return f" {hashlib.sha256(repr(plain).encode()).hexdigest()[:4]}"


def _import_module(name: str, directory: Path) -> ModuleType:
    importlib.invalidate_caches()
    if importlib.machinery.PathFinder.find_spec(name.partition(".")[0], [str(directory)]):
        _search_last(directory)
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    _search_last(path.parent)
    importlib.invalidate_caches()
    usual = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if usual and usual.origin and Path(usual.origin).resolve() == path:
        return importlib.import_module(path.stem)

    # Another module has this file's name, so it gets one of its own.
    name = f"file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search_last(directory: Path) -> None:
    """Adds a directory to the end of `sys.path`, so that a stray file in it cannot stand in for a library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
