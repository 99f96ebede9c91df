"""Cloth, rope and plates: a grid of particles, of which a rope has one column."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.soft import solver
from tutelage.worlds.soft.solver import SUBSTEPS, Particles, dot, inverse_length

# The share of its error that a link removes from each end in a substep. More would not be stable.
STRETCH, SHEAR, SPAN = 0.2, 0.1, 0.1
FLOOR_HEIGHT = 0.005
DRAG = 1.0
PATCH, KINDS, NEAR_PATCHES, TURNS = 16, 4, 16, 4
INDEX_BITS = 14
HELD_WEIGHT = 1000.0


class Pins(NamedTuple):
    """Particles that are carried through a round."""

    held: Array
    """Their indices; -1 for none."""
    moves: Array


@dataclass(frozen=True)
class Sheet:
    """A sheet's solver. Rows lie along its length. Its `size`, the length and the width, may differ by episode."""

    rows: int
    columns: int
    round_seconds: float
    bending: float
    """How fast a sharp bend opens, in 1/s² for a link between second neighbours."""
    floor_friction: float
    thickness: float = 0.0
    """The least thickness. A cloth is as thick as its particles are apart, or one could slip between four."""
    plates: int = 0
    """The number of rigid plates that it is made of, hinged along its length; 0 if it is soft."""

    @cached_property
    def grid(self) -> np.ndarray:
        """Each particle's row and column."""
        return np.indices((self.rows, self.columns), np.float32).reshape(2, -1)

    def spacing(self, size: Array) -> Array:
        return size / np.maximum([self.rows - 1, self.columns - 1], 1)

    def plan(self, size: Array) -> Array:
        """Each particle's place in the flat sheet, from its middle."""
        return self.grid * self.spacing(size)[:, None] - size[:, None] / 2

    def flat(self, size: Array) -> Array:
        along, across = self.plan(size)
        return jnp.stack([along, jnp.full_like(along, FLOOR_HEIGHT), across])

    def contact_distance(self, size: Array) -> Array:
        return jnp.maximum(self.spacing(size).max(), self.thickness)

    def one_round(self, particles: Particles, size: Array, pins: Pins) -> Particles:
        plan = self.plan(size)
        contact = self.contact_distance(size)
        partners = self._partners((particles.places + particles.speeds * self.round_seconds / 2).at[1].max(0), size)
        anchors = particles.places[:, pins.held]
        pinned = pins.held[:, None] == np.arange(self.rows * self.columns)
        # No particle gets further from a pin than it is in the flat sheet (Kim et al., 2012).
        leashes = jnp.hypot(*(plan[:, None] - plan[:, pins.held, None])) + 1e3 * (pins.held[:, None] < 0)

        def project(places: Array, before: Array, substep: Array) -> Array:
            carried = anchors + pins.moves * (substep + 1) / SUBSTEPS
            carried = carried.at[1].max(FLOOR_HEIGHT)
            places += self._pull_of_links(places, size)
            for pin, leash in enumerate(leashes):
                away = places - carried[:, pin, None]
                places -= away * jnp.maximum(1 - leash * inverse_length(away), 0)
            places += _push_of_contacts(places, before, partners, contact)
            if self.plates:
                parts = (jnp.split(x, self.plates, -1) for x in (places, plan, 1 + HELD_WEIGHT * pinned.any(0)))
                places = jnp.concatenate([solver.rigidly(*part) for part in zip(*parts, strict=True)], -1)
            places = solver.above_floor(places, before, FLOOR_HEIGHT, self.floor_friction)
            for pin, is_pinned in enumerate(pinned):
                places = jnp.where(is_pinned, carried[:, pin, None], places)
            return places

        return solver.one_round(particles, self.round_seconds, DRAG, project)

    def _pull_of_links(self, places: Array, size: Array) -> Array:
        """The links' pull on each particle. Between second neighbours they resist stretching but yield to bending."""
        bend = min(self.bending * (self.round_seconds / SUBSTEPS) ** 2, SPAN)
        stretch, shear, span = (STRETCH, STRETCH), (SHEAR, SHEAR), (SPAN, bend)
        links = {(1, 0): stretch, (0, 1): stretch, (1, 1): shear, (1, -1): shear, (2, 0): span, (0, 2): span}
        margin, count = 2 * self.columns, places.shape[1]
        padded = jnp.pad(places, [(0, 0), (margin, margin)])
        pull = jnp.zeros_like(places)
        for link, (taut, slack) in links.items():
            rest = jnp.hypot(*(self.spacing(size) * np.array(link)))
            for down, across in (link, np.negative(link)):
                row, column = self.grid + np.array([[down], [across]])
                exists = (row >= 0) & (row < self.rows) & (column >= 0) & (column < self.columns)
                if exists.any():
                    start = margin + down * self.columns + across
                    towards = padded[:, start : start + count] - padded[:, margin : margin + count]
                    strain = 1 - rest * inverse_length(towards)
                    pull += towards * (exists.astype(np.float32) * jnp.maximum(taut * strain, slack * strain))
        return pull

    @cached_property
    def _patches(self) -> np.ndarray:
        """Particles' indices shaped (patch, member), where the member's number modulo 4 is its kind."""
        indices = np.arange(self.rows * self.columns).reshape(self.rows, self.columns)
        if self.columns == 1:
            return np.pad(indices[:, 0], (0, -self.rows % PATCH), "edge").reshape(-1, PATCH)
        whole = np.pad(indices, [(0, -self.rows % 4), (0, -self.columns % 4)], "edge")
        cut = whole.reshape(len(whole) // 4, 2, 2, -1, 2, 2)
        return cut.transpose(0, 3, 1, 4, 2, 5).reshape(-1, PATCH)

    def _partners(self, places: Array, size: Array) -> Array:
        """The nearest particle of each kind that is not a neighbour in the sheet, shaped (kind, particle).

        Kinds alternate like the squares of a 2x2 pattern, so the four are the corners of the nearest piece of sheet.
        Only the nearest patches are searched, which keeps the cost in step with the count of particles.
        """
        patches = self._patches
        own = jnp.concatenate([places, self.grid])[:, patches]
        near = solver.nearest_groups(own[:3], NEAR_PATCHES)
        nearest = 1.9 * self.contact_distance(size) / self.spacing(size).max()

        def keys_among(some: Array) -> Array:
            others = own[:, some].reshape(5, len(patches), -1, KINDS, 1)
            indices = jnp.asarray(patches, jnp.int32)[some].reshape(others.shape[1:])
            offsets = [own[axis, :, None, None] - others[axis] for axis in range(5)]
            apart = jnp.maximum(abs(offsets[3]), abs(offsets[4])) > nearest
            squares = jnp.where(apart, offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2 + 1e-12, 1e6)
            # The index rides in the distance's last bits, so one minimum finds both.
            return ((squares.view(jnp.int32) & -(2**INDEX_BITS)) | indices).view(jnp.float32).min(1)

        # A few patches at a time, which takes less memory.
        turns = math.gcd(near.shape[1], TURNS)
        keys = jax.lax.map(keys_among, near.reshape(len(near), turns, -1).swapaxes(0, 1)).min(0)
        found = jnp.where(keys < 1e5, keys.view(jnp.int32) & (2**INDEX_BITS - 1), patches[:, None])
        return found.swapaxes(0, 1).reshape(KINDS, -1)[:, np.unique(patches, return_index=True)[1]]


def _push_of_contacts(places: Array, before: Array, partners: Array, distance: Array) -> Array:
    """The push of self-collision, with friction 1. Each particle gives way by about half, however many it touches."""
    own = jnp.concatenate([places, places - before])
    push, touching = jnp.zeros_like(places), jnp.zeros_like(places[0])
    others = own.at[:, partners].get(mode="promise_in_bounds")
    for kind in range(KINDS):
        away, slip = jnp.split(own - others[:, kind], 2)
        nearness = inverse_length(away)
        depth = jnp.where(nearness < 1e5, jnp.maximum(distance - 1 / nearness, 0), 0)
        sideways = slip - away * (dot(slip, away) * nearness**2)
        push += away * (depth * nearness) - solver.rubbed(sideways, depth)
        touching += depth > 0
    return push / (1.5 + 0.4 * touching)


def rounds_for(seconds: float, refinement: float) -> int:
    """The rounds to simulate so long in. A finer sheet needs more: `refinement` is its resolution over the default."""
    return math.ceil(seconds / (2 * solver.TICK) * math.sqrt(max(refinement, 1)) - 1e-9)
