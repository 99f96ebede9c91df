"""Scripted harvesters. They see the whole map, and never fire."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.commons.field import HEADINGS, IDLE, MOVES, Field, is_wall, meet
from tutelage.worlds.commons.layout import Layout

FAR = 10_000
LEFT_STANDING = 3
RESTLESS = 0.05
"""The probability of a random step, which breaks up jams."""


def greedy(layout: Layout, field: Field) -> Array:
    """Walks to the nearest apple."""
    return _towards(layout, field, field.apples, jnp.zeros_like(field.apples))


def restrained(layout: Layout, field: Field) -> Array:
    """Walks to the nearest apple, but round any with fewer than three others near it."""
    plenty = field.apples.astype(jnp.float32) @ layout.near.astype(np.float32) >= LEFT_STANDING
    return _towards(layout, field, field.apples & plenty, field.apples & ~plenty)


def _towards(layout: Layout, field: Field, wanted: Array, spared: Array) -> Array:
    shut = jnp.array(layout.walls).at[*layout.trees.T].set(spared)

    def spread(search: tuple[Array, Array]) -> tuple[Array, Array]:
        around = jnp.pad(search[0], 1, constant_values=FAR)
        nearest = jnp.stack([around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]]).min(0)
        distances = jnp.where(shut, FAR, jnp.minimum(search[0], nearest + 1))
        return distances, (distances != search[0]).any()

    start = jnp.full(shut.shape, FAR).at[*layout.trees.T].set(jnp.where(wanted, 0, FAR))
    distances = jax.lax.while_loop(lambda search: search[1], spread, (start, jnp.bool(True)))[0]

    options = field.places[:, None] + jnp.array(HEADINGS)[(field.headings[:, None] + np.array([*MOVES.values()])) % 4]
    cells = tuple(jnp.moveaxis(options, -1, 0))
    free = ~is_wall(layout, options) & ~shut[cells] & ~(meet(options, field.places) & field.present).any(-1)
    tie_breaks = field.luck[:, None] * np.array([101, 1009, 10007, 100003]) % 1
    best = jnp.where(free, distances[cells] * (field.luck[:, None] > RESTLESS) + tie_breaks, np.inf).argmin(1)
    return jnp.where(free.any(1) & wanted.any(), np.array([*MOVES]) @ (best == np.arange(4)[:, None]), IDLE)
