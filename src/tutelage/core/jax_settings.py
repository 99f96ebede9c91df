"""JAX's settings that change what code computes: Tutelage's code runs with the defaults, and the user's with theirs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

from tutelage.core.keys import KEY_KIND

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
    """Applies JAX's defaults in this thread, whatever the program or its environment variables have set."""
    with ExitStack() as stack:
        for setting, value in DEFAULTS:
            stack.enter_context(setting(value))
        yield


@contextmanager
def users_settings() -> Iterator[None]:
    """Goes back to the program's own settings, for a call into the user's code from inside `default_settings`."""
    with ExitStack() as stack:
        for setting, _ in DEFAULTS:
            if setting.get_global() != setting.value:
                stack.enter_context(setting(setting.get_global()))
        yield
