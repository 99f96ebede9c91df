"""Compiled drawing with smooth edges. A shape is a picture of signed distances to its outline."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Colour = tuple[int, int, int] | Array
Length = float | Array
Point = tuple[ArrayLike, ArrayLike]

PAPER: Colour = (247, 245, 240)
INK: Colour = (46, 52, 64)
ORANGE: Colour = (222, 130, 58)
BLUE: Colour = (66, 122, 183)
GREY: Colour = (176, 180, 188)
BLOBS_AT_A_TIME = 48


class Canvas(NamedTuple):
    """A picture over a region of the plane, with y pointing up."""

    colours: Array
    x: Array
    y: Array
    pixel: float

    @classmethod
    def blank(cls, height: int, width: int, span: float, centre: tuple[float, float] = (0, 0)) -> "Canvas":
        """Returns an empty canvas. `span` is its width in the world's units."""
        pixel = span / width
        x = centre[0] + (jnp.arange(width) - (width - 1) / 2) * pixel
        y = centre[1] - (jnp.arange(height) - (height - 1) / 2) * pixel
        return cls(jnp.broadcast_to(jnp.array(PAPER, jnp.float32), (height, width, 3)), x[None], y[:, None], pixel)

    def fill(self, distance: Array, colour: Colour) -> "Canvas":
        cover = jnp.clip(0.5 - distance / self.pixel, 0, 1)[..., None]
        return self._replace(colours=self.colours + cover * (jnp.array(colour) - self.colours))

    def disc(self, centre: Point, radius: Length, colour: Colour) -> "Canvas":
        return self.fill(jnp.hypot(self.x - centre[0], self.y - centre[1]) - radius, colour)

    def capsule(self, start: Point, end: Point, radius: Length, colour: Colour) -> "Canvas":
        x, y = self.x - start[0], self.y - start[1]
        dx, dy = jnp.subtract(end[0], start[0]), jnp.subtract(end[1], start[1])
        along = jnp.clip((x * dx + y * dy) / (dx**2 + dy**2 + 1e-12), 0, 1)
        return self.fill(jnp.hypot(x - along * dx, y - along * dy) - radius, colour)

    def box(self, centre: Point, width: Length, height: Length, colour: Colour) -> "Canvas":
        outside = jnp.maximum(abs(self.x - centre[0]) - width / 2, abs(self.y - centre[1]) - height / 2)
        return self.fill(outside, colour)

    def discs(
        self,
        centres: Array,
        radii: Array,
        colours: Array | np.ndarray,
        largest: float,
        opacity: float = 1.0,
        blur: float = 0.0,
        shading: float = 0.0,
    ) -> "Canvas":
        """Paints many discs, one over another, each touching only the pixels near it. `centres` is shaped (2, disc).

        No radius is over `largest`. `blur` is the share of the radius that fades, and `shading` darkens the edge.
        """
        height, width = self.colours.shape[:2]
        rows, columns = (min(2 * math.ceil(largest / self.pixel) + 3, side) for side in (height, width))
        places = jnp.stack([self.y[0, 0] - centres[1], centres[0] - self.x[0, 0]], 1) / self.pixel
        patch = np.array([rows, columns])
        corners = jnp.clip(jnp.round(places) - patch // 2, 0, np.array([height, width]) - patch)

        def paint(colours: Array, disc: tuple[Array, ...]) -> tuple[Array, None]:
            corner, (down, across), radius, colour = disc
            distance = jnp.hypot(np.arange(rows)[:, None] - down, np.arange(columns) - across)[..., None]
            cover = opacity * (radius > 0) * jnp.clip((radius - distance + 0.5) / (1 + blur * radius), 0, 1)
            lit = colour * (1 - shading * jnp.minimum(distance / (radius + 1e-6), 1) ** 2)
            under = jax.lax.dynamic_slice(colours, (*corner, 0), (rows, columns, 3))
            return jax.lax.dynamic_update_slice(colours, under + cover * (lit - under), (*corner, 0)), None

        each = (corners.astype(int), places - corners, radii / self.pixel, jnp.broadcast_to(colours, (len(radii), 3)))
        return self._replace(colours=jax.lax.scan(paint, self.colours, each)[0])

    def picture(self) -> Array:
        return jnp.round(self.colours).astype(jnp.uint8)


def blobs(x: Array, y: Array, centres: Array, radii: Array, strengths: Array) -> Array:
    """The sum of many soft discs, each half as strong at its radius, shaped (y, x). `centres` is shaped (2, disc).

    A bell curve is the product of one along each axis, so the discs in sight are a matrix product, which is quick
    enough for observations. `x` and `y` must rise.
    """
    if not len(strengths):
        return jnp.zeros((len(y), len(x)))
    scales = (1 - 0.5**0.25) ** 0.5 / jnp.broadcast_to(radii, strengths.shape)
    beyond_x = jnp.maximum(x[0] - centres[0], centres[0] - x[-1])
    beyond_y = jnp.maximum(y[0] - centres[1], centres[1] - y[-1])
    in_sight = (jnp.maximum(beyond_x, beyond_y) * scales < 1) & (strengths != 0)
    size = min(len(strengths), BLOBS_AT_A_TIME)
    chosen = jnp.full(math.ceil(len(strengths) / size) * size, len(strengths))
    slots = jnp.where(in_sight, jnp.cumsum(in_sight) - 1, len(chosen))
    chosen = chosen.at[slots].set(np.arange(len(strengths)), mode="drop")
    discs = jnp.stack([*centres, scales, strengths])

    def bell(offsets: Array) -> Array:
        return jnp.maximum(1 - offsets**2, 0) ** 4

    def add(batch: Array, total: Array) -> Array:
        across, down, scale, strength = discs.take(chosen.reshape(-1, size)[batch], 1, mode="fill", fill_value=0)
        return total + (strength * bell((y[:, None] - down) * scale)) @ bell((x - across[:, None]) * scale[:, None])

    return jax.lax.fori_loop(0, -(-in_sight.sum() // size), add, jnp.zeros((len(y), len(x))))


def sprites(tiles: Array) -> Array:
    """Joins images shaped (..., row, column, height, width, 3), such as `atlas[codes]`, into one."""
    *batch, rows, columns, height, width, _ = tiles.shape
    return tiles.swapaxes(-4, -3).reshape(*batch, rows * height, columns * width, 3)
