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
ALL_PAIRS_UP_TO, GROUP, NEAR_GROUPS = 512, 16, 24

# A cubic lattice has 6, 12 and 8 neighbours at squared distances 1, 2 and 3, and a wall hides 1, 4 and 4 of them.
_SHELLS = REACH / np.sqrt([1, 2, 3]) - 1
REST_DENSITY, WALL_DENSITY = float(_SHELLS @ [6, 12, 8]), float(_SHELLS @ [1, 4, 4])
OWN_DENSITY = REACH / CLOSEST - 1


@dataclass(frozen=True)
class Fluid:
    """A fluid's solver. A few particles all see each other; more are split into groups, which see only the nearest."""

    splits: tuple[int, ...]
    members: int
    round_seconds: float

    @classmethod
    def of(cls, particles: int, round_seconds: float) -> "Fluid":
        """Returns a fluid of so many particles, rounded up to fill the groups."""
        if particles <= ALL_PAIRS_UP_TO:
            return cls((), particles, round_seconds)
        halvings = math.floor(math.log2(particles / GROUP / 4))
        return cls((math.ceil(particles / GROUP / 2**halvings), *[2] * halvings), GROUP, round_seconds)

    @property
    def count(self) -> int:
        return self.members * math.prod(self.splits)

    def one_round(
        self, particles: Particles, spacing: Array, cups_at: Callable[[Array], Sequence[Box]], drag: float = 0.0
    ) -> Particles:
        """Simulates one round. `cups_at` gives the cups after a share of it."""
        order = near = None
        if self.splits:
            order = self._in_groups(particles.places)
            particles = Particles(*(values[:, order] for values in particles))
            near = solver.nearest_groups(particles.places.reshape(3, -1, self.members), NEAR_GROUPS)
        # Particles that a corner pressed into the very same place would never part.
        radii = spacing * np.linspace(0.48, 0.52, self.count, dtype=np.float32)

        def contained(places: Array, before: Array, substep: Array) -> tuple[Array, Array]:
            """Returns the places kept out of the walls, and the density that the walls stand in for."""
            hidden = jnp.zeros(self.count)
            for cup, was in zip(cups_at((substep + 1) / SUBSTEPS), cups_at(substep / SUBSTEPS), strict=True):
                places, gaps = against_cup(places, before, cup, was, radii)
                shares = jnp.clip((REACH - 0.5 - gaps / spacing) / (REACH - 1), 0, 1) ** 2
                hidden += WALL_DENSITY * (shares[0] + shares[1] + shares[2])
            return places, hidden

        def project(places: Array, before: Array, substep: Array) -> Array:
            places, hidden = contained(places, before, substep)
            push = self._push((places - before[:, :1]) / spacing, (places - before) / spacing, hidden, near)
            places = contained(places + spacing * push, before, substep)[0]
            return solver.above_floor(places, before, radii, FLOOR_FRICTION)

        particles = solver.one_round(particles, self.round_seconds, drag, project)
        return particles if order is None else Particles(*(values.at[:, order].set(values) for values in particles))

    def _push(self, places: Array, moves: Array, hidden: Array, near: Array | None) -> Array:
        """The push of pressure and viscosity. Sums over neighbours are matrix products, laid out so XLA copies none."""

        def of_others(values: Array) -> Array:
            """Gathers values from (value, particle) to (group, other, value)."""
            if near is None:
                return values.T[None]
            # The product makes XLA store the values, which it would otherwise work out anew for each copy.
            stored = jnp.matmul(values.T, np.eye(4, dtype=np.float32), precision="highest")
            return stored.reshape(len(near), -1).at[near].get(mode="promise_in_bounds").reshape(len(near), -1, 4)

        def summed(others: Array) -> Array:
            return jnp.einsum("gov,gom->gvm", others, weights, precision="highest").swapaxes(0, 1).reshape(4, -1)

        others = of_others(jnp.concatenate([places, jnp.ones_like(places[:1])]))
        offsets = [own.reshape(-1, 1, self.members) - others[..., axis, None] for axis, own in enumerate(places)]
        squares = jnp.maximum(offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2, CLOSEST**2)
        weights = jnp.maximum(REACH * jax.lax.rsqrt(squares) - 1, 0)  # both in the density and in the push
        centre, density = jnp.split(summed(others), [3])
        pressure = STIFFNESS * jnp.clip((density - OWN_DENSITY + hidden) / REST_DENSITY - 1, 0, 0.5)
        carried = pressure * places - VISCOSITY * self.round_seconds / SUBSTEPS / REST_DENSITY * moves
        carried_in, pressure_in = jnp.split(summed(of_others(jnp.concatenate([carried, pressure]))), [3])
        return density * carried - pressure * centre + places * pressure_in - carried_in

    def _in_groups(self, places: Array) -> Array:
        """An order in which each run of `members` lies close together: that of a k-d tree."""
        order = jnp.arange(self.count)[None]
        for pieces in self.splits:
            groups = places[:, order]
            longest = jnp.ptp(groups, -1).argmax(0)
            keys = jnp.take_along_axis(groups, longest[None, :, None], 0)[0]
            order = jax.lax.sort_key_val(keys, order)[1].reshape(pieces * len(order), -1)
        return order.ravel()
