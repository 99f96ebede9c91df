"""What harvesters and the manager see, as codes or pixels, and the picture for videos."""

import colorsys
import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.commons.field import HEADINGS, Field, offsets
from tutelage.worlds.commons.layout import Layout
from tutelage.worlds.commons.rules import Rules
from tutelage.worlds.drawing import sprites

FLOOR, WALL, APPLE, HARVESTER, BEAM, CODES = range(6)
GRASS, STONE, RED, LEAF, WHITE = (38, 58, 44), (104, 110, 122), (226, 62, 56), (116, 196, 92), (240, 240, 240)
SOIL, GOLD, FLAME, BOARD = (66, 56, 42), (255, 214, 80), (255, 96, 210), (24, 27, 34)
WIDEST_PICTURE = 480


def map_codes(layout: Layout, field: Field, margin: int = 0) -> Array:
    """The whole map, with `margin` cells of wall around it."""
    codes = jnp.array(np.pad(layout.walls, margin, constant_values=True) * WALL, jnp.uint8)
    codes = codes.at[*(layout.trees + margin).T].set(field.apples * jnp.uint8(APPLE))
    beams = field.beams.reshape(-1, 2)
    codes = _mark(codes, beams + margin, beams[:, 0] >= 0, jnp.uint8(BEAM))
    codes = _mark(codes, field.places + margin, field.punished & ~field.present, jnp.uint8(BEAM))
    return _mark(codes, field.places + margin, field.present, jnp.uint8(HARVESTER))


def harvester_views(rules: Rules, layout: Layout, field: Field) -> Array:
    """Each harvester's observation, in which ahead is up. One that is timed out sees only wall."""
    ahead, behind, aside = rules.view
    cells = np.stack(np.meshgrid(range(ahead, -behind - 1, -1), range(-aside, aside + 1), indexing="ij"), -1)
    codes = map_codes(layout, field, max(rules.view))
    places = field.places[:, None, None] + max(rules.view) + offsets(field.headings, cells)
    views = codes.ravel()[places[..., 0] * codes.shape[1] + places[..., 1]]
    views = jnp.where(field.present[:, None, None], views, WALL)
    return sprites(jnp.array(_atlas(rules.cell_pixels))[views]) if rules.observation == "pixels" else views


def manager_view(rules: Rules, layout: Layout, field: Field) -> Array | dict[str, Array]:
    if rules.manager_observation == "pixels":
        return _overview(layout, field, rules.cell_pixels)
    places = field.places / np.array(layout.walls.shape)
    states = jnp.stack([field.away / max(rules.punish_time_out, 1), field.present, field.ate], 1)
    harvesters = jnp.hstack([places, jnp.array(HEADINGS)[field.headings], states])
    return {"map": map_codes(layout, field), "harvesters": harvesters}


def picture(layout: Layout, field: Field) -> Array:
    """The map, over a bar of each harvester's apples. The bars rescale as they fill."""
    overview = _overview(layout, field, max(WIDEST_PICTURE // max(layout.walls.shape), 4))
    count = len(field.eaten)
    width = overview.shape[1]
    full = 20 * 2 ** jnp.ceil(jnp.log2(jnp.maximum(field.eaten.max() / 20, 1)))
    filled = np.arange(width) < 3 + (width - 3) * field.eaten[:, None] / full
    colours = jnp.where(field.present[:, None], _colours(count), _colours(count) // 3)
    bars = jnp.where(filled[..., None], colours[:, None], np.array(BOARD, np.uint8))
    return jnp.concatenate([overview, jnp.repeat(bars, max(36 // count, 1), 0)])


def _overview(layout: Layout, field: Field, pixels: int) -> Array:
    """An image of the map. Each harvester has its own colour, and a cross marks whoever has just been punished."""
    x, y = _coordinates(pixels)
    count = len(field.eaten)
    atlas = _atlas(pixels)
    discs = [_painted(atlas[FLOOR], np.hypot(x, y) < 0.42, colour) for colour in _colours(count)]
    eyes = [np.hypot(x - dx / 4, y - dy / 4) < 0.2 for dy, dx in HEADINGS]
    bodies = [_painted(disc, eye, WHITE) for disc in discs for eye in eyes]
    bare = _painted(atlas[FLOOR], np.hypot(x, y) < 0.12, SOIL)
    codes = map_codes(layout, field).astype(int)
    is_tree = np.zeros(layout.walls.shape, bool)
    is_tree[*layout.trees.T] = True
    codes = jnp.where(is_tree & (codes == FLOOR), CODES, codes)
    codes = _mark(codes, field.places, field.present, CODES + 1 + 4 * jnp.arange(count) + field.headings)
    tiles = jnp.array(np.stack([*atlas, bare, *bodies]))[codes]
    struck = _mark(jnp.zeros(codes.shape, bool), field.places, field.punished & (codes[*field.places.T] >= BEAM), True)
    cross = abs(abs(x) - abs(y)) < 0.14
    return sprites(jnp.where((struck[..., None, None] & cross)[..., None], np.array(FLAME, np.uint8), tiles))


@functools.cache
def _atlas(pixels: int) -> np.ndarray:
    x, y = _coordinates(pixels)
    floor = np.broadcast_to(np.array(GRASS, np.uint8), (pixels, pixels, 3))
    apple = _painted(_painted(floor, np.hypot(x, y - 0.04) < 0.32, RED), np.hypot(x - 0.1, y + 0.3) < 0.11, LEAF)
    harvester, beam = _painted(floor, np.hypot(x, y) < 0.42, WHITE), _painted(floor, abs(x) + abs(y) < 0.52, GOLD)
    return np.stack([floor, _painted(floor, x < 1, STONE), apple, harvester, beam])


def _colours(count: int) -> np.ndarray:
    """The harvesters' colours, of any hue but the apples' red."""
    hues = np.linspace(0.1, 0.8, count)
    return (255 * np.array([colorsys.hsv_to_rgb(hue, 0.7, 0.95) for hue in hues])).astype(np.uint8)


def _coordinates(pixels: int) -> tuple[np.ndarray, ...]:
    centres = (np.arange(pixels) + 0.5) / pixels - 0.5
    return np.meshgrid(centres, centres)


def _painted(sprite: np.ndarray, where: np.ndarray, colour: tuple[int, int, int] | np.ndarray) -> np.ndarray:
    return np.where(where[..., None], np.array(colour, np.uint8), sprite)


def _mark(cells: Array, places: Array, marked: Array, value: Array | bool) -> Array:
    return cells.at[jnp.where(marked, places[:, 0], len(cells)), places[:, 1]].set(value, mode="drop")
