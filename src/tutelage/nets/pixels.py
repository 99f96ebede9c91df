"""The picture encoder.

XLA's own convolution is tens of times slower inside a scan on a CPU, so each layer here gathers its
patches by slicing and is then one matrix product.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.nets.layers import Dense

PATCH = 4
LARGEST_FINAL_SIDE = 6
FEATURES = 256


class PixelEncoder(eqx.Module):
    """A layer over 4x4 tiles, 3x3 convolutions of stride 2 until the map is small, then a dense layer."""

    tiles: Dense
    convolutions: list[Dense]
    output: Dense

    def __init__(self, shape: tuple[int, ...], key: Array) -> None:
        height, width = (math.ceil(side / PATCH) for side in shape[:2])
        channels = 32
        self.tiles = Dense(PATCH * PATCH * shape[2], channels, jax.random.fold_in(key, 0))
        convolutions: list[Dense] = []
        while max(height, width) > LARGEST_FINAL_SIDE and min(height, width) >= 3:
            wider = 64 if convolutions else 32
            convolutions.append(Dense(9 * channels, wider, jax.random.fold_in(key, 2 + len(convolutions))))
            height, width, channels = height // 2, width // 2, wider
        self.convolutions = convolutions
        self.output = Dense(height * width * channels, FEATURES, jax.random.fold_in(key, 1))

    def __call__(self, pictures: Array) -> Array:
        x = jax.nn.relu(self.tiles(_tiles(pictures.reshape(-1, *pictures.shape[-3:]))))
        for convolution in self.convolutions:
            x = jax.nn.relu(convolution(_windows(x)))
        return jax.nn.relu(self.output(x.reshape(*pictures.shape[:-3], -1)))


def _tiles(x: Array) -> Array:
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % PATCH), (0, -x.shape[2] % PATCH), (0, 0)])
    count, rows, columns = len(x), x.shape[1] // PATCH, x.shape[2] // PATCH
    return x.reshape(count, rows, PATCH, columns, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)


def _windows(x: Array) -> Array:
    """Every second 3x3 window, its contents along the last axis."""
    rows, columns = x.shape[1] // 2, x.shape[2] // 2
    x = jnp.pad(x, [(0, 0), (0, 1 - x.shape[1] % 2), (0, 1 - x.shape[2] % 2), (0, 0)])
    shifted = [x[:, i : i + 2 * rows : 2, j : j + 2 * columns : 2] for i in range(3) for j in range(3)]
    return jnp.concatenate(shifted, -1)
