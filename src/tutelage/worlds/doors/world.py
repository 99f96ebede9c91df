"""The four door worlds, which differ in their layouts."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tutelage.core.briefing import Planning
from tutelage.nets import grid
from tutelage.worlds.doors import tables
from tutelage.worlds.doors.paths import ARRIVED, first_moves
from tutelage.worlds.doors.picture import picture
from tutelage.worlds.doors.room import Room
from tutelage.worlds.doors.skills import DoorPlanning
from tutelage.worlds.world import Outcome, World

SMALLEST_ROOM = 5
PRESET = {
    "steps": 1_000_000,
    "network": "map",
    "hidden": (128, 64),
    "gamma": 0.97,
    "teacher_weight": 5,
    "teacher_steps": 20_000,
    "ppo": {"envs": 64, "rollout_steps": 32, "epochs": 4, "gae_lambda": 0.9, "learning_rate": 2e-3},
}


class DoorKey(World):
    """A room with a key and a locked door. Opening a door pays 1 - 0.9 x steps / 150 and ends the episode."""

    max_steps = 150
    fps = 6
    preset: Mapping[str, Any] = MappingProxyType(PRESET)
    side = 10
    keys, doors, lavas = 1, 1, 0

    def __init__(self) -> None:
        levels = [grid.LAVA + 1, grid.COLOURS, grid.LOCKED + 1, grid.NO_AGENT + 1]
        self.observation_space = spaces.MultiDiscrete(np.tile(levels, (self.side, self.side, 1)), np.uint8)
        self.action_space = spaces.Discrete(grid.IDLE + 1)

    def reset(self, key: Array) -> Room:
        dice = _Dice(key)
        size = SMALLEST_ROOM + jnp.stack([dice.roll(self.side - SMALLEST_ROOM + 1) for _ in range(2)])
        door = _on_wall(dice.roll(4), size, dice)
        doorstep = jnp.clip(door, 1, size - 2)
        taken = [_free_place(size, [], dice)]
        for number in range(self.keys + self.lavas):
            may_block_the_door = number == 0 and self.keys == 1  # the only key is picked up on the way
            taken.append(_free_place(size, taken if may_block_the_door else [*taken, doorstep], dice))
        return self._room(size, jnp.stack(taken), door[None], dice)

    def step(self, state: Room, action: Array, key: Array) -> tuple[Room, Outcome]:
        state = state.after(action)
        won = state.opened.any()
        reward = won * (1 - 0.9 * state.steps / self.max_steps)
        return state, Outcome(reward, won | state.in_lava, {"is_success": won})

    def observe(self, state: Room) -> Array:
        return state.explored_map()

    def draw(self, state: Room) -> Array:
        return picture(state)

    def scripted(self, state: Room) -> Array:
        """Takes the shortest way to the right key and on to a door. Unlike an agent, it knows what is unexplored."""
        kind, colour = state.cells()[..., 0], state.cells()[..., 1]
        holding = state.held.any()
        passable = (kind == grid.EMPTY).at[*state.agent].set(True)
        targets = (kind == jnp.where(holding, grid.DOOR, grid.KEY)) & (colour == state.door_colour)
        move = first_moves(passable[None], targets[None], state.agent[:1], state.agent[1:], state.heading[None])[0]
        return jnp.where(move == ARRIVED, jnp.where(holding, grid.TOGGLE, grid.PICK_UP), move)

    def planning(self) -> Planning:
        return DoorPlanning(tables.BY_KEYS_AND_DOORS[self.keys, self.doors], self.keys, self.doors)

    def _room(self, size: Array, places: Array, doors: Array, dice: "_Dice") -> Room:
        """The first state. `places` are those of the agent, the keys and the lava. The first key fits the doors."""
        colour = dice.roll(grid.COLOURS)
        other = (colour + 1 + dice.roll(grid.COLOURS - 1)) % grid.COLOURS
        return Room(
            size=size,
            agent=places[0],
            heading=dice.roll(4),
            keys=places[1 : 1 + self.keys],
            key_colours=jnp.stack([colour, other])[: self.keys],
            held=jnp.zeros(self.keys, bool),
            doors=doors,
            door_colour=colour,
            opened=jnp.zeros(len(doors), bool),
            lava=places[1 + self.keys :],
            explored=jnp.zeros((self.side, self.side), bool),
            steps=jnp.int32(0),
        ).looking()


class ColoredDoorKey(DoorKey):
    keys = 2
    preset = MappingProxyType(PRESET | {"steps": 1_500_000})


class LavaDoorKey(DoorKey):
    lavas = 1


class TwoDoor(DoorKey):
    side = 20
    doors = 2
    preset = MappingProxyType(PRESET | {"teacher_steps": 150_000})

    def reset(self, key: Array) -> Room:
        dice = _Dice(key)
        size = jnp.array([self.side, self.side])
        wall = dice.roll(2)
        doors = jnp.stack([_on_wall(wall, size, dice), _on_wall(wall + 2, size, dice)])
        key_place = self.side // 2 - 1 + jnp.stack([dice.roll(2), dice.roll(2)])
        return self._room(size, jnp.stack([_free_place(size, [key_place], dice), key_place]), doors, dice)


class _Dice:
    """A layout's random numbers. They come from one draw, because a draw costs more than a step."""

    def __init__(self, key: Array) -> None:
        self._numbers = iter((jax.random.bits(key, (12,)) >> 1).astype(jnp.int32))

    def roll(self, sides: Array | int) -> Array:
        return next(self._numbers) % sides


def _on_wall(wall: Array, size: Array, dice: _Dice) -> Array:
    """A random cell, other than a corner, of the wall that lies in this heading."""
    outwards = jnp.array(grid.HEADINGS)[wall]
    return jnp.where(outwards == 0, 1 + dice.roll(size - 2), (outwards > 0) * (size - 1))


def _free_place(size: Array, taken: list[Array], dice: _Dice) -> Array:
    width, height = size - 2
    numbers = jnp.array([(x - 1) * height + y - 1 for x, y in taken], jnp.int32)
    distinct = ~jnp.tril(numbers[:, None] == numbers, -1).any(1)
    rank = number = dice.roll(width * height - distinct.sum())
    for _ in taken:  # each round passes over at least one more of the taken cells that come before it
        number = rank + (distinct & (numbers <= number)).sum()
    return 1 + jnp.stack([number // height, number % height])
