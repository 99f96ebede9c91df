"""Compiling what training depends on."""

from collections.abc import Callable
from typing import Any

import jax


def repeatable(function: Callable, **options: Any) -> Any:
    """As `jax.jit`, with the same bits in every process. On a GPU, XLA would pick kernels by timing them."""
    on_a_gpu = {"xla_gpu_deterministic_ops": True} if jax.default_backend() == "gpu" else {}
    return jax.jit(function, compiler_options=options | on_a_gpu)
