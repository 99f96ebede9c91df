"""From explored maps to situations in words, and to what each skill would do there."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.briefing import Assessment, Table
from tutelage.nets import grid
from tutelage.worlds.doors.paths import ARRIVED, first_moves

ABSENT = -1
AT_ONCE = {"pick up": grid.PICK_UP, "drop": grid.DROP, "open": grid.TOGGLE}
"""The skills that are one action. They do not look at what is in front."""
LARGEST_BATCH = 64

TASK = """You are in a room with {rule} You win by opening a door, the sooner the better. You can carry one key.
explore: walk about to see more of the room.
go to THING: walk up to something that you see.
pick up, drop, open: act on the cell just in front of you."""
RULES = {
    (1, 1): "a key and a locked door, which opens only while you hold the key.",
    (1, 2): "a key and two locked doors, which open only while you hold the key.",
    (2, 1): "two keys and a locked door. Letters stand for colours. The door opens only with the key of its letter.",
}


class DoorPlanning:
    """The `Planning` of a room with so many keys and doors."""

    def __init__(self, table: Table, keys: int, doors: int) -> None:
        self.table = table
        self.task = TASK.format(rule=RULES[keys, doors])
        self.idle: np.ndarray | None = np.array([grid.IDLE], np.float32)
        self._keys, self._doors = keys, doors
        things = ["key A", "key B", "door A", "door B"] if keys > 1 else self._names((0,) * (keys + doors))
        self.skills = ["explore", *(f"go to {thing}" for thing in things), *AT_ONCE]
        self._survey = jax.jit(jax.vmap(functools.partial(_survey, keys=keys, doors=doors)))
        self._walk = jax.jit(functools.partial(_walk, keys=keys, doors=doors))

    def assess(self, observations: Mapping[str, np.ndarray], wanted: np.ndarray) -> Assessment:
        maps = observations["observation"]
        colours, wandering = map(np.asarray, self._survey(maps))
        codes = (colours - ABSENT) @ (grid.COLOURS + 1) ** np.arange(colours.shape[1])
        _, examples, kinds = np.unique(codes, return_index=True, return_inverse=True)
        names = [self._names(tuple(colours[example].tolist())) for example in examples]
        situations, which = np.unique([_sentence(*named) for named in names], return_inverse=True)

        def suggest(skill: str, rows: np.ndarray) -> np.ndarray:
            walks = [f"go to {name}" for name in names[kinds[rows[0]]][:-1]]
            if skill in walks:
                size = min(len(maps), LARGEST_BATCH)  # of one size, so that it is compiled once
                batches = np.resize(rows, (-(-len(rows) // size), size))
                padded = np.concatenate([self._walk(maps[batch], walks.index(skill)) for batch in batches])
                actions = padded[: len(rows)]
            else:
                actions = wandering[rows] if skill == "explore" else np.full(len(rows), AT_ONCE.get(skill, grid.IDLE))
            return np.where(actions == ARRIVED, np.nan, actions)[:, None]

        return Assessment(situations.tolist(), which[kinds], suggest)

    def _names(self, colours: tuple[int, ...]) -> list[str]:
        """The names of the keys, the doors and what is held. Colours become letters in order of mention."""
        doors = [f"door {number + 1}" for number in range(self._doors)] if self._doors > 1 else ["door"]
        names = ["key"] * self._keys + doors + ["key"]
        mentioned = list(dict.fromkeys(colour for colour in colours if colour != ABSENT))
        letters = dict(zip(mentioned, "AB", strict=False))
        suffixes = {colour: f" {letters[colour]}" if self._keys > 1 else "" for colour in mentioned}
        return [name + suffixes[code] if code != ABSENT else "" for name, code in zip(names, colours, strict=False)]


def _sentence(*names: str) -> str:
    seen = ", ".join(f"[{name}]" for name in names[:-1] if name)
    held = f"[{names[-1]}]" if names[-1] else "nothing"
    return f"I see {seen or 'nothing'}. I hold {held}."


def _survey(cells: Array, keys: int, doors: int) -> tuple[Array, Array]:
    """The colours of a map's keys, its doors and what is held; and the move that explores."""
    kind, colour, headings = grid.channels(cells)
    x, y, heading = grid.pose(headings)
    places = _places(cells, keys, doors)
    colours = jnp.where(places < kind.size, colour.ravel()[places], ABSENT)
    return jnp.append(colours, jnp.where(kind[x, y] == grid.KEY, colour[x, y], ABSENT)), _explore(kind, x, y, heading)


def _walk(maps: Array, thing: Array, keys: int, doors: int) -> Array:
    """The action that heads for one of its things, in each map."""
    kind, _, headings = grid.channels(maps)
    places = jax.vmap(functools.partial(_places, keys=keys, doors=doors))(maps)[:, thing]
    targets = (jnp.arange(kind[0].size) == places[:, None]).reshape(kind.shape)
    # Taking lava for floor is the original teacher's flaw, which its student has to outgrow.
    passable = (kind == grid.EMPTY) | (kind == grid.LAVA) | (headings != grid.NO_AGENT)
    return first_moves(passable, targets, *jax.vmap(grid.pose)(headings))


def _places(cells: Array, keys: int, doors: int) -> Array:
    """The flat indices of the keys on the floor and then the doors, in order; past the end for one not seen."""
    kind, _, headings = (channel.ravel() for channel in grid.channels(cells))
    order = jnp.arange(len(kind))
    places: list[Array] = []
    for code, count in ((grid.KEY, keys), (grid.DOOR, doors)):
        there = (kind == code) & (headings == grid.NO_AGENT)
        for number in range(count):
            previous = places[-1] if number else -1
            places.append(jnp.where(there & (order > previous), order, len(kind)).min())
    return jnp.stack(places)


def _explore(kind: Array, x: Array, y: Array, heading: Array) -> Array:
    """Heads for whichever side has unexplored cells two or more away: ahead, else left, right or behind."""
    xs, ys = jnp.arange(kind.shape[0]), jnp.arange(kind.shape[1])
    is_wall = (kind == grid.WALL) | (kind == grid.DOOR)
    is_floor = ~is_wall & (kind != grid.UNSEEN)
    east = jnp.where((is_wall[1:] & is_floor[:-1]).any(1), xs[1:], len(xs)).min()
    south = jnp.where((is_wall[:, 1:] & is_floor[:, :-1]).any(0), ys[1:], len(ys)).min()
    unexplored = (kind == grid.UNSEEN) & (xs[:, None] <= east) & (ys <= south)
    columns, rows = unexplored.any(1), unexplored.any(0)
    sides = [columns & (xs >= x + 2), rows & (ys >= y + 2), columns & (xs <= x - 2), rows & (ys <= y - 2)]
    ahead, right, behind, left = jnp.stack([side.any() for side in sides])[(heading + jnp.arange(4)) % 4]

    dx, dy = jnp.array(grid.HEADINGS)[heading]
    key_in_front = kind[x + dx, y + dy] == grid.KEY
    left_is_blocked = is_wall[x + dy, y - dx] | (kind[x + dy, y - dx] == grid.KEY)
    cases = [key_in_front & left_is_blocked, key_in_front, ahead, left, right, behind]
    return jnp.select(cases, [grid.RIGHT, grid.LEFT, grid.FORWARD, grid.LEFT, grid.RIGHT, grid.LEFT], ARRIVED)
