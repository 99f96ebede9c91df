"""A walled room by MiniGrid's rules, and the map of it that the agent has explored."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.nets import grid


class Room(NamedTuple):
    """The state of a door world. Places are (x, y), and the room's top left corner is the map's."""

    size: Array
    """The width and the height, walls included."""
    agent: Array
    heading: Array
    keys: Array
    key_colours: Array
    held: Array
    """Whether the agent carries each key. That key's place is then the agent's."""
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
        """The cells in view, three wide and deep. With no inner walls, only the wall in front can hide any."""
        depth = 1 + (self.is_inside(self.agent + self.ahead) | self.opened.any())
        low = self.agent + jnp.where(self.ahead == 0, -1, jnp.minimum(depth * self.ahead, 0))
        high = self.agent + jnp.where(self.ahead == 0, 1, jnp.maximum(depth * self.ahead, 0))
        return self._between(low, high)

    def cells(self) -> Array:
        """Everything that there is, explored or not, as kind, colour, door state and the agent's heading."""
        return jax.lax.bitcast_convert_type(self._packed_cells(), jnp.uint8)

    def explored_map(self) -> Array:
        packed = jnp.where(self.explored, self._packed_cells(), grid.NO_AGENT << 24)
        return jax.lax.bitcast_convert_type(packed, jnp.uint8)

    def _packed_cells(self) -> Array:
        """A cell's four bytes as one number, which is much the quicker to work with."""
        height = self.explored.shape[1]
        numbers = np.arange(self.explored.size).reshape(self.explored.shape)

        def at(place: Array) -> Array:
            return place[0] * height + place[1] == numbers

        def code(kind: int, colour: Array | int = 0, state: Array | int = 0) -> Array:
            return jnp.int32(kind) | colour << 8 | state << 16

        corner = jnp.zeros(2, int)
        is_wall = self._between(corner, self.size - 1) & ~self._between(corner + 1, self.size - 2)
        codes = jnp.where(is_wall, code(grid.WALL, grid.GREY), code(grid.EMPTY))
        for place in self.lava:
            codes = jnp.where(at(place) & ~at(self.agent), code(grid.LAVA, grid.RED), codes)
        for place, opened in zip(self.doors, self.opened, strict=True):
            state = jnp.where(opened, grid.OPEN, grid.LOCKED)
            codes = jnp.where(at(place), code(grid.DOOR, self.door_colour, state), codes)
        for place, colour in zip(self.keys, self.key_colours, strict=True):
            codes = jnp.where(at(place), code(grid.KEY, colour), codes)
        return codes | jnp.where(at(self.agent), self.heading, grid.NO_AGENT) << 24

    def _between(self, low: Array, high: Array) -> Array:
        x, y = map(np.arange, self.explored.shape)
        return ((low[0] <= x) & (high[0] >= x))[:, None] & ((low[1] <= y) & (high[1] >= y))


def _at(places: Array, place: Array) -> Array:
    return (places == place).all(-1)
