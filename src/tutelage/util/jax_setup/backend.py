"""Setting JAX up, and choosing where and how it runs."""

import contextlib
import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from tutelage.core.errors import CrowdedError, UsageError
from tutelage.util.jax_setup.compilation_cache import cache_folder, cache_variables, mend
from tutelage.util.jax_setup.jax_settings import default_settings
from tutelage.util.resources import available_memory, neighbours
from tutelage.util.spelling import option


@functools.cache
def configure() -> None:
    """Sets JAX up for speed, for the rest of the process."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Every result is needed at once, so handing a call to another thread only adds a wake-up.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        mend(cache_folder())
        for name, value in cache_variables().items():
            jax.config.update(name.lower(), int(value) if value.isdecimal() else value)
    # Single operations are left out: there are thousands, and every write to the cache reads its whole index.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def running_on(device: str = "cpu", compiled: bool = True) -> Iterator[None]:
    """Runs JAX with its default settings on a device: "cpu", "gpu", or "auto" for a GPU if there is one."""
    configure()
    try:
        chosen = jax.devices(None if device == "auto" else device)[0]
    except RuntimeError:
        remedy = f"Give {option('device', 'auto')}, or for an NVIDIA card install the extra `cuda`."
        raise UsageError(f"JAX finds no {device.upper()}. {remedy}") from None
    with default_settings(), jax.default_device(chosen), jax.disable_jit(not compiled):
        yield


def running_thread() -> ThreadPoolExecutor:
    """Returns a thread in which JAX runs as it does in this one. JAX keeps its settings for each thread."""
    settings = contextlib.ExitStack()

    def set_up(device: Any) -> None:
        settings.enter_context(default_settings())
        settings.enter_context(jax.default_device(device))

    return ThreadPoolExecutor(1, "learning", set_up, (_device(),))


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Runs on the CPU inside the user's own program, and leaves that program's settings as they were."""
    with default_settings(), jax.default_device(jax.devices("cpu")[0]):
        yield


def device_name() -> str:
    return _device().device_kind


def require_memory(on_host: dict[str, int], on_device: dict[str, int]) -> None:
    """Refuses a run that cannot fit. Each table gives bytes by what they are for and how to shrink it."""
    if card := _device().memory_stats():
        _require(on_device, card["bytes_limit"], neighbours.on_the_card)
    _require(on_host if card else {**on_host, **on_device}, available_memory(), neighbours.on_the_host)


def _device() -> Any:
    return jax.config.values["jax_default_device"] or jax.devices()[0]


def _require(needs: dict[str, int], available: int, others: int) -> None:
    if sum(needs.values()) > available:
        largest = max(needs, key=lambda purpose: needs[purpose])
        raise UsageError(
            f"This run needs {_gigabytes(sum(needs.values()))} of memory, but {_gigabytes(available)} is "
            f"available. {_gigabytes(needs[largest])} of it is for {largest}."
        )
    if sum(needs.values()) * (1 + others) > available:
        raise CrowdedError(f"{1 + others} such runs do not fit in {_gigabytes(available)} of memory.")


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
