"""Deterministic compilation, for the code that training depends on."""

from collections.abc import Callable
from typing import Any

import jax


def repeatable(function: Callable, **options: Any) -> Any:
    """Compiles as `jax.jit` does, with the same bits in every process. On a GPU, XLA would pick kernels by timing."""
    on_a_gpu = {"xla_gpu_deterministic_ops": True} if jax.default_backend() == "gpu" else {}
    return jax.jit(function, compiler_options=options | on_a_gpu)
