"""The arena's state and rules. Snake 0 is the player. Places are (x, y) from the centre, with y growing downwards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

STEP_SECONDS, SUBSTEPS = 0.1, 2
CRUISE, BOOST = 181.0, 438.0
TURN_RATE = 4.125
THINNEST, THICKEST = 14.5, 2.5
SEGMENTS, SPACING = 40, 24.0
START_LENGTH, LENGTH_PER_SEGMENT, LENGTH_PER_THICKNESS = 10.0, 5.0, 400.0
BOOST_COST = 0.3
MOUTH = 20.0
REMAINS, REMAINS_SHARE = SEGMENTS // 4, 0.6
SPAWN_TRIES = 4


class ArenaRules(NamedTuple):
    radius: float
    snakes: int
    pellets: int


class Arena(NamedTuple):
    """The arena's state. Coordinates are the first axis, which keeps the long axes whole for the CPU's vectors."""

    bodies: Array
    """Shaped (2, snake, segment), the head first. Segments that a snake has not grown yet trail behind unseen."""
    headings: Array
    lengths: Array
    boosting: Array
    food: Array
    """The pellets, which come back elsewhere when eaten, and then each snake's latest remains."""
    worth: Array

    @property
    def heads(self) -> Array:
        return self.bodies[..., 0]

    @property
    def thickness(self) -> Array:
        return jnp.minimum(1 + (self.lengths - START_LENGTH) / LENGTH_PER_THICKNESS, THICKEST)

    @property
    def radii(self) -> Array:
        return THINNEST * self.thickness

    @property
    def turn_rates(self) -> Array:
        return TURN_RATE * (0.13 + 0.87 * ((7 - self.thickness) / 6) ** 2)

    @property
    def speeds(self) -> Array:
        return jnp.where(self.boosting, BOOST, CRUISE + 12.5 * (self.thickness - 1))

    @property
    def grown(self) -> Array:
        return jnp.arange(SEGMENTS) < 3 + self.lengths[:, None] / LENGTH_PER_SEGMENT


def direction(angle: Array) -> Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def turn_between(start: Array, end: Array) -> Array:
    return (end - start + np.pi) % (2 * np.pi) - np.pi


def squared(offsets: Array) -> Array:
    return offsets[0] ** 2 + offsets[1] ** 2


def apart(places: Array, others: Array) -> Array:
    """The squared distance from each place to each other one."""
    return (places[0, :, None] - others[0]) ** 2 + (places[1, :, None] - others[1]) ** 2


def started(rules: ArenaRules, key: Array) -> Arena:
    """The first state: the snakes are evenly spread, and the bots are of various sizes."""
    uniforms = jax.random.uniform(key, (3, rules.pellets + rules.snakes + 1))
    pellets, snakes = uniforms[:, : rules.pellets], uniforms[:, rules.pellets : -1]
    spin, shift, _ = uniforms[:, -1]
    rank = (np.arange(rules.snakes) + (shift * rules.snakes).astype(int)) % rules.snakes
    heads = 0.8 * rules.radius * jnp.sqrt((rank + 0.5) / rules.snakes) * direction(2.4 * rank + 2 * np.pi * spin)
    headings = 2 * np.pi * snakes[0]
    food, worth = _pellets(rules, pellets)
    return Arena(
        bodies=_laid_out(heads, headings),
        headings=headings,
        lengths=START_LENGTH + 25 * snakes[1] * (np.arange(rules.snakes) > 0),
        boosting=jnp.zeros(rules.snakes, bool),
        food=jnp.pad(food, [(0, 0), (0, rules.snakes * REMAINS)]),
        worth=jnp.pad(worth, (0, rules.snakes * REMAINS)),
    )


