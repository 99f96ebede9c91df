"""Compiled programs on disk, so that a later process neither traces nor compiles them again.

JAX's own cache is keyed by the traced program, and tracing takes longer than loading does. The key here is everything
that a trace depends on: Tutelage's source and constants, the libraries' versions, JAX's settings, the processor, the
arguments' shapes, and an identity that the caller gives. A program with any user's code in it is traced afresh.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import re
import sys
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache

from tutelage.util.files import write_atomically
from tutelage.util.jax_setup.compilation_cache import CACHE_BYTES, cache_folder
from tutelage.util.jax_setup.live_code import LIBRARIES, live_definitions
from tutelage.util.resources import usable_cores

PACKAGE = Path(__file__).parents[2]
DIGEST_BYTES = 32


class CachedProgram:
    """A jitted function that looks on disk before it is traced. It is called, and compiled ahead, like one."""

    def __init__(self, jitted: Any, identity: Any, options: dict) -> None:
        self._jitted = jitted
        self._identity = identity
        self._options = options
        self._by_signature: dict[str, jax.stages.Compiled] = {}
        self._latest: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._latest is not None:
            try:
                return self._latest(*arguments)
            except TypeError:  # other shapes, which are seldom
                pass
        return self.compiled(*arguments)(*arguments)

    def compiled(self, *arguments: Any) -> jax.stages.Compiled:
        """Returns the executable for arguments of these shapes."""
        leaves, structure = jax.tree.flatten(arguments)
        signature = f"{structure} {[str(jax.typeof(leaf)) for leaf in leaves]}"
        if signature not in self._by_signature:
            self._by_signature[signature] = self._load_or_compile(signature, arguments)
        self._latest = self._by_signature[signature]
        return self._latest

    def _load_or_compile(self, signature: str, arguments: tuple) -> jax.stages.Compiled:
        """An entry is named by its traced program, and the key is a link to it. Many keys may trace alike."""
        if (definitions := live_definitions()) is None:
            return self._jitted.lower(*arguments).compile()
        settings = sorted(jax.config.values.items())
        surroundings = _installation(), self._options, settings, os.environ.get("XLA_FLAGS"), len(usable_cores())
        link = _path(repr((self._identity, definitions, surroundings, signature)))
        if compiled := _load(link):
            return compiled
        lowered = self._jitted.lower(*arguments)
        program = lowered.as_text()
        used_arguments = re.findall(r'%arg\d+: [^%]*?loc\("([^"]*)"', lowered.as_text(debug_info=True))
        entry = _path(repr((surroundings, signature, lowered.out_tree, used_arguments, program)))
        compiled = _load(entry) or _compile(lowered, entry, calls_lapack="@lapack_" in program)
        with contextlib.suppress(OSError):
            link.unlink(missing_ok=True)
            link.symlink_to(entry.name)
        return compiled


def cached(jitted: Any, identity: Any, options: dict) -> Any:
    """Returns a jitted function as a `CachedProgram`, or as it is if no key for it can be trusted.

    The `repr` of `identity` must tell the function from every other that Tutelage's own code could make.
    `options` are its compiler options.
    """
    settings = jax.config.values
    device = settings["jax_default_device"] or jax.devices()[0]
    is_wanted = settings["jax_enable_compilation_cache"] and not settings["jax_disable_jit"]
    if identity is None or not is_wanted or getattr(device, "platform", device) != "cpu":
        return jitted
    return CachedProgram(jitted, identity, options)


@functools.cache
def _installation() -> str:
    """Returns a digest of Tutelage's source, the libraries' versions and the processor's instructions."""
    digest = hashlib.sha256(sys.version.encode())
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    versions = [__import__(name).__version__ for name in LIBRARIES]
    processor = [platform.machine()]
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        processor += [next((line for line in lines if line.startswith(("flags", "Features"))), "")]
    digest.update(repr((versions, processor)).encode())
    return digest.hexdigest()


def _path(key: str) -> Path:
    return cache_folder().with_name("programs") / hashlib.sha256(key.encode()).hexdigest()


def _load(path: Path) -> jax.stages.Compiled | None:
    try:
        content = path.read_bytes()
        if hashlib.sha256(content[DIGEST_BYTES:]).digest() != content[:DIGEST_BYTES]:
            return None
        device = jax.config.values["jax_default_device"] or jax.devices()[0]
        payload, in_tree, out_tree, calls_lapack = pickle.loads(content[DIGEST_BYTES:])
        if calls_lapack:  # JAX loads LAPACK only when it lowers a call to it
            jax.jit(jax.lax.linalg.qr).lower(jax.ShapeDtypeStruct((1, 1), "float32"))
        compiled = serialize_executable.deserialize_and_load(payload, in_tree, out_tree, execution_devices=[device])
        path.touch()
    except Exception:  # whatever is wrong with an entry, the program can be compiled again
        return None
    return compiled


def _compile(lowered: jax.stages.Lowered, entry: Path, calls_lapack: bool) -> jax.stages.Compiled:
    # An executable that comes from JAX's own cache would be serialised without its machine code.
    try:
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
        compiled = lowered.compile()
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()
    with contextlib.suppress(Exception):  # a full disk, or a program that cannot be serialised
        payload, in_tree, out_tree = serialize_executable.serialize(compiled)
        if pickle.loads(pickle.dumps((in_tree, out_tree))) == (in_tree, out_tree):
            content = pickle.dumps((payload, in_tree, out_tree, calls_lapack))
            write_atomically(entry, hashlib.sha256(content).digest() + content)
            _evict(entry.parent)
    return compiled


def _evict(folder: Path) -> None:
    """Removes the entries that were used longest ago, and their links, until the rest fit."""
    size = 0
    entries = [path for path in folder.iterdir() if not path.is_symlink()]
    for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
        size += entry.stat().st_size
        if size > CACHE_BYTES:
            entry.unlink()
    for link in folder.iterdir():
        if not link.exists():
            link.unlink()
