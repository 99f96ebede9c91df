"""The encoder of small grids of codes or flags, such as MiniGrid's views, MinAtar's screens and boards."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.parts import Part
from tutelage.nets.layers import Dense

SHORTEST_SIDE, MOST_CELLS = 3, 1024
BITS = 4
"""A code is given as its lowest binary digits, which tell neighbours such as 4 and 5 well apart, and as its size."""
FILTERS, FEATURES = 16, 128
KERNEL = 3


def is_grid(part: Part) -> bool:
    """Whether a part has two spatial axes of whole numbers or flags, and is too small to be an image."""
    if (
        part.kind not in ("Box", "MultiBinary")
        or part.origin is not None
        or part.image_layout
        or len(part.shape) not in (2, 3)
    ):
        return False
    height, width, _ = _grid_shape(part.shape)
    is_symbolic = part.dtype.kind in "biu" or (len(part.shape) == 3 and _holds_flags(part))
    return is_symbolic and min(height, width) >= SHORTEST_SIDE and height * width <= MOST_CELLS


class CellEncoder(eqx.Module):
    """A 3x3 convolution and a dense layer, as in Young and Tian (2019)."""

    kernel: Dense
    output: Dense
    shape: tuple[int, ...] = eqx.field(static=True)
    has_codes: bool = eqx.field(static=True)

    def __init__(self, part: Part, frames: int, key: Array) -> None:
        kernel_key, output_key = jax.random.split(key)
        self.shape = part.shape
        self.has_codes = not _holds_flags(part)
        height, width, channels = _grid_shape(part.shape)
        planes = frames * channels * (BITS + 1 if self.has_codes else 1)
        self.kernel = Dense(KERNEL**2 * planes, FILTERS, kernel_key)
        self.output = Dense(_positions(height) * _positions(width) * FILTERS, FEATURES, output_key)

    def __call__(self, raw: Array, normalized: Array) -> Array:
        """Takes cells shaped (..., frame, *shape), and the same numbers standardised and flat."""
        cells = self._channels_last(raw).astype(jnp.float32)
        if self.has_codes:
            halved = [jnp.floor(cells / 2**bit) for bit in range(BITS + 1)]
            digits = [whole - 2 * half for whole, half in itertools.pairwise(halved)]
            cells = jnp.concatenate([*digits, self._channels_last(normalized.reshape(raw.shape)) / 4], -1)
        maps = jax.nn.relu(_convolved(cells, self.kernel))
        return jax.nn.relu(self.output(maps.reshape(*raw.shape[: -1 - len(self.shape)], -1)))

    def _channels_last(self, values: Array) -> Array:
        """Returns (sample, height, width, plane), where each frame's channels are further planes."""
        shape = self.shape
        frames = values.shape[-1 - len(shape)]
        height, width, channels = _grid_shape(shape)
        if _has_channels_first(shape):
            return values.reshape(-1, frames * channels, height, width).transpose(0, 2, 3, 1)
        by_frame = values.reshape(-1, frames, height, width, channels)
        return by_frame.transpose(0, 2, 3, 1, 4).reshape(-1, height, width, frames * channels)


def _convolved(cells: Array, kernel: Dense) -> Array:
    """Returns a convolution as one matrix product of whole rows, since XLA's own is slow on a CPU inside a scan."""
    count, height, width, planes = cells.shape
    rows, columns = _positions(height), _positions(width)
    margin = (rows + KERNEL - 1 - height) // 2
    flat = jnp.pad(cells.reshape(count, height, -1), [(0, 0), (margin, margin), (0, 0)])
    bands = jnp.concatenate([flat[:, offset : offset + rows] for offset in range(KERNEL)], -1)
    offsets = np.arange(width)[:, None] - np.arange(columns) + (columns + KERNEL - 1 - width) // 2
    reads = (offsets == np.arange(KERNEL)[:, None, None]).astype(np.float32)
    banded = jnp.einsum("kwc,rkpf->rwpcf", reads, kernel.weight.reshape(KERNEL, KERNEL, planes, -1))
    return bands.reshape(count * rows, -1) @ banded.reshape(bands.shape[-1], -1) + jnp.tile(kernel.bias, columns)


def _positions(side: int) -> int:
    """Returns the number of the kernel's places along a side. A short one is padded, or too few would be left."""
    return side if side < 7 else side - KERNEL + 1


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < min(shape[1:]))


def _grid_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the height, width and number of channels."""
    return (*shape[1:], shape[0]) if _has_channels_first(shape) else (*shape, 1)[:3]


def _holds_flags(part: Part) -> bool:
    return bool(part.low.min() >= 0 and part.high.max() <= 1)
