"""The picture encoder and decoder: convolutions whose stride is their size.

The pixels are put in order once, after which each layer is one matrix product of rows that lie together. On a CPU
that learns three times as fast as overlapping windows do, and XLA's own convolution is tens of times slower inside a
scan. It is the same arithmetic on a GPU.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.nets.layers import Dense

TILE, BLOCK = 4, 3
LARGEST_FINAL_SIDE = 8
LEAK = 0.2
"""The decoder's last layers are narrow, and could not spare units that die."""


class PixelEncoder(eqx.Module):
    """Layers over 4x4 pixels, 3x3 of those tiles, then 2x2 until the map is small; and a dense one over it all."""

    layers: list[Dense]

    def __init__(self, shape: tuple[int, ...], key: Array, channels: int) -> None:
        """`shape` is (frame, height, width, channel)."""
        self.layers = [
            Dense(inputs, outputs, jax.random.fold_in(key, index))
            for index, (inputs, outputs) in enumerate(_layer_sizes(shape, channels))
        ]

    def __call__(self, pictures: Array) -> Array:
        x = _in_tiles(pictures)
        for layer in self.layers:
            x = jax.nn.relu(layer(x.reshape(-1, len(layer.weight))))
        return x.reshape(*pictures.shape[:-4], -1)


class PixelDecoder(eqx.Module):
    """The encoder run backwards, from features to one frame."""

    layers: list[Dense]
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, features: int, shape: tuple[int, ...], key: Array, channels: int) -> None:
        """`shape` is (height, width, channel)."""
        self.shape = shape
        *sizes, (outputs, inputs) = _layer_sizes((1, *shape), channels)
        sizes = [(features, inputs), (inputs, outputs), *(size[::-1] for size in reversed(sizes))]
        gains = [math.sqrt(2 * max(outputs / inputs, 1)) for inputs, outputs in sizes[:-1]] + [0.1]
        self.layers = [Dense(*size, jax.random.fold_in(key, index), gains[index]) for index, size in enumerate(sizes)]

    def __call__(self, features: Array) -> Array:
        places = _in_tiles(1 + jnp.arange(math.prod(self.shape)).reshape(1, *self.shape)).ravel()
        in_order = self._tiles(features)[..., jnp.argsort(places)[-math.prod(self.shape) :]]
        return in_order.reshape(*features.shape[:-1], *self.shape)

    def squared_error(self, features: Array, pictures: Array) -> Array:
        """Summed over each picture. Only the pictures are reordered, as they need no gradient."""
        tiles = self._tiles(features)
        return ((tiles - _in_tiles(pictures).reshape(tiles.shape)) ** 2).sum(-1)

    def _tiles(self, features: Array) -> Array:
        x = features
        for layer in self.layers[:-1]:
            x = jax.nn.leaky_relu(layer(x.reshape(-1, len(layer.weight))), LEAK)
        return self.layers[-1](x.reshape(-1, len(self.layers[-1].weight))).reshape(*features.shape[:-1], -1)


def _windows(height: int, width: int) -> list[int]:
    """The convolutions' sides, the first one last."""
    sides = [BLOCK, TILE]
    while max(height, width) > LARGEST_FINAL_SIDE * math.prod(sides) and min(height, width) > math.prod(sides):
        sides.insert(0, 2)
    return sides


def _layer_sizes(shape: tuple[int, ...], channels: int) -> list[tuple[int, int]]:
    frames, height, width, colours = shape
    sides = _windows(height, width)
    cells = math.ceil(height / math.prod(sides)) * math.ceil(width / math.prod(sides))
    first = channels // 3 * (1 if frames * colours <= 4 else 2)
    widths = [frames * colours, first, *[channels] * (len(sides) - 1), 16 * channels // 3]
    joined = [*(side**2 for side in reversed(sides)), cells]
    return [(count * widths[index], widths[index + 1]) for index, count in enumerate(joined)]


def _in_tiles(pictures: Array) -> Array:
    """From (..., frame, height, width, channel) to an order in which every window's numbers lie together."""
    frames, height, width, channels = pictures.shape[-4:]
    sides = _windows(height, width)
    span, depth = math.prod(sides), len(sides)
    x = pictures.reshape(-1, frames, height, width, channels)
    x = jnp.pad(x, [(0, 0), (0, 0), (0, -height % span), (0, -width % span), (0, 0)])
    x = x.reshape(len(x), frames, x.shape[2] // span, *sides, -1, *sides[:-1], TILE * channels)
    # Each level's row and column side by side, from the coarsest; a tile's frames go just outside its pixels.
    axes = [axis for level in range(2, 3 + depth) for axis in (level, level + depth + 1)]
    return x.transpose(0, *axes[:-2], 1, *axes[-2:])
