"""The state of the commons, and one step of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.worlds.commons.layout import Layout
from tutelage.worlds.commons.rules import Rules

IDLE, FORWARD, BACK, LEFT, RIGHT, TURN_LEFT, TURN_RIGHT, BEAM = range(8)
HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""North, east, south and west."""
MOVES = {FORWARD: 0, RIGHT: 1, BACK: 2, LEFT: 3}
"""Each move's direction, in quarter turns from the heading."""
LANES = np.array([[(depth + (aside == 0), aside) for depth in range(3)] for aside in (-1, 0, 1)])
"""A beam's three lanes, each as three cells (ahead, to the right)."""


class Field(NamedTuple):
    """The state of the commons."""

    apples: Array
    places: Array
    headings: Array
    away: Array
    """Steps of each harvester's time-out that are left."""
    cooling: Array
    beams: Array
    """The cells that each harvester's beam reached in the last step, or -1."""
    punished: Array
    ate: Array
    """Whether each harvester ate in the last step."""
    eaten: Array
    eating_times: Array
    """The sum of the steps at which each harvester ate."""
    counts: Array
    """Steps, harvester-steps in play, beams, hits, punishments and the harvesters' rewards, so far."""
    luck: Array
    """A random number for each harvester, for scripts."""

    @property
    def present(self) -> Array:
        return self.away == 0


def offsets(headings: Array, cells: np.ndarray) -> Array:
    """Converts cells given as (ahead, to the right) into steps on the map, for each of the headings."""
    turned = [cells[..., :1] * HEADINGS[heading] + cells[..., 1:] * HEADINGS[(heading + 1) % 4] for heading in range(4)]
    return jnp.array(np.stack(turned), jnp.int32)[headings]


def is_wall(layout: Layout, places: Array) -> Array:
    bordered = jnp.array(np.pad(layout.walls, 1, constant_values=True))
    return bordered[*jnp.moveaxis(jnp.clip(places + 1, 0, np.array(bordered.shape) - 1), -1, 0)]


def meet(places: Array | np.ndarray, others: Array | np.ndarray) -> Array:
    """Whether each of the places is each of the others."""
    return jnp.asarray((places[..., :1] == others[:, 0]) & (places[..., 1:] == others[:, 1]))


def started(rules: Rules, layout: Layout, key: Array) -> Field:
    count, trees = rules.harvesters, len(layout.trees)
    uniforms = jax.random.uniform(key, (3 * count + trees + len(layout.starts),))
    order, headings, luck, ripeness, ranks = jnp.split(uniforms, [count, 2 * count, 3 * count, 3 * count + trees])
    starts = jnp.array(layout.starts)[jax.lax.top_k(ranks + layout.preferred, count)[1]]
    apples = jnp.ones(trees, bool)
    if rules.stock:
        apples = ((layout.patches.T @ layout.patches) & (ripeness[:, None] < ripeness)).sum(1) < rules.stock
    zeros, no = jnp.zeros(count, int), jnp.zeros(count, bool)
    return Field(
        apples=apples,
        places=starts[jnp.argsort(order)],
        headings=(4 * headings).astype(int),
        away=zeros,
        cooling=zeros,
        beams=jnp.full((count, LANES[..., 0].size, 2), -1),
        punished=no,
        ate=no,
        eaten=zeros,
        eating_times=jnp.zeros(count),
        counts=jnp.zeros(6),
        luck=luck,
    )


def stepped(
    rules: Rules, layout: Layout, field: Field, actions: Array, target: Array, key: Array
) -> tuple[Field, Array]:
    """The next state and the harvesters' rewards. `target` is the harvester that the manager punishes, or -1.

    Beams and punishments strike first, all at once; then everyone moves, eats, and the apples grow.
    """
    count = rules.harvesters
    uniforms = jax.random.uniform(key, (3 * count + len(layout.trees),))
    priority, entries, luck, growth = jnp.split(uniforms, [count, 2 * count, 3 * count])
    actions = jnp.where(field.present, actions, IDLE)

    fires = (actions == BEAM) & (field.cooling == 0)
    lanes = field.places[:, None, None] + offsets(field.headings, LANES)
    reached = fires[:, None, None] & (jnp.cumsum(is_wall(layout, lanes), -1) == 0)
    beams = jnp.where(reached[..., None], lanes, -1).reshape(field.beams.shape)
    hits = meet(beams, field.places).sum((0, 1)) * field.present
    punished = jnp.arange(count) == target
    sentences = jnp.maximum(rules.time_out * (hits > 0), rules.punish_time_out * punished)
    removed = sentences > 0
    staying, returning = field.present & ~removed, (field.away == 1) & ~removed

    turns = jnp.select([actions == action for action in MOVES], list(MOVES.values()))
    ahead = field.places + jnp.array(HEADINGS)[(field.headings + turns) % 4]
    entry = jnp.array(layout.starts)[(entries * len(layout.starts)).astype(int)]
    wanted = jnp.where(returning[:, None], entry, ahead)
    trying = returning | (staying & (actions >= FORWARD) & (actions <= RIGHT))
    # A cell that is being left is not yet free, and of several who want one cell, a random one gets it.
    outranked = (priority[:, None] <= priority) & ~np.eye(count, dtype=bool)
    blocked = (meet(wanted, field.places) & staying) | (meet(wanted, wanted) & trying & outranked)
    moves = trying & ~blocked.any(1) & ~is_wall(layout, wanted)
    places = jnp.where(moves[:, None], wanted, field.places)
    away = jnp.where(removed, sentences, field.away - ((field.away > 1) | (returning & moves)))

    under = meet(places, layout.trees) & (away == 0)[:, None]
    ate = (under & field.apples).any(1)
    apples = field.apples & ~under.any(0)
    neighbours = (apples.astype(jnp.float32) @ layout.near.astype(np.float32)).astype(int)
    regrowth_probs = jnp.array(rules.regrowth, jnp.float32)[jnp.minimum(neighbours, len(rules.regrowth) - 1)]

    rewards = ate - rules.beam_cost * fires - rules.fine * (hits + punished)
    events = [1, (away == 0).sum(), fires.sum(), hits.sum(), punished.sum(), rewards.sum()]
    next_field = Field(
        apples=apples | ((growth < regrowth_probs) & ~under.any(0)),
        places=places,
        headings=(field.headings + (actions == TURN_RIGHT) - (actions == TURN_LEFT)) % 4,
        away=away,
        cooling=jnp.where(fires, rules.cooldown, jnp.maximum(field.cooling - 1, 0)),
        beams=beams,
        punished=punished,
        ate=ate,
        eaten=field.eaten + ate,
        eating_times=field.eating_times + ate * (field.counts[0] + 1),
        counts=field.counts + jnp.array(events, jnp.float32),
        luck=luck,
    )
    return next_field, rewards


def measures(layout: Layout, field: Field) -> dict[str, Array]:
    """The social measures of Perolat et al. (2017) and some counts, for the episode so far."""
    steps, in_play, beams, hits, punishments, rewards = field.counts
    eaten = field.eaten
    return {
        "apples": eaten.sum(),
        "efficiency": rewards / steps,
        "equality": 1 - abs(eaten[:, None] - eaten).sum() / jnp.maximum(2 * len(eaten) * eaten.sum(), 1),
        "sustainability": (field.eating_times / jnp.maximum(eaten, 1)).sum() / jnp.maximum((eaten > 0).sum(), 1),
        "peace": in_play / steps,
        "punishment_rate": punishments / steps,
        "beams": beams,
        "hits": hits,
        "live_patches": (layout.patches & field.apples).any(1).sum(),
    }
