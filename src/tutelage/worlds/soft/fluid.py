"""Position-based fluid (Macklin and Müller, 2013): particles push apart wherever they are denser than at rest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.soft import solver
from tutelage.worlds.soft.cups import Box, against_cup
from tutelage.worlds.soft.solver import SUBSTEPS, Particles

# Lengths are in units of the particles' spacing at rest.
REACH, CLOSEST = 1.8, 0.4
STIFFNESS, VISCOSITY, FLOOR_FRICTION = 0.15, 6.0, 0.3
ALL_PAIRS_UP_TO, LARGEST_GROUP, NEAR_GROUPS = 512, 20, 24


# A cubic lattice has 6, 12 and 8 neighbours at squared distances 1, 2 and 3, and a wall hides 1, 4 and 4 of them.
_SHELLS = REACH / np.sqrt([1, 2, 3]) - 1
REST_DENSITY, WALL_DENSITY = float(_SHELLS @ [6, 12, 8]), float(_SHELLS @ [1, 4, 4])
OWN_DENSITY = REACH / CLOSEST - 1


@dataclass(frozen=True)
class Fluid:
    """A few particles are all tested against each other. More are halved into groups, which see only the nearest."""

    halvings: int
    members: int
    round_seconds: float

    @classmethod
    def of(cls, particles: int, round_seconds: float) -> "Fluid":
        """The count is rounded up to fill the groups."""
        halvings = math.ceil(math.log2(particles / LARGEST_GROUP)) if particles > ALL_PAIRS_UP_TO else 0
        return cls(halvings, math.ceil(particles / 2**halvings), round_seconds)

    @property
    def count(self) -> int:
        return self.members * 2**self.halvings

    def one_round(
        self, particles: Particles, spacing: Array, cups_at: Callable[[Array], Sequence[Box]], drag: float = 0.0
    ) -> Particles:
        """`cups_at` gives the cups after a share of the round."""
        order = self._in_groups(particles.places)
        if order is not None:
            particles = Particles(*(values[:, order] for values in particles))
        grouped = (-1, 2**self.halvings, self.members)
        near = solver.nearest_groups(particles.places.reshape(grouped), NEAR_GROUPS) if self.halvings else None
        # Particles that a corner pressed into the very same place would never part.
        radii = spacing * np.linspace(0.48, 0.52, self.count, dtype=np.float32)

        def of_others(values: Array) -> Array:
            """Shaped (value, group, other)."""
            values = values.reshape(grouped)
            return values if near is None else values[:, near].reshape(len(values), len(near), -1)

        def contained(places: Array, before: Array, substep: Array) -> tuple[Array, Array]:
            """Returns also the density that the walls stand in for."""
            hidden = jnp.zeros(self.count)
            for cup, was in zip(cups_at((substep + 1) / SUBSTEPS), cups_at(substep / SUBSTEPS), strict=True):
                places, gaps = against_cup(places, before, cup, was, radii)
                shares = jnp.clip((REACH - 0.5 - gaps / spacing) / (REACH - 1), 0, 1) ** 2
                hidden += WALL_DENSITY * (shares[0] + shares[1] + shares[2])
            return places, hidden

        def project(places: Array, before: Array, substep: Array) -> Array:
            places, hidden = contained(places, before, substep)
            scaled = (places - before[:, :1]) / spacing
            offsets = [
                own[..., None] - others[:, None]
                for own, others in zip(scaled.reshape(grouped), of_others(scaled), strict=True)
            ]
            squares = jnp.maximum(offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2, CLOSEST**2)
            weights = jnp.maximum(REACH * jax.lax.rsqrt(squares) - 1, 0)  # both in the density and in the push
            density = weights.sum(-1).ravel()
            pressure = STIFFNESS * jnp.clip((density - OWN_DENSITY + hidden) / REST_DENSITY - 1, 0, 0.5)
            # Every sum over neighbours that the push and the viscosity need, as one matrix product.
            damping = VISCOSITY * self.round_seconds / SUBSTEPS / REST_DENSITY
            carried = pressure * scaled - damping * (places - before) / spacing
            values = of_others(jnp.concatenate([scaled, carried, pressure[None]]))
            sums = jnp.matmul(weights, jnp.moveaxis(values, 0, -1), precision="highest").reshape(-1, 7).T
            push = density * carried + scaled * sums[6] - pressure * sums[:3] - sums[3:6]
            places = contained(places + spacing * push, before, substep)[0]
            return solver.above_floor(places, before, radii, FLOOR_FRICTION)

        particles = solver.one_round(particles, self.round_seconds, drag, project)
        return particles if order is None else Particles(*(values.at[:, order].set(values) for values in particles))

    def _in_groups(self, places: Array) -> Array | None:
        """An order in which each run of `members` lies close together: that of a k-d tree."""
        order = jnp.arange(self.count)[None]
        for _ in range(self.halvings):
            groups = places[:, order]
            longest = jnp.ptp(groups, -1).argmax(0)
            keys = jnp.take_along_axis(groups, longest[None, :, None], 0)[0]
            order = jax.lax.sort_key_val(keys, order)[1].reshape(2 * len(order), -1)
        return order.ravel() if self.halvings else None
