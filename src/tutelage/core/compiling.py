"""Deterministic compilation, for the code that training depends on."""

import json
from collections.abc import Callable
from typing import Any

import jax

from tutelage.core.agent import Agent
from tutelage.util.jax_setup.program_cache import cached

ON_A_CPU = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED", "xla_cpu_prefer_vector_width": 512}
"""Operations run one after another, since waking a thread for a small one takes longer than it does."""
ON_A_GPU = {"xla_gpu_deterministic_ops": True}


def repeatable(function: Callable, identity: Any = None, **options: Any) -> Any:
    """Compiles as `jax.jit` does, with the same bits in every process. On a GPU, XLA would pick kernels by timing.

    With an `identity`, which stands for all that the function closes over, a later process loads it without tracing.
    """
    options |= ON_A_CPU | (ON_A_GPU if jax.default_backend() == "gpu" else {})
    jitted = jax.jit(function, compiler_options=options)
    return cached(jitted, identity and (function.__qualname__, identity), options)


def agent_identity(agent: Agent) -> tuple | None:
    """Returns all that a built-in agent's code depends on, or None if the user's own code is part of it."""
    network, spaces = agent.settings.network, agent.spaces
    if not type(agent).__module__.startswith("tutelage.") or (network and network.imports):
        return None
    settings = agent.settings.model_dump_json()
    return type(agent).__module__, settings, json.dumps(spaces.description), spaces.kind, spaces.has_gaps
