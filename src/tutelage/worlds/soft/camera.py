"""A perspective camera with a depth buffer, in compiled code.

Balls and cloth are cut into fragments smaller than a pixel, so the cost follows what they cover and not their count.
A fragment is one integer, with its depth in the leading bits, and each pixel keeps its least.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.drawing import Colour
from tutelage.worlds.soft.cups import Box
from tutelage.worlds.soft.solver import dot, floats

FLOOR, TILE, MARK = (232, 229, 221), (224, 220, 211), (150, 200, 150)
LIGHT = np.array([0.3, 0.85, 0.43])
AMBIENT, SHADOW = 0.45, 0.25
FINE = 2
"""The supersampling factor: an image is made this many times as wide, and averaged down."""
FARTHEST, DEPTH_BITS, PAINT_BITS, LIGHT_BITS = 8.0, 18, 5, 8
NOTHING = 2**31 - 1
SHADOW_CELLS, SHADOW_SPAN = 64, 2.4


class Balls(NamedTuple):
    centres: Array
    radius: Array | float
    largest: float
    colour: Colour


class Surface(NamedTuple):
    grid: Array
    """Its points, shaped (3, row, column)."""
    longest: float
    """An upper bound on the length of a side."""
    colours: tuple[Colour, Colour]
    """The colours of its two faces."""


class Block(NamedTuple):
    box: Box
    colour: Colour
    opacity: float = 1.0
    z: Array | float = 0.0


class Things(NamedTuple):
    """Everything that a camera is shown."""

    balls: Sequence[Balls] = ()
    surface: Surface | None = None
    blocks: Sequence[Block] = ()
    marked: Callable[[Array, Array], Array | bool] = lambda x, z: False
    """Whether the floor is painted at some x and z."""


@dataclass(frozen=True)
class Camera:
    """A camera that takes square images. It looks along -z unless it is turned."""

    target: tuple[float, float, float]
    pitch_degrees: float
    distance: float
    span: float
    """The width of the view at the target."""
    yaw_degrees: float = 0.0

    def photograph(self, things: Things, size: int) -> Array:
        side = FINE * size
        fragments: list[tuple[Array, Array]] = []
        palette: list[Colour] = []
        for balls in things.balls:
            fragments.append(self._of_balls(balls, len(palette), side))
            palette.append(balls.colour)
        if things.surface:
            fragments.append(self._of_surface(things.surface, len(palette), side))
            palette.extend(things.surface.colours)
        nearest = jnp.full(side * side, NOTHING)
        for pixels, keys in fragments:
            nearest = nearest.at[pixels.ravel()].min(keys.ravel(), mode="drop")
        nearest = nearest.reshape(side, side)

        # The barrier keeps the compiler from working out every ray, which takes it far longer than running does.
        steps = jax.lax.optimization_barrier(jnp.linspace(1 / side - 1, 1 - 1 / side, side))
        across = steps * self.span / self.distance / 2
        rays = [ahead + right * across - up * across[:, None] for right, up, ahead in self._axes.T]
        depth = (nearest >> (PAINT_BITS + LIGHT_BITS)) * (FARTHEST / 2**DEPTH_BITS)
        paint, light = (nearest >> LIGHT_BITS) % 2**PAINT_BITS, nearest % 2**LIGHT_BITS / (2**LIGHT_BITS - 1)
        layers = []
        for block in sorted(things.blocks, key=lambda block: -block.opacity):
            hit, lit = self._cast(rays, block)
            layers.append((block.colour, lit, (hit < depth) * block.opacity))
            depth = jnp.minimum(depth, hit) if block.opacity == 1 else depth

        # XLA vectorises neither a channel axis nor strided sums, hence the loop and the matrix.
        pooling = np.tile(np.repeat(np.eye(size, dtype=np.float32), FINE, 0), (FINE, 1)) / FINE**2
        channels = []
        for channel, values in enumerate(self._floor(rays, things)):
            for number, colour in enumerate(palette):
                values = jnp.where(paint == number, colour[channel] * light, values)
            for colour, lit, cover in layers:
                values += cover * (colour[channel] * lit - values)
            channels.append(values.reshape(size, -1) @ pooling)
        return jnp.round(jnp.stack(channels, -1)).astype(jnp.uint8)

    @cached_property
    def _axes(self) -> np.ndarray:
        """The unit vectors to the right, up and ahead."""
        pitch, yaw = np.radians([self.pitch_degrees, self.yaw_degrees])
        right, level = np.array([np.cos(yaw), 0, -np.sin(yaw)]), np.array([-np.sin(yaw), 0, -np.cos(yaw)])
        ahead = level * np.cos(pitch) - [0, np.sin(pitch), 0]
        return np.array([right, np.cross(right, ahead), ahead], np.float32)

    @cached_property
    def _eye(self) -> np.ndarray:
        return floats(self.target) - self.distance * self._axes[2]

    def _projected(self, points: Array | list[Array], side: int) -> tuple[Array, Array, Array, Array]:
        """Returns the points' rows, columns and depths, and the pixels to a metre there."""
        offsets = [values - origin for values, origin in zip(points, self._eye, strict=True)]
        right, up, depth = (dot(axis, offsets) for axis in self._axes)
        scale = side / self.span * self.distance / jnp.maximum(depth, 1e-3)
        return side / 2 - up * scale, side / 2 + right * scale, depth, scale

    def _finest_scale(self, side: int) -> float:
        """The most pixels to a metre, as the tasks keep things at over two thirds of the target's distance."""
        return 1.5 * side / self.span

    def _of_balls(self, balls: Balls, paint: int, side: int) -> tuple[Array, Array]:
        rows, columns, depths, scale = (values[:, None] for values in self._projected(balls.centres, side))
        reach = math.ceil(balls.largest * self._finest_scale(side))
        down, across = np.indices((2 * reach + 1,) * 2).reshape(2, -1) - reach
        row, column = jnp.floor(rows) + down, jnp.floor(columns) + across
        right, up = (column + 0.5 - columns) / (scale * balls.radius), (rows - row - 0.5) / (scale * balls.radius)
        left = 1 - right**2 - up**2
        bulge = jnp.sqrt(jnp.maximum(left, 0))
        facing = dot(self._axes @ LIGHT, [right, up, -bulge])
        return _fragments(jnp.where(left > 0, row, -1), column, depths - bulge * balls.radius, paint, facing, side)

    def _of_surface(self, surface: Surface, paint: int, side: int) -> tuple[Array, Array]:
        samples = math.ceil(1.5 * surface.longest * self._finest_scale(side))
        down, across = (
            np.maximum(1 - abs(np.linspace(0, count - 1, samples)[:, None] - np.arange(count)), 0).astype(np.float32)
            for count in surface.grid.shape[1:]
        )
        lengthways, sideways = jnp.gradient(surface.grid, axis=(1, 2))
        normals = jnp.cross(lengthways, sideways, axis=0)
        normals *= jax.lax.rsqrt(dot(normals, normals) + 1e-24)
        corners = jnp.stack([*surface.grid, dot(normals, LIGHT), dot(normals, self._eye[:, None, None] - surface.grid)])
        *points, facing, seen_from = jnp.einsum("dr,vrc,ac->vda", down, corners, across, precision="highest")
        rows, columns, depths, _ = self._projected(points, side)
        paints = paint + (seen_from > 0)
        return _fragments(jnp.floor(rows), jnp.floor(columns), depths, paints, facing * jnp.sign(seen_from), side)

    def _floor(self, rays: list[Array], things: Things) -> list[Array]:
        """The floor's colour channels: tiles of 20 cm, and soft shadows from straight above."""
        reach = self._eye[1] / jnp.maximum(-rays[1], 1e-3)
        x, z = self._eye[0] + reach * rays[0], self._eye[2] + reach * rays[2]
        is_tile = (jnp.floor(5 * x) + jnp.floor(5 * z)).astype(int) & 1
        is_marked = things.marked(x, z)
        points = [balls.centres for balls in things.balls]
        if things.surface:
            points.append(things.surface.grid.reshape(3, -1))
        casters = jnp.concatenate(points, 1)

        def in_cells(values: Array, axis: int) -> Array:
            return (values - self.target[axis]) * (SHADOW_CELLS / SHADOW_SPAN) + SHADOW_CELLS / 2

        cells = np.arange(SHADOW_CELLS)[:, None]
        rows, columns = (jnp.maximum(1 - abs(in_cells(casters[axis], axis) - cells), 0) for axis in (0, 2))
        shade = jnp.minimum(2 * rows @ columns.T, 1)
        light = 1 - SHADOW * jax.scipy.ndimage.map_coordinates(shade, [in_cells(x, 0), in_cells(z, 2)], 1)
        paints = zip(MARK, TILE, FLOOR, strict=True)
        return [light * jnp.where(is_marked, mark, jnp.where(is_tile, tile, floor)) for mark, tile, floor in paints]

    def _cast(self, rays: list[Array], block: Block) -> tuple[Array, Array]:
        """The depth at which each ray enters a block, and the light there."""
        box = block.box
        half = box.size * floats([1, 0.5, 1])
        origin = box.local(jnp.asarray(self._eye)) - jnp.stack([0, half[1], block.z])
        enter, leave, facing = jnp.array([-jnp.inf, jnp.inf, 0.0])
        for start, size, ray, light in zip(origin, half, box.turned(rays), box.turned(LIGHT), strict=True):
            middle, reach = -start / (ray + 1e-9), size / abs(ray + 1e-9)
            facing = jnp.where(middle - reach > enter, -jnp.sign(ray) * light, facing)
            enter, leave = jnp.maximum(enter, middle - reach), jnp.minimum(leave, middle + reach)
        return jnp.where((enter < leave) & (enter > 0), enter, jnp.inf), _brightness(facing)


def _fragments(
    rows: Array, columns: Array, depths: Array, paint: Array | int, facing: Array, side: int
) -> tuple[Array, Array]:
    seen = (rows >= 0) & (rows < side) & (columns >= 0) & (columns < side) & (depths > 0) & (depths < FARTHEST)
    keys = ((depths * (2**DEPTH_BITS / FARTHEST)).astype(int) << PAINT_BITS) + paint
    keys = (keys << LIGHT_BITS) + (_brightness(facing) * (2**LIGHT_BITS - 1)).astype(int)
    return jnp.where(seen, rows.astype(int) * side + columns.astype(int), side * side), keys


def _brightness(facing: Array) -> Array:
    """The brightness of a surface, from the cosine between its normal and the light."""
    return AMBIENT + (1 - AMBIENT) * jnp.clip(0.75 * facing + 0.25, 0, 1)
