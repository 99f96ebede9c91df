"""Shortest paths over places and headings, where a turn costs as much as a move."""

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.nets import grid

ARRIVED = -1


def first_moves(passable: Array, targets: Array, x: Array, y: Array, heading: Array) -> Array:
    """The first action on a shortest way to face a target: ARRIVED if there is none to take, IDLE if there is no way.

    `passable` and `targets` are maps shaped (search, x, y), at most 32 high. The search runs backwards from the
    targets, with each column of a map as the bits of one integer.
    """
    bits = jnp.uint32(1) << jnp.arange(passable.shape[2], dtype=jnp.uint32)
    free, goals = ((cells * bits).sum(2, dtype=jnp.uint32).T for cells in (passable, targets))
    here = jnp.where(jnp.arange(len(free))[:, None] == x, jnp.uint32(1) << y.astype(jnp.uint32), 0)
    agent = jnp.where(jnp.arange(4)[:, None, None] == heading, here, 0)

    def behind(poses: Array) -> Array:
        """The poses that face these, for arrays shaped (heading, x, search)."""
        east, south, west, north = poses
        shifted = [jnp.pad(east[1:], [(0, 1), (0, 0)]), south >> 1, jnp.pad(west[:-1], [(1, 0), (0, 0)]), north << 1]
        return jnp.stack(shifted) & free

    def has_agent(poses: Array) -> Array:
        return (poses & agent).any((0, 1))

    def widen(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        reached, before, _ = search
        wider = reached | behind(reached) | jnp.roll(reached, 1, 0) | jnp.roll(reached, -1, 0)
        going = ~has_agent(reached) & (wider != reached).any((0, 1))
        return jnp.where(going, wider, reached), jnp.where(going, reached, before), going.any()

    facing = behind(jnp.stack([goals] * 4))
    nearer = jax.lax.while_loop(lambda search: search[2], widen, (facing, facing, jnp.bool(True)))[1]
    ways = (facing, behind(nearer), jnp.roll(nearer, 1, 0), jnp.roll(nearer, -1, 0))
    return jnp.select([has_agent(way) for way in ways], [ARRIVED, grid.FORWARD, grid.LEFT, grid.RIGHT], grid.IDLE)
