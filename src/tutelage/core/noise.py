"""Exploration noise that is correlated in time."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def next_noise(noise: Array, first: Array, correlation_steps: float, key: Array) -> Array:
    """Returns the next Ornstein-Uhlenbeck noise of unit variance, shaped (stream, entry). Each episode restarts it.

    The update is exact, so the variance does not depend on the step size. A correlation time of 0 gives white noise.
    """
    fresh = jax.random.normal(key, noise.shape)
    if correlation_steps == 0:
        return fresh
    decay = math.exp(-1 / correlation_steps)
    return jnp.where(first[:, None], fresh, decay * noise + math.sqrt(1 - decay**2) * fresh)


def as_uniform(noise: Array) -> Array:
    """Returns unit normal noise as noise that is uniform over (-1, 1), keeping its correlation in time."""
    return jax.lax.erf(noise / math.sqrt(2))
