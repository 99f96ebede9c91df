"""An image encoder that says where things are: a spatial softmax (Levine et al., 2016), at two scales."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.nets.layers import Dense

TILE, SPAN = 4, 8
SHARPNESS, POSITION_SCALE, STRENGTH_SCALE = 2.0, 3.0, 0.1


class KeypointEncoder(eqx.Module):
    """A spatial softmax encoder of images. Each keypoint gives the mean position and strength of what it sees."""

    layers: list[Dense]
    heads: list[Dense]

    def __init__(self, shape: tuple[int, ...], key: Array, channels: int) -> None:
        """`shape` is (frame, height, width, channel)."""
        count = channels // 3
        keys = jax.random.split(key, 4)
        self.layers = [Dense(TILE**2 * shape[-1], count, keys[0]), Dense(4 * count, 2 * count, keys[1])]
        self.heads = [Dense(count, count, keys[2], SHARPNESS), Dense(2 * count, count, keys[3], SHARPNESS)]

    def __call__(self, images: Array) -> Array:
        """Maps (..., frame, height, width, channel) to (..., feature), with the frames one after another."""
        height, width, colours = images.shape[-3:]
        x = images.reshape(-1, height, width, colours)
        x = jnp.pad(x, [(0, 0), (0, -height % SPAN), (0, -width % SPAN), (0, 0)])
        rows, columns = x.shape[1] // SPAN, x.shape[2] // SPAN
        # With the cells first, the sums over them are one matrix product.
        x = x.reshape(-1, rows, 2, TILE, columns, 2, TILE * colours).transpose(1, 4, 0, 2, 5, 3, 6)
        row, column, down, across = np.indices((rows, columns, 2, 2)).reshape(4, rows * columns, 4)
        fine = np.stack([(2 * row + down + 0.5) / rows - 1, (2 * column + across + 0.5) / columns - 1])

        small = jax.nn.relu(self.layers[0](x.reshape(rows * columns, -1, 4, TILE**2 * colours)))
        large = jax.nn.relu(self.layers[1](small.reshape(*small.shape[:2], -1)))
        fine_points = _keypoints(self.heads[0](small), fine)
        coarse_points = _keypoints(self.heads[1](large)[:, :, None], fine.mean(-1, keepdims=True))
        return jnp.concatenate([fine_points, coarse_points], -1).reshape(*images.shape[:-4], -1)


def _keypoints(logits: Array, positions: np.ndarray) -> Array:
    """Returns positions and strengths, from logits (block, frame, cell, keypoint) and positions (2, block, cell)."""
    highest = jax.lax.stop_gradient(logits.max(0).max(1))
    weights = jnp.exp(logits - highest[:, None])
    basis = np.stack([np.ones(len(logits)), *(POSITION_SCALE * positions.mean(-1))]).astype(np.float32)
    mass, *moments = (basis @ weights.reshape(len(logits), -1)).reshape(3, *logits.shape[1:])
    offsets = (POSITION_SCALE * (positions - positions.mean(-1, keepdims=True))[:, 0, :, None]).astype(np.float32)
    total = mass.sum(1)
    centres = [(moment + mass * offset).sum(1) / total for moment, offset in zip(moments, offsets, strict=True)]
    return jnp.concatenate([*centres, STRENGTH_SCALE * (highest + jnp.log(total))], -1)
