"""A walled room by MiniGrid's rules, and the map of it that the agent has explored."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from tutelage.core import grid


class Room(NamedTuple):
    """Places are (x, y). The room's top left corner is the map's."""

    size: Array
    """Walls included."""
    agent: Array
    heading: Array
    keys: Array
    key_colours: Array
    held: Array
    """For each key, whether the agent carries it. Its place is then the agent's."""
    doors: Array
    door_colour: Array
    opened: Array
    lava: Array
    explored: Array
    steps: Array

    @property
    def ahead(self) -> Array:
        return jnp.array(grid.HEADINGS)[self.heading]

    @property
    def in_lava(self) -> Array:
        return _at(self.lava, self.agent).any()

    def is_inside(self, place: Array) -> Array:
        return ((place > 0) & (place < self.size - 1)).all()

    def after(self, action: Array) -> "Room":
        front = self.agent + self.ahead
        key_in_front = _at(self.keys, front)
        passable = self.is_inside(front) & ~key_in_front.any()
        agent = jnp.where((action == grid.FORWARD) & passable, front, self.agent)
        picked = (action == grid.PICK_UP) & key_in_front & ~self.held.any()
        dropped = (action == grid.DROP) & self.held & passable & ~_at(self.lava, front).any()
        held = (self.held | picked) & ~dropped
        fits = (self.held & (self.key_colours == self.door_colour)).any()
        return self._replace(
            agent=agent,
            heading=(self.heading + (action == grid.RIGHT) - (action == grid.LEFT)) % 4,
            keys=jnp.where(held[:, None], agent, jnp.where(dropped[:, None], front, self.keys)),
            held=held,
            opened=(action == grid.TOGGLE) & fits & _at(self.doors, front),
            steps=self.steps + 1,
        ).looking()

    def looking(self) -> "Room":
        return self._replace(explored=self.explored | self.in_view())

    def in_view(self) -> Array:
        """Three cells wide and deep. In a room with no inner walls, only the wall in front can hide any."""
        x, y = self._coordinates()
        x, y, (dx, dy) = x - self.agent[0], y - self.agent[1], self.ahead
        depth = 1 + (self.is_inside(self.agent + self.ahead) | self.opened.any())
        return (abs(x * dy - y * dx) <= 1) & (x * dx + y * dy >= 0) & (x * dx + y * dy <= depth)

    def cells(self) -> Array:
        """Everything that there is, explored or not, as kind, colour, door state and the agent's heading."""
        x, y = self._coordinates()

        def at(place: Array) -> Array:
            return (x == place[0]) & (y == place[1])

        def code(kind: int, colour: Array | int = 0, state: Array | int = 0) -> Array:
            return jnp.int32(kind) | colour << 8 | state << 16

        edge = (x == 0) | (y == 0) | (x == self.size[0] - 1) | (y == self.size[1] - 1)
        codes = jnp.where(edge & (x < self.size[0]) & (y < self.size[1]), code(grid.WALL, grid.GREY), code(grid.EMPTY))
        for place in self.lava:
            codes = jnp.where(at(place) & ~at(self.agent), code(grid.LAVA, grid.RED), codes)
        for place, opened in zip(self.doors, self.opened, strict=True):
            state = jnp.where(opened, grid.OPEN, grid.LOCKED)
            codes = jnp.where(at(place), code(grid.DOOR, self.door_colour, state), codes)
        for place, colour in zip(self.keys, self.key_colours, strict=True):
            codes = jnp.where(at(place), code(grid.KEY, colour), codes)
        codes |= jnp.where(at(self.agent), self.heading, grid.NO_AGENT) << 24
        return (codes[..., None] >> jnp.arange(0, 32, 8)).astype(jnp.uint8)

    def explored_map(self) -> Array:
        unseen = jnp.array([grid.UNSEEN, 0, 0, grid.NO_AGENT], jnp.uint8)
        return jnp.where(self.explored[..., None], self.cells(), unseen)

    def _coordinates(self) -> tuple[Array, Array]:
        width, height = self.explored.shape
        return jnp.arange(width)[:, None], jnp.arange(height)


def _at(places: Array, place: Array) -> Array:
    return (places == place).all(-1)
