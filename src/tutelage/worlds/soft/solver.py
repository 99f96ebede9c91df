"""Position-based dynamics (Müller et al., 2007) in small substeps (Macklin et al., 2019).

Units are metres and seconds, and y is up. Points are arrays shaped (3, ...), which keeps the long axis last.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

GRAVITY = 9.8
TICK = 0.01
SUBSTEPS = 6
"""The substeps in a round, at whose start the neighbours are found."""
UP = np.array([[0], [1], [0]], np.float32)

Projection = Callable[[Array, Array, Array], Array]
"""A function from where particles would fly to, where they were and the substep's index, to where they may be."""


class Particles(NamedTuple):
    places: Array
    speeds: Array

    @classmethod
    def at_rest(cls, places: Array) -> "Particles":
        return cls(places, jnp.zeros_like(places))


def one_round(particles: Particles, seconds: float, drag: float, project: Projection) -> Particles:
    dt = seconds / SUBSTEPS

    def substep(number: Array, now: Particles) -> Particles:
        flown = now.places + dt * (now.speeds * (1 - drag * dt) - GRAVITY * dt * UP)
        places = project(flown, now.places, number)
        return Particles(places, (places - now.places) / dt)

    return jax.lax.fori_loop(0, SUBSTEPS, substep, particles)


def floats(values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def dot(one: Any, other: Any) -> Array:
    """The dot product over the first axis. It is written out, since XLA does not fuse a sum over so short an axis."""
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]


def inverse_length(vectors: Array) -> Array:
    return jax.lax.rsqrt(dot(vectors, vectors) + 1e-12)


def length(vectors: Array) -> Array:
    return jnp.sqrt(dot(vectors, vectors))


def rubbed(slip: Array, grip: Array) -> Array:
    """The part of a slip that Coulomb friction undoes. `grip` is the coefficient times the depth of the contact."""
    return slip * jnp.minimum(grip * inverse_length(slip), 1)


def above_floor(places: Array, before: Array, radius: Array | float, friction: float) -> Array:
    depth = jnp.maximum(radius - places[1], 0)
    return places + depth * UP - rubbed((places - before) * (1 - UP), friction * depth)


def rigidly(places: Array, plan: Array, weights: Array) -> Array:
    """A flat body in the pose nearest to its particles (Müller et al., 2005). `plan` is shaped (2, particle)."""
    shares = weights / weights.sum()
    centre = (places * shares).sum(-1, keepdims=True)
    plan = plan - (plan * shares).sum(-1, keepdims=True)
    across, along = (((places - centre) * shares * axis).sum(-1, keepdims=True) for axis in plan)
    # The polar decomposition of these two columns, in closed form.
    normal = jnp.cross(across, along, axis=0)
    normal *= jax.lax.rsqrt(dot(normal, normal) + 1e-30)
    first = across + jnp.cross(along, normal, axis=0)
    first *= jax.lax.rsqrt(dot(first, first) + 1e-30)
    return centre + first * plan[0] + jnp.cross(normal, first, axis=0) * plan[1]


def nearest_groups(groups: Array, count: int) -> Array:
    """The `count` groups nearest to each, itself among them, for points shaped (3, group, member)."""
    if groups.shape[1] <= count:
        return jnp.broadcast_to(jnp.arange(groups.shape[1]), (groups.shape[1],) * 2)
    low, high = groups.min(-1), groups.max(-1)
    gaps = jnp.maximum(jnp.maximum(low[:, :, None] - high[:, None], low[:, None] - high[:, :, None]), 0)
    offsets = (low + high)[:, :, None] - (low + high)[:, None]
    return jax.lax.top_k(-length(gaps) - 0.1 * length(offsets), count)[1]
