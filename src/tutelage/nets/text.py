"""From a sentence's token vectors to a few features: a convolution and a maximum over places (Kim, 2014)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.nets.layers import Dense
from tutelage.util.text_encoder import UNIT, WIDTH

NARROW, WINDOW, FEATURES = 24, 3, 48


class TextEncoder(eqx.Module):
    narrowing: Dense
    phrases: Dense

    def __init__(self, key: Array) -> None:
        keys = jax.random.split(key)
        self.narrowing, self.phrases = (
            Dense(WIDTH, NARROW, keys[0], 1.0),
            Dense(WINDOW * NARROW, FEATURES, keys[1], 1.0),
        )

    def __call__(self, tokens: Array) -> Array:
        """Takes (..., token, entry)."""
        words = self.narrowing(tokens.astype(jnp.float32) / UNIT)
        places = tokens.shape[-2] - WINDOW + 1
        windows = jnp.concatenate([words[..., start : start + places, :] for start in range(WINDOW)], -1)
        return jax.nn.standardize(self.phrases(windows).max(-2))
