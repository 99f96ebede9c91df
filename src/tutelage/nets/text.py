"""From a sentence's token vectors to a few features."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.nets.layers import Dense
from tutelage.util.text_encoder import UNIT, WIDTH

NARROW, WINDOW, FEATURES = 24, 3, 48


class TextEncoder(eqx.Module):
    """A convolution with max pooling over positions (Kim, 2014), from (..., token, entry) to (..., feature)."""

    narrowing: Dense
    phrases: Dense

    def __init__(self, key: Array) -> None:
        keys = jax.random.split(key)
        self.narrowing = Dense(WIDTH, NARROW, keys[0], 1.0)
        self.phrases = Dense(WINDOW * NARROW, FEATURES, keys[1], 1.0)

    def __call__(self, tokens: Array) -> Array:
        words = self.narrowing(tokens.astype(jnp.float32) / UNIT)
        positions = tokens.shape[-2] - WINDOW + 1
        windows = jnp.concatenate([words[..., start : start + positions, :] for start in range(WINDOW)], -1)
        return jax.nn.standardize(self.phrases(windows).max(-2))
