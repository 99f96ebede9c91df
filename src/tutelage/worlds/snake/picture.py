"""The arena as the game shows it: a honeycomb floor, glowing food, striped snakes with eyes, and a small map."""

import colorsys

import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.drawing import Canvas
from tutelage.worlds.snake.arena import REMAINS, SEGMENTS, THICKEST, THINNEST, Arena, ArenaRules, direction

HEIGHT, WIDTH, SPAN = 360, 600, 1000.0
NIGHT, COMB, RIM, BEYOND, WHITE = (12, 16, 24), (26, 34, 48), (235, 60, 60), (64, 14, 18), (255, 255, 255)
CELL, MAP_RADIUS = 64.0, 70.0
UP = np.array([[1], [-1]])
"""The canvas's y points up."""


def picture(rules: ArenaRules, arena: Arena) -> Array:
    centre = arena.heads[:, :1] * UP
    canvas = Canvas.blank(HEIGHT, WIDTH, SPAN)
    canvas = canvas._replace(x=canvas.x + centre[0], y=canvas.y + centre[1])
    beyond = rules.radius - jnp.hypot(canvas.x, canvas.y)
    canvas = canvas.fill(jnp.float32(-99), NIGHT).fill(_honeycomb(canvas.x, canvas.y), COMB)
    canvas = canvas.fill(beyond, BEYOND).fill(abs(beyond) - 3, RIM)

    sizes = jnp.minimum(5 * jnp.sqrt(arena.worth), 12)
    colours = np.vstack([_hues(rules.pellets), np.repeat(_hues(rules.snakes), REMAINS, 0)])
    canvas = canvas.discs(arena.food * UP, 3 * sizes, colours, largest=36, opacity=0.45, blur=1)
    canvas = canvas.discs(arena.food * UP, sizes, (colours + 128) / 1.5, largest=12)

    # Tail first, with a disc between each two segments.
    between = (arena.bodies[..., 1:] + arena.bodies[..., :-1]) / 2
    beads = jnp.insert(arena.bodies, np.arange(1, SEGMENTS), between, axis=-1)[..., ::-1].reshape(2, -1) * UP
    numbers = np.arange(2 * SEGMENTS - 1)[::-1]
    radii = (arena.grown[:, (numbers + 1) // 2] * arena.radii[:, None]).ravel()
    stripes = (_hues(rules.snakes)[:, None] * np.where(numbers // 3 % 2, 0.72, 1)[:, None]).reshape(-1, 3)
    glowing = jnp.repeat(arena.boosting, len(numbers))
    widest = THINNEST * THICKEST
    canvas = canvas.discs(beads, 2 * radii * glowing, stripes, largest=2 * widest, opacity=0.4, blur=1)
    canvas = canvas.discs(beads, radii, stripes, largest=widest, shading=0.45)
    for side in (-0.8, 0.8):
        eyes = arena.heads + 0.6 * arena.radii * direction(arena.headings + side)
        pupils = eyes + 0.12 * arena.radii * direction(arena.headings)
        canvas = canvas.discs(eyes * UP, 0.42 * arena.radii, np.array(WHITE), largest=widest)
        canvas = canvas.discs(pupils * UP, 0.24 * arena.radii, np.array(NIGHT), largest=widest)

    corner = centre + np.array([[SPAN / 2 - MAP_RADIUS - 12], [MAP_RADIUS + 12 - SPAN / 2 * HEIGHT / WIDTH]])
    canvas = canvas.discs(corner, jnp.array([MAP_RADIUS]), np.array((90, 100, 120)), largest=MAP_RADIUS, opacity=0.5)
    dots = corner + arena.heads * UP * MAP_RADIUS / rules.radius
    is_player = np.arange(rules.snakes) == 0
    dot_colours = np.where(is_player[:, None], WHITE, _hues(rules.snakes))
    return canvas.discs(dots, jnp.where(is_player, 5, 3), dot_colours, largest=5).picture()


def _honeycomb(x: Array, y: Array) -> Array:
    """The signed distance to a grid of hexagons with gaps between them."""
    tall = CELL * 3**0.5

    def hexagons(x: Array, y: Array) -> Array:
        across, up = abs(x % CELL - CELL / 2), abs(y % tall - tall / 2)
        return jnp.maximum(across, across / 2 + up * 3**0.5 / 2) - 0.43 * CELL

    return jnp.minimum(hexagons(x, y), hexagons(x + CELL / 2, y + tall / 2))


def _hues(count: int) -> np.ndarray:
    return 255 * np.array([colorsys.hsv_to_rgb((0.56 + 0.382 * number) % 1, 0.7, 1) for number in range(count)])
