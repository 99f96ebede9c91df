"""The image encoder and decoder: convolutional networks in which each stride equals the kernel's size.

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
    """A convolutional encoder, from images shaped (..., frame, height, width, channel) to (..., feature).

    Its layers span 4x4 pixels, 3x3 of those tiles, then 2x2 until the map is small; a dense one covers it all.
    """

    layers: list[Dense]

    def __init__(self, shape: tuple[int, ...], key: Array, channels: int) -> None:
        sizes = _layer_sizes(shape, channels)
        self.layers = [Dense(*size, jax.random.fold_in(key, index)) for index, size in enumerate(sizes)]

    def __call__(self, images: Array) -> Array:
        x = _in_tiles(images)
        for layer in self.layers:
            x = jax.nn.relu(layer(x.reshape(-1, len(layer.weight))))
        return x.reshape(*images.shape[:-4], -1)


class PixelDecoder(eqx.Module):
    """The mirror image of `PixelEncoder`, from (..., feature) to one frame shaped (..., height, width, channel)."""

    layers: list[Dense]
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, features: int, shape: tuple[int, ...], key: Array, channels: int) -> None:
        self.shape = shape
        *sizes, (outputs, inputs) = _layer_sizes((1, *shape), channels)
        sizes = [(features, inputs), (inputs, outputs), *(size[::-1] for size in reversed(sizes))]
        gains = [math.sqrt(2 * max(outputs / inputs, 1)) for inputs, outputs in sizes[:-1]] + [0.1]
        self.layers = [Dense(*size, jax.random.fold_in(key, index), gains[index]) for index, size in enumerate(sizes)]

    def __call__(self, features: Array) -> Array:
        positions = _in_tiles(1 + jnp.arange(math.prod(self.shape)).reshape(1, *self.shape)).ravel()
        in_order = self._tiles(features)[..., jnp.argsort(positions)[-math.prod(self.shape) :]]
        return in_order.reshape(*features.shape[:-1], *self.shape)

    def squared_error(self, features: Array, images: Array) -> Array:
        """Returns each image's summed reconstruction error. Only the images are reordered, as they need no gradient."""
        tiles = self._tiles(features)
        return ((tiles - _in_tiles(images).reshape(tiles.shape)) ** 2).sum(-1)

    def _tiles(self, features: Array) -> Array:
        x = features
        for layer in self.layers[:-1]:
            x = jax.nn.leaky_relu(layer(x.reshape(-1, len(layer.weight))), LEAK)
        return self.layers[-1](x.reshape(-1, len(self.layers[-1].weight))).reshape(*features.shape[:-1], -1)


def _windows(height: int, width: int) -> list[int]:
    """Returns the sides of the convolutions' kernels, the first one last."""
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


def _in_tiles(images: Array) -> Array:
    """Reorders (..., frame, height, width, channel) so that every window's numbers lie together."""
    frames, height, width, channels = images.shape[-4:]
    sides = _windows(height, width)
    span, depth = math.prod(sides), len(sides)
    x = images.reshape(-1, frames, height, width, channels)
    x = jnp.pad(x, [(0, 0), (0, 0), (0, -height % span), (0, -width % span), (0, 0)])
    x = x.reshape(len(x), frames, x.shape[2] // span, *sides, -1, *sides[:-1], TILE * channels)
    # Each level's row and column side by side, from the coarsest; a tile's frames go just outside its pixels.
    axes = [axis for level in range(2, 3 + depth) for axis in (level, level + depth + 1)]
    return x.transpose(0, *axes[:-2], 1, *axes[-2:])
