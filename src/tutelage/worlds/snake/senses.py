"""What the player observes: an image centred on its head, or range sensors. Neither turns with it."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.drawing import blobs
from tutelage.worlds.snake.arena import SEGMENTS, START_LENGTH, Arena, ArenaRules, direction, squared

VIEW_WIDTH = 480.0
RAYS, RANGE = 12, 400.0
SENSORS = 5 * RAYS + 4


def pixels(rules: ArenaRules, arena: Arena, height: int, width: int) -> Array:
    """The image: red is other snakes and the rim, green is food, and blue is the player. Heads are brighter."""
    pixel = VIEW_WIDTH / width
    x = arena.heads[0, 0] + (np.arange(width) - (width - 1) / 2) * pixel
    y = arena.heads[1, 0] + (np.arange(height) - (height - 1) / 2) * pixel

    def snakes(which: slice) -> Array:
        radii = jnp.broadcast_to(arena.radii[which, None], arena.grown[which].shape).ravel()
        strengths = (arena.grown[which] * np.where(np.arange(SEGMENTS) == 0, 1, 0.45)).ravel()
        return blobs(x, y, arena.bodies[:, which].reshape(2, -1), jnp.maximum(radii, pixel), strengths)

    rim = jnp.clip((jnp.sqrt(x**2 + y[:, None] ** 2) - rules.radius) / pixel + 0.5, 0, 1)
    food = blobs(x, y, arena.food, jnp.float32(max(pixel, 8)), 0.5 * jnp.sqrt(arena.worth))
    channels = jnp.stack([snakes(slice(1, None)) + 0.7 * rim, food, snakes(slice(0, 1))], -1)
    return (255 * jnp.minimum(channels, 1)).astype(jnp.uint8)


def sensors(rules: ArenaRules, arena: Arena) -> Array:
    """The readings of the range sensors, followed by the player's own heading, length and boost.

    Each ray senses the nearness of bodies, heads and the rim, and the food close by and farther off.
    """
    head = arena.heads[:, :1]
    rays = direction(jnp.arange(RAYS) * 2 * np.pi / RAYS)

    def sighted(places: Array) -> tuple[Array, Array]:
        """How far each place is, and how much it lies on each ray: 1 on it, and 0 on its neighbours."""
        offsets = places.reshape(2, -1) - head
        distances = jnp.sqrt(squared(offsets)) + 1e-6
        cosines = rays[0, :, None] * (offsets[0] / distances) + rays[1, :, None] * (offsets[1] / distances)
        return distances, jnp.maximum(1 - (1 - cosines) / (1 - np.cos(2 * np.pi / RAYS)), 0)

    def nearness(distances: Array) -> Array:
        return jnp.clip(1 - distances / RANGE, 0, 1) ** 3

    def nearest(places: Array, radii: Array, there: Array | bool) -> Array:
        distances, on_ray = sighted(places)
        near = nearness(distances.reshape(places.shape[1:]) - radii) * there
        return ((on_ray > 0.7) * near.ravel()).max(1, initial=0)

    bodies = nearest(arena.bodies[:, 1:], arena.radii[1:, None], arena.grown[1:])
    heads = nearest(arena.heads[:, 1:], arena.radii[1:], True)
    along = (rays * head).sum(0)
    rim = nearness(jnp.sqrt(jnp.maximum(along**2 + rules.radius**2 - squared(head), 0)) - along)
    distances, on_ray = sighted(arena.food)
    close, far = ((on_ray * (arena.worth * nearness(scale * distances))).sum(1) for scale in (2, 0.7))
    own = [*direction(arena.headings[0]), jnp.log(arena.lengths[0] / START_LENGTH), arena.boosting[0]]
    return jnp.concatenate([bodies, heads, rim, jnp.log1p(close), jnp.log1p(far), jnp.array(own, jnp.float32)])
