"""Values that change as a run goes on. `progress` is the steps so far over `schedule_steps`."""

import jax.numpy as jnp
from jax import Array


def linear(start: float, end: float, progress: Array) -> Array:
    """Returns the value of a linear schedule from `start` to `end`, where it stays when the run is extended."""
    return start + (end - start) * jnp.clip(progress, 0.0, 1.0)
