"""Scripted steering: the cheap kind of the arena's bots, and a careful one for the player."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.snake.arena import CRUISE, SEGMENTS, Arena, ArenaRules, apart, direction, squared, turn_between

WARY, HUNGRY = 120.0, 4.0
SECTORS = 16
RICH = 8.0


def bot_headings(rules: ArenaRules, arena: Arena) -> Array:
    """The heading that each snake wants: towards food that is near and ahead, and away from bodies and the rim."""
    # Measured from a point in front, so that a snake does not circle food that it cannot turn to.
    snouts = arena.heads + 50 * direction(arena.headings)
    pull = _weighted_offsets(arena.worth * (1e4 / (apart(snouts, arena.food) + 2500)) ** 4, arena.food, arena.heads)

    bodies = jnp.where(arena.grown, arena.bodies, 1e4 * rules.radius)[..., ::2].reshape(2, -1)
    others = np.repeat(~np.eye(rules.snakes, dtype=bool), SEGMENTS // 2, 1)
    threat = others * jnp.maximum(1 - apart(arena.heads, bodies) * (WARY + arena.radii[:, None]) ** -2, 0) ** 2
    push = _weighted_offsets(threat, bodies, arena.heads)
    outside = jnp.maximum(jnp.sqrt(squared(arena.heads)) + WARY + arena.radii - rules.radius, 0)
    wanted = HUNGRY * pull / (jnp.sqrt(squared(pull)) + 1e-20) - push - outside * arena.heads / rules.radius
    return jnp.arctan2(wanted[1], wanted[0])


def careful(rules: ArenaRules, arena: Arena) -> tuple[Array, Array]:
    """The player's heading and boost, by the rules of Eskandary's bot for slither.io."""
    head, heading, radius = arena.heads[:, 0], arena.headings[0], arena.radii[0]
    outwards = head / (jnp.sqrt(squared(head)) + 1e-6)
    offsets = jnp.hstack([arena.bodies[:, 1:].reshape(2, -1), rules.radius * outwards[:, None] + 1e-3]) - head[:, None]
    gaps = jnp.sqrt(squared(offsets)) - jnp.append(jnp.broadcast_to(arena.radii[1:, None], arena.grown[1:].shape), 0)
    gaps = jnp.where(jnp.append(arena.grown[1:], True), gaps, np.inf)
    bearings = jnp.arctan2(offsets[1], offsets[0])
    danger = gaps.min() < 5 * radius * arena.speeds[0] / CRUISE

    rivals = jnp.where(np.arange(rules.snakes) > 0, jnp.sqrt(squared(arena.heads - head[:, None])), np.inf)
    rival = rivals.argmin()
    is_hunted = rivals.min() < 10 * radius
    from_rival = head - arena.heads[:, rival]

    food = arena.food - head[:, None]
    cells = jnp.floor(arena.food / (2 * radius))
    sizes = (cells[:, :, None] == cells[:, None]).all(0) @ arena.worth
    distances, angles = jnp.sqrt(squared(food)), jnp.arctan2(food[1], food[0])
    turns = jnp.ceil(abs(turn_between(heading, angles)) / (np.pi / 8) + 1e-6)
    circle = arena.speeds[0] / arena.turn_rates[0]
    side = circle * direction(heading + np.pi / 2)[:, None]
    reachable = jnp.minimum(squared(food - side), squared(food + side)) > circle**2
    clear = jnp.where(_sector(bearings) == np.arange(SECTORS)[:, None], gaps, np.inf).min(1)[_sector(angles)]
    ranks = (reachable & (distances < clear) & (arena.worth > 0)) * sizes**2 / (distances**2 * turns + 1e-6)
    best = ranks.argmax()

    wanted = jnp.select(
        [danger, is_hunted, ranks[best] > 0],
        [bearings[gaps.argmin()] + np.pi, jnp.arctan2(from_rival[1], from_rival[0]), angles[best]],
        jnp.arctan2(-head[1], -head[0]),
    )
    feast = (ranks[best] > 0) & (sizes[best] > RICH) & (turns[best] <= 2)
    return wanted, ~danger & jnp.where(is_hunted, arena.boosting[rival], feast)


def _weighted_offsets(weights: Array, places: Array, heads: Array) -> Array:
    """The weighted sum of the offsets from each head to all places, as one matrix product."""
    sums = weights @ jnp.pad(places, [(0, 1), (0, 0)], constant_values=1).T
    return sums[:, :2].T - sums[:, 2] * heads


def _sector(angles: Array) -> Array:
    return jnp.round(angles / (2 * np.pi) * SECTORS).astype(int) % SECTORS
