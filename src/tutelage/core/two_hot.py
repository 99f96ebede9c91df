"""Two-hot encoding (Hafner et al., 2023): a number of any size is shared between the two bins around it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

WIDEST_SYMLOG = 20


def symlog(x: Array) -> Array:
    """Returns sign(x) log(1 + |x|), which compresses large values and leaves small ones nearly as they are."""
    return jnp.sign(x) * jnp.log1p(abs(x))


def symexp(x: Array) -> Array:
    """Returns sign(x) (exp(|x|) - 1), the inverse of `symlog`."""
    return jnp.sign(x) * jnp.expm1(abs(x))


def bins(count: int) -> np.ndarray:
    """Returns the centres of an odd number of bins, evenly spaced in symlog."""
    positive = np.expm1(np.linspace(0, WIDEST_SYMLOG, count // 2 + 1)[1:])
    return np.concatenate([-positive[::-1], [0], positive]).astype(np.float32)


def two_hot(values: Array, count: int) -> Array:
    """Returns the two-hot encoding of values, shaped (..., count): weights over the bins whose mean is the value."""
    centres = bins(count)
    gaps = np.diff(centres)
    offsets = jnp.clip(values, centres[0], centres[-1])[..., None] - centres
    reach = jnp.where(offsets < 0, np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
    return jnp.maximum(1 - abs(offsets) / reach, 0)


def two_hot_loss(logits: Array, values: Array) -> Array:
    """Returns the cross-entropy of logits shaped (..., bin) against the two-hot encoding of values."""
    return -(two_hot(values, logits.shape[-1]) * jax.nn.log_softmax(logits)).sum(-1)


def two_hot_mean(logits: Array) -> Array:
    """Returns the expected value under logits shaped (..., bin)."""
    half = logits.shape[-1] // 2
    probs = jax.nn.softmax(logits)
    # Each bin is set against its mirror first, or the huge outer ones would drown the sum in rounding.
    return ((probs[..., half + 1 :] - probs[..., half - 1 :: -1]) * bins(2 * half + 1)[half + 1 :]).sum(-1)
