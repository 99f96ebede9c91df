"""Compiled drawing with smooth edges. A shape is a picture of signed distances to its outline."""

from typing import NamedTuple

import jax.numpy as jnp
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


class Canvas(NamedTuple):
    """A picture over a region of the plane, with y pointing up."""

    colours: Array
    x: Array
    y: Array
    pixel: float

    @classmethod
    def blank(cls, height: int, width: int, span: float, centre: tuple[float, float] = (0, 0)) -> "Canvas":
        """`span` is the width in the world's units."""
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

    def picture(self) -> Array:
        return jnp.round(self.colours).astype(jnp.uint8)