def stepped(rules: ArenaRules, arena: Arena, wanted: Array, boost: Array, key: Array) -> tuple[Arena, Array]:
    """The arena after every snake has steered for its wanted heading, and which died. Dead bots are reborn at once."""
    arena = arena._replace(boosting=boost & (arena.lengths >= START_LENGTH + BOOST_COST))
    dead = jnp.zeros(rules.snakes, bool)
    for _ in range(SUBSTEPS):  # short enough that no head can pass through a body
        arena = _moved(arena, wanted)
        dead |= _crashed(rules, arena)

    biting = ((apart(arena.heads, arena.food) < (MOUTH + arena.radii[:, None]) ** 2) & ~dead[:, None]).astype(float)
    mouths = biting.sum(0)
    lengths = arena.lengths + biting @ (arena.worth / jnp.maximum(mouths, 1)) - BOOST_COST * arena.boosting

    uniforms = jax.random.uniform(key, (3, (1 + SPAWN_TRIES) * rules.snakes))
    # Fresh numbers for every pellet would cost more than the rest of the step, so a few are shifted for each.
    shifts = np.arange(rules.pellets) * np.array([[0.819173], [0.671044], [0.549700]]) % 1
    fresh, fresh_worth = _pellets(rules, (uniforms[:, :1] + shifts) % 1)
    replaced = jnp.append(mouths[: rules.pellets] > 0, jnp.repeat(dead, REMAINS))
    left = arena.grown[:, :: SEGMENTS // REMAINS]
    remains = arena.bodies[..., :: SEGMENTS // REMAINS].reshape(2, -1)
    remains_worth = left * REMAINS_SHARE * arena.lengths[:, None] / left.sum(1, keepdims=True)

    reborn = dead & (np.arange(rules.snakes) > 0)
    heads, headings = _clear_places(rules, arena, uniforms[:, rules.snakes :].reshape(3, rules.snakes, SPAWN_TRIES))
    next_arena = arena._replace(
        bodies=jnp.where(reborn[:, None], _laid_out(heads, headings), arena.bodies),
        headings=jnp.where(reborn, headings, arena.headings),
        lengths=jnp.where(reborn, START_LENGTH, lengths),
        food=jnp.where(replaced, jnp.hstack([fresh, remains]), arena.food),
        worth=jnp.where(replaced, jnp.append(fresh_worth, remains_worth), arena.worth * (mouths == 0)),
    )
    return next_arena, dead


def _moved(arena: Arena, wanted: Array) -> Arena:
    """The arena after a substep. Each segment closes part of the gap to its leader, so a body cuts corners."""
    seconds = STEP_SECONDS / SUBSTEPS
    limit, travel = arena.turn_rates * seconds, arena.speeds * seconds
    headings = (arena.headings + jnp.clip(turn_between(arena.headings, wanted), -limit, limit)) % (2 * np.pi)
    leaders = jnp.concatenate([(arena.heads + SPACING * direction(headings))[..., None], arena.bodies[..., :-1]], -1)
    bodies = arena.bodies + (travel / SPACING)[:, None] * (leaders - arena.bodies)
    return arena._replace(bodies=bodies, headings=headings)


def _crashed(rules: ArenaRules, arena: Arena) -> Array:
    """Whether each snake has hit another or the rim. Crossing its own body does it no harm."""
    bodies = jnp.where(arena.grown, arena.bodies, 1e6).reshape(2, -1)
    radii = jnp.repeat(arena.radii, SEGMENTS)
    others = np.repeat(~np.eye(rules.snakes, dtype=bool), SEGMENTS, 1)
    touching = (others & (apart(arena.heads, bodies) < (arena.radii[:, None] + radii) ** 2)).astype(float).sum(1) > 0
    return touching | (squared(arena.heads) > (rules.radius - arena.radii) ** 2)


def _pellets(rules: ArenaRules, uniforms: Array) -> tuple[Array, Array]:
    return 0.95 * rules.radius * jnp.sqrt(uniforms[0]) * direction(2 * np.pi * uniforms[1]), 0.5 + uniforms[2]


def _clear_places(rules: ArenaRules, arena: Arena, uniforms: Array) -> tuple[Array, Array]:
    """Returns a place and a heading for each snake: of a few random places, the farthest from any head."""
    places = 0.85 * rules.radius * jnp.sqrt(uniforms[0]) * direction(2 * np.pi * uniforms[1])
    best = squared(places[..., None] - arena.heads[:, None, None]).min(-1).argmax(-1)
    return places[:, np.arange(rules.snakes), best], 2 * np.pi * uniforms[2, :, 0]


def _laid_out(heads: Array, headings: Array) -> Array:
    """The bodies of new snakes. They are curled up, so that one does not lie across another's way."""
    return heads[..., None] - direction(headings)[..., None] * SPACING * np.minimum(np.arange(SEGMENTS), 2)
