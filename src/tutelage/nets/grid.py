"""MiniGrid's codes, and maps made of them: integers shaped (x, y, channel), with y growing downwards."""

import jax
import jax.numpy as jnp
from jax import Array

UNSEEN, EMPTY, WALL, DOOR, KEY, LAVA = 0, 1, 2, 4, 5, 9
COLOURS = 6
RED, GREY = 0, 5
OPEN, LOCKED = 0, 2
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))
"""East, south, west and north."""
NO_AGENT = 4
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, IDLE = range(7)


def pose(headings: Array) -> tuple[Array, Array, Array]:
    """Returns the agent's x, y and heading, from the channel that is NO_AGENT wherever it is not."""
    width, height = headings.shape
    codes = (jnp.arange(width)[:, None] * height + jnp.arange(height)) * 4 + headings
    code = jnp.where(headings < NO_AGENT, codes, 0).max()
    return code // 4 // height, code // 4 % height, code % 4


def channels(cells: Array) -> tuple[Array, Array, Array]:
    """Returns a map's kinds, colours and headings. XLA is slow at reading every fourth byte, so it reads all four."""
    packed = jax.lax.bitcast_convert_type(cells.astype(jnp.uint8), jnp.int32)
    return packed & 255, packed >> 8 & 255, packed >> 24
