"""Exploration noise that is correlated in time."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def next_noise(noise: Array, first: Array, correlation_steps: float, key: Array) -> Array:
    """One step of an Ornstein-Uhlenbeck process of unit variance, drawn afresh when an episode starts.

    The update is the exact one, so the variance does not depend on the step size. With a correlation
    time of 0 the draws are independent.
    """
    fresh = jax.random.normal(key, noise.shape)
    if correlation_steps == 0:
        return fresh
    kept = math.exp(-1 / correlation_steps)
    return jnp.where(first[:, None], fresh, kept * noise + math.sqrt(1 - kept**2) * fresh)


def as_uniform(noise: Array) -> Array:
    """Unit normal noise as noise that is even over (-1, 1), keeping its correlation in time."""
    return jax.lax.erf(noise / math.sqrt(2))
