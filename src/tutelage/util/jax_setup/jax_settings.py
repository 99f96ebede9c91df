"""JAX's settings that change what code computes: Tutelage's code runs with the defaults, and the user's with theirs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import jax

KEY_KIND = "threefry2x32"
DEFAULTS: list[tuple[Any, Any]] = [
    (jax.enable_x64, False),
    (jax.default_prng_impl, KEY_KIND),
    (jax.threefry_partitionable, True),
    (jax.legacy_prng_key, "allow"),
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
]


@contextmanager
def default_settings() -> Iterator[None]:
    """Applies JAX's defaults in this thread, whatever the program has set, or sets while inside."""
    with _applied(DEFAULTS):
        yield


def default_settings_briefly() -> AbstractContextManager:
    """Applies JAX's defaults more quickly, for a call in which no code of the user's can change a setting."""
    return _applied([(setting, value) for setting, value in DEFAULTS if setting.value != value])


def users_settings() -> AbstractContextManager:
    """Goes back to the program's own settings, for a call into the user's code from inside `default_settings`."""
    return _applied([(setting, setting.get_global()) for setting, value in DEFAULTS if setting.get_global() != value])


def _applied(settings: list[tuple[Any, Any]]) -> AbstractContextManager:
    if not settings:
        return nullcontext()
    stack = ExitStack()
    for setting, value in settings:
        stack.enter_context(setting(value))
    return stack
