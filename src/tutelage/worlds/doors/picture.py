"""A room as a picture, with what is unexplored in shade and what is in view lit."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.nets import grid
from tutelage.worlds.doors.room import Room
from tutelage.worlds.drawing import INK, PAPER, Canvas

PIXELS = 400
PALETTE = np.array([(214, 62, 62), (56, 160, 86), (58, 108, 214), (142, 80, 200), (226, 178, 28), (128, 132, 140)])
FLOOR, LINES, LIT, WALL = (232, 229, 220), (208, 205, 196), (255, 250, 214), (88, 94, 108)
LAVA, EMBER = (238, 106, 36), (255, 200, 80)


def picture(room: Room) -> Array:
    """Draws the room in the middle of an image. The canvas's y points up, so a cell's is negated."""
    canvas = Canvas.blank(PIXELS, PIXELS, span=len(room.explored))
    canvas = canvas._replace(x=canvas.x + (room.size[0] - 1) / 2, y=canvas.y - (room.size[1] - 1) / 2)
    x, y = jnp.round(canvas.x).astype(int), jnp.round(-canvas.y).astype(int)

    def where(cells: Array) -> Array:
        return jnp.where(cells[x, y], -1.0, 1.0)

    def centre(place: Array, right: Array | float = 0.0, up: Array | float = 0.0) -> tuple[Array, Array]:
        return place[0] + right, up - place[1]

    canvas = canvas.fill(jnp.float32(-1), FLOOR).fill(where(room.in_view()), LIT)
    canvas = canvas.fill(0.48 - jnp.maximum(abs(canvas.x - x), abs(canvas.y + y)), LINES)
    canvas = canvas.fill(where(room.cells()[..., 0] == grid.WALL), WALL)
    for place in room.lava:
        canvas = canvas.box(centre(place), 1, 1, LAVA)
        for up in (-0.25, 0, 0.25):
            wave = abs(canvas.y + place[1] - up - 0.06 * jnp.sin(14 * (canvas.x - place[0]))) - 0.035
            canvas = canvas.fill(jnp.maximum(wave, abs(canvas.x - place[0]) - 0.38), EMBER)
    colour = jnp.asarray(PALETTE)[room.door_colour]
    for place, opened in zip(room.doors, room.opened, strict=True):
        canvas = canvas.box(centre(place), 1, 1, colour).disc(centre(place, up=0.08), 0.12, INK)
        canvas = canvas.capsule(centre(place), centre(place, up=-0.2), 0.05, INK)
        canvas = canvas.box(centre(place), 2 * opened - 1.2, 0.8, LIT)

    dx, dy = room.ahead
    ahead = (canvas.x - room.agent[0]) * dx - (canvas.y + room.agent[1]) * dy
    aside = abs((canvas.x - room.agent[0]) * dy + (canvas.y + room.agent[1]) * dx)
    canvas = canvas.fill(jnp.maximum(-ahead - 0.38, 0.9 * aside + 0.44 * ahead - 0.21), INK)
    for place, code, held in zip(room.keys, room.key_colours, room.held, strict=True):
        scale = jnp.where(held, 0.7, 1.0)
        for margin, colour in ((0.04, jnp.array(PAPER)), (0.0, jnp.asarray(PALETTE)[code])):
            ring = abs(jnp.hypot(canvas.x - place[0], canvas.y + place[1] - 0.2 * scale) - 0.14 * scale)
            canvas = canvas.fill(ring - 0.06 * scale - margin, colour)
            for start, end in (((0, 0.03), (0, -0.34)), ((0, -0.34), (0.16, -0.34)), ((0, -0.17), (0.13, -0.17))):
                first, last = (centre(place, right * scale, up * scale) for right, up in (start, end))
                canvas = canvas.capsule(first, last, 0.055 * scale + margin, colour)

    inside = (x >= 0) & (x < room.size[0]) & (y >= 0) & (y < room.size[1])
    shade = jnp.where(inside, jnp.where(room.explored[x, y], 0.0, 0.72), 1.0)[..., None]
    return canvas._replace(colours=canvas.colours + shade * (jnp.array((24, 27, 34)) - canvas.colours)).picture()
