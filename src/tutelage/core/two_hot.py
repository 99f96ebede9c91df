"""Numbers of any size as classes (Hafner et al., 2023): a value is shared between the two bins around it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

WIDEST_SYMLOG = 20


def symlog(x: Array) -> Array:
    return jnp.sign(x) * jnp.log1p(abs(x))


def symexp(x: Array) -> Array:
    return jnp.sign(x) * jnp.expm1(abs(x))


def bins(count: int) -> np.ndarray:
    """An odd number of values, evenly spaced in symlog."""
    positive = np.expm1(np.linspace(0, WIDEST_SYMLOG, count // 2 + 1)[1:])
    return np.concatenate([-positive[::-1], [0], positive]).astype(np.float32)


def two_hot(values: Array, count: int) -> Array:
    """Weights over the bins whose mean is the value."""
    places = bins(count)
    gaps = np.diff(places)
    offsets = jnp.clip(values, places[0], places[-1])[..., None] - places
    reach = jnp.where(offsets < 0, np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
    return jnp.maximum(1 - abs(offsets) / reach, 0)


def two_hot_loss(logits: Array, values: Array) -> Array:
    return -(two_hot(values, logits.shape[-1]) * jax.nn.log_softmax(logits)).sum(-1)


def two_hot_mean(logits: Array) -> Array:
    """Each bin is set against its mirror first, or the huge outer ones would drown the sum in rounding."""
    half = logits.shape[-1] // 2
    chances = jax.nn.softmax(logits)
    return ((chances[..., half + 1 :] - chances[..., half - 1 :: -1]) * bins(2 * half + 1)[half + 1 :]).sum(-1)
