"""The encoder `map`, for a map of MiniGrid's codes in world coordinates with the agent's heading in a fourth channel.

It turns the map to the agent's own point of view, sharp nearby and coarse far away. Of colours it keeps only whether
a key's is also that of a door on the map, so that what is learnt with one colour holds for all.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.errors import UsageError
from tutelage.core.spaces import Space
from tutelage.nets import grid
from tutelage.nets.normalizer import Inputs
from tutelage.util.spelling import option

EDGES = np.array([-999, -5, -2, -1, 0, 1, 2, 3, 6, 1000])
"""Offsets from the agent are pooled between these."""
KINDS = (grid.UNSEEN, grid.WALL, grid.LAVA, grid.DOOR, grid.KEY)
GAINS = np.array([0.3, 0.5, 2, 2, 2, 2], np.float32)
"""For each kind, and for keys of a door's colour. Without these, the many walls would drown the one key."""


class MapEncoder(eqx.Module):
    """An egocentric encoder, with no weights, of maps shaped (..., frame, width, height, 4)."""

    part: str = eqx.field(static=True)

    def __init__(self, space: Space) -> None:
        part = space.parts[0]
        if len(space.parts) > 1 or part.shape[2:] != (4,) or part.dtype.kind not in "iu":
            raise UsageError(f"{option('network', 'map')} needs integers shaped (width, height, 4), not {space}.")
        self.part = part.name

    def __call__(self, inputs: Inputs) -> Array:
        maps = inputs.raw[self.part]
        return jax.vmap(_features)(maps.reshape(-1, *maps.shape[-3:])).reshape(*maps.shape[:-4], -1)


def _features(cells: Array) -> Array:
    kind, colour, heading = grid.channels(cells)
    colour = 1 << colour
    door_colours = jnp.bitwise_or.reduce(jnp.where(kind == grid.DOOR, colour, 0).ravel())
    planes = [*(kind == code for code in KINDS), (kind == grid.KEY) & (colour & door_colours > 0)]
    bits = sum(plane.astype(jnp.int32) << bit for bit, plane in enumerate(planes))

    x, y, facing = grid.pose(heading)
    view = _pooled(_pooled(jnp.asarray(bits), x), y)
    view = jnp.select([facing == turns for turns in range(4)], [jnp.rot90(view, -turns) for turns in range(4)]).ravel()
    view = jnp.append(view, jnp.bitwise_or.reduce(view))
    seen = (view >> jnp.arange(len(planes))[:, None] & 1) * GAINS[:, None]

    to_middle = (jnp.array(kind.shape) - 1) / 2 - jnp.stack([x, y])
    ahead = jnp.array(grid.HEADINGS)[facing]
    position = jnp.stack([to_middle @ ahead, to_middle[1] * ahead[0] - to_middle[0] * ahead[1]])
    return jnp.concatenate([seen.ravel(), position / 4, jnp.clip(position / 2, -1, 1)])


def _pooled(bits: Array, centre: Array) -> Array:
    """Joins the rows between each two edges, and puts that axis last."""
    offsets = jnp.arange(len(bits))[:, None] - centre
    inside = (offsets >= EDGES[:-1]) & (offsets < EDGES[1:])
    return jnp.bitwise_or.reduce(jnp.where(inside[:, None], bits[..., None], 0), axis=0)
