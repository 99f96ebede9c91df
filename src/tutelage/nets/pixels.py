"""The picture encoder: convolutions whose stride is their size.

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
CHANNELS, FEATURES = 48, 256


class PixelEncoder(eqx.Module):
    """Layers over 4x4 pixels, 3x3 of those tiles, then 2x2 until the map is small; and a dense one over it all."""

    layers: list[Dense]
    sizes: tuple[int, ...] = eqx.field(static=True)
    """The convolutions', the first one last."""

    def __init__(self, shape: tuple[int, ...], key: Array) -> None:
        """`shape` is (frame, height, width, channel)."""
        frames, height, width, channels = shape
        sizes = [BLOCK, TILE]
        while max(height, width) > LARGEST_FINAL_SIDE * math.prod(sizes) and min(height, width) > math.prod(sizes):
            sizes.insert(0, 2)
        self.sizes = tuple(sizes)
        cells = math.ceil(height / math.prod(sizes)) * math.ceil(width / math.prod(sizes))
        widths = [frames * channels, 16 if frames * channels <= 4 else 32, *[CHANNELS] * (len(sizes) - 1), FEATURES]
        joined = [*(size**2 for size in reversed(sizes)), cells]
        self.layers = [
            Dense(count * widths[index], widths[index + 1], jax.random.fold_in(key, index))
            for index, count in enumerate(joined)
        ]

    def __call__(self, pictures: Array) -> Array:
        *batch, frames, height, width, channels = pictures.shape
        span, depth = math.prod(self.sizes), len(self.sizes)
        x = pictures.reshape(-1, frames, height, width, channels)
        x = jnp.pad(x, [(0, 0), (0, 0), (0, -height % span), (0, -width % span), (0, 0)])
        x = x.reshape(len(x), frames, x.shape[2] // span, *self.sizes, -1, *self.sizes[:-1], TILE * channels)
        # Each level's row and column side by side, from the coarsest; a tile's frames go just outside its pixels.
        axes = [axis for level in range(2, 3 + depth) for axis in (level, level + depth + 1)]
        x = x.transpose(0, *axes[:-2], 1, *axes[-2:])
        for layer in self.layers:
            x = jax.nn.relu(layer(x.reshape(-1, len(layer.weight))))
        return x.reshape(*batch, FEATURES)
