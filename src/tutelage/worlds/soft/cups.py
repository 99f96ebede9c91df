"""Boxes and open cups that are moved from outside, and that particles cannot enter."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from tutelage.worlds.soft.solver import UP, floats, rubbed

WALL = 0.03


class Box(NamedTuple):
    """A box that can move and tilt. As a cup, this is its hollow, and the walls lie outside it."""

    pose: Array
    """x and y of the middle of its bottom, and its tilt towards +x."""
    size: Array
    """Half its length, its height, and half its width."""

    def turned(self, directions: Any) -> list[Array]:
        """Rotates directions into the box's own frame."""
        x, y, z = directions
        cos, sin = jnp.cos(self.pose[2]), jnp.sin(self.pose[2])
        return [cos * x - sin * y, sin * x + cos * y, z]

    def local(self, points: Array) -> Array:
        return jnp.stack(self.turned([points[0] - self.pose[0], points[1] - self.pose[1], points[2]]))

    def placed(self, local: Array) -> Array:
        x, y = local[0], local[1]
        cos, sin = jnp.cos(self.pose[2]), jnp.sin(self.pose[2])
        return jnp.stack([self.pose[0] + cos * x + sin * y, self.pose[1] - sin * x + cos * y, local[2]])

    def holds(self, points: Array) -> Array:
        x, y, z = self.local(points)
        return (abs(x) < self.size[0]) & (y > 0) & (y < self.size[1]) & (abs(z) < self.size[2])

    def part(self, x: Array | float, y: Array | float, size: list) -> "Box":
        """Returns another box, whose bottom's middle is at a point of this one's frame."""
        return Box(self.placed(jnp.array([x, y, 0.0])).at[2].set(self.pose[2]), jnp.array(size))

    @property
    def with_walls(self) -> "Box":
        return self.part(0, -WALL, list(self.size + WALL))

    @property
    def corners(self) -> Array:
        """The four corners, seen from the side."""
        return self.placed(floats([[-1, 1, 1, -1], [0, 0, 1, 1], [0, 0, 0, 0]]) * self.size[:, None])

    def overlaps(self, other: "Box") -> Array:
        """Whether two boxes overlap when seen from the side, by the separating axis test."""

        def clear(box: Box, corners: Array) -> Array:
            x, y, _ = box.local(corners)
            return (x > box.size[0]).all() | (x < -box.size[0]).all() | (y < 0).all() | (y > box.size[1]).all()

        return ~(clear(self, other.corners) | clear(other, self.corners))


def outside(local: Array, size: Array, radius: Array | float) -> Array:
    """Moves each point in a box's frame out of the box by the shortest way."""
    middle = jnp.stack([0, size[1] / 2, 0])[:, None]
    offsets = local - middle
    depths = (size * floats([1, 0.5, 1]))[:, None] + radius - abs(offsets)
    least = jnp.minimum(jnp.minimum(depths[0], depths[1]), depths[2])
    return local + jnp.where((depths == least) & (least > 0), jnp.sign(offsets) * least, 0)


def against_box(places: Array, before: Array, box: Box, was: Box, radius: float, friction: float) -> Array:
    local = box.local(places)
    push = outside(local, box.size, radius) - local
    slip = jnp.where(push == 0, local - was.local(before), 0)
    return box.placed(local + push - rubbed(slip, friction * abs(push).sum(0)))


def against_cup(places: Array, before: Array, cup: Box, was: Box, radius: Array) -> tuple[Array, Array]:
    """Keeps particles out of a cup's walls. Whatever was in or over the hollow stays within, however fast it goes.

    Returns also each particle's distances from the sides along x and z and from the bottom; infinite outside.
    """
    local = cup.local(places)
    x, y, z = was.local(before)
    within = (abs(x) < cup.size[0]) & (y > 0) & (abs(z) < cup.size[2]) & (local[1] < cup.size[1])
    over = (abs(local[0]) < cup.size[0]) & (abs(local[2]) < cup.size[2]) & (local[1] >= cup.size[1])
    half = cup.size[:, None] - radius
    # Near the rim the walls close in gently, or a particle that falls in beside one would be shot across.
    half += radius * jnp.clip(1 - (cup.size[1] - local[1]) / (2 * radius), 0, 0.99)
    kept_x, kept_z = (jnp.clip(local[axis], -half[axis], half[axis]) for axis in (0, 2))
    kept = jnp.stack([kept_x, jnp.maximum(local[1], radius), kept_z])
    lowered = WALL * UP
    expelled = outside(local + lowered, cup.size + WALL, 0.0) - lowered
    local = jnp.where(within, kept, jnp.where(over, local, expelled))
    gaps = jnp.stack([cup.size[0] - abs(local[0]), local[1], cup.size[2] - abs(local[2])])
    return cup.placed(local), jnp.where(within, gaps, jnp.inf)
