"""Tasks in which two pickers handle a sheet. A picker is a point that grips the nearest particle in its reach."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tutelage.core.settings import AnyCase
from tutelage.worlds.soft.camera import Balls
from tutelage.worlds.soft.sheet import Pins, Sheet
from tutelage.worlds.soft.solver import TICK, Particles, floats, length
from tutelage.worlds.soft.world import Arguments, Scene, SoftWorld

SPEED = 1.0
"""A picker's top speed along each axis."""
MOST_STRETCH = 1.02
PLACING_STEPS, PLACING_SETTLES = 20, 0.3
OPEN, CLOSED = (120, 126, 138), (46, 52, 64)


class PickerArguments(Arguments):
    actions: Annotated[Literal["move", "pick_and_place"], AnyCase] = "move"


class Pickers(NamedTuple):
    places: Array
    """Where they are, shaped (3, picker)."""
    held: Array
    """The particle that each has, or -1."""

    @classmethod
    def open_at(cls, height: float) -> "Pickers":
        return cls(jnp.array([[0, 0], [height, height], [-0.05, 0.05]]), jnp.array([-1, -1]))


class Waypoint(NamedTuple):
    """Where a script takes the pickers in so many steps. Pick-and-place takes one step for each."""

    places: Array
    grip: bool
    steps: int


class Handling(SoftWorld):
    """A sheet and two pickers. An action has each one's x, y, z and grip: a move, or with pick-and-place a target."""

    workspace: ClassVar[np.ndarray]
    """The lowest and the highest corner, shaped (2, 3, 1)."""
    reach: ClassVar[float]
    sheet: Sheet

    @abstractmethod
    def woven(self) -> Sheet: ...

    def route(self, scene: Scene) -> Sequence[Waypoint]:
        """The way of the pickers, from which the scripted policy is made. Optional."""
        raise NotImplementedError

    def has(self, method: str) -> bool:
        if method == "scripted" and type(self).scripted is Handling.scripted:
            return type(self).route is not Handling.route
        return super().has(method)

    def build(self) -> None:
        self.sheet = self.woven()
        self.action_space = spaces.Box(-1, 1, (8,))
        self.material = repr(self.sheet)
        self._pick_and_place = self.arguments.actions == "pick_and_place"
        if self._pick_and_place:  # its steps take as long as the way does
            self.max_steps, self.dt, self.fps = PLACING_STEPS, 0.0, 2

    def moved(self, scene: Scene, action: Array) -> Scene:
        wanted, grips = action.reshape(2, 4)[:, :3].T, action[3::4] > 0
        low, high = self.workspace
        if not self._pick_and_place:
            goal = jnp.clip(scene.tool.places + wanted * SPEED * self.dt, low, high)
            return self.carried(scene, goal - scene.tool.places, grips, round(self.dt / self.sheet.round_seconds))
        way = low + (high - low) * (wanted + 1) / 2 - scene.tool.places
        rounds = jnp.maximum(jnp.ceil(length(way).max() / SPEED / self.sheet.round_seconds), 1).astype(int)
        return self.carried(scene, way, grips, rounds, self.rounds_in(PLACING_SETTLES))

    def carried(self, scene: Scene, way: Array, grips: Array, rounds: Array | int, then_rests: int = 0) -> Scene:
        size = scene.setup["size"]

        def one_round(number: Array, now: tuple) -> tuple:
            particles, pickers = now
            held = self._gripped(particles.places, pickers, grips)
            moves = self._without_tearing(particles.places, size, held, way / rounds * (number < rounds))
            places = jnp.clip(pickers.places + moves, *self.workspace)
            return self.sheet.one_round(particles, size, Pins(held, places - pickers.places)), Pickers(places, held)

        particles, pickers = jax.lax.fori_loop(0, rounds + then_rests, one_round, (scene.particles, scene.tool))
        return scene._replace(particles=particles, tool=pickers)

    def hoisted(self, scene: Scene, particle: Array, way: Array, seconds: float, hangs: float, settles: float) -> Scene:
        """Crumples a start: carries one particle away, drops it, and brings the sheet back to the middle."""
        rounds = self.rounds_in(seconds)
        lets_go = rounds + self.rounds_in(hangs)

        def one_round(number: Array, particles: Particles) -> Particles:
            pins = Pins(jnp.where(number < lets_go, particle, -1)[None], way[:, None] / rounds * (number < rounds))
            return self.sheet.one_round(particles, scene.setup["size"], pins)

        places = jax.lax.fori_loop(0, lets_go + self.rounds_in(settles), one_round, scene.particles).places
        places -= places.mean(1, keepdims=True) * floats([[1], [0], [1]])
        return scene._replace(particles=Particles.at_rest(places))

    def rounds_in(self, seconds: float) -> int:
        return math.ceil(seconds / self.sheet.round_seconds)

    def scripted(self, state: Scene) -> Array:
        route = self.route(state)
        low, high = self.workspace
        ends = np.cumsum([1 if self._pick_and_place else waypoint.steps for waypoint in route])
        leg = jnp.minimum((state.time >= ends).sum(), len(route) - 1)
        goal = jnp.stack([waypoint.places for waypoint in route])[leg]
        wanted = 2 * (goal - low) / (high - low) - 1
        if not self._pick_and_place:
            steps_left = jnp.maximum(jnp.asarray(ends)[leg] - state.time, 1)
            wanted = (goal - state.tool.places) / steps_left / (SPEED * self.ticks * TICK)
        grip = jnp.array([1.0 if waypoint.grip else -1.0 for waypoint in route])[leg]
        return jnp.clip(jnp.vstack([wanted, jnp.full(2, grip)]).T.ravel(), -1, 1)

    def marked_points(self, scene: Scene, marked: np.ndarray) -> list[Array]:
        """The key points: some particles and the pickers, as in SoftGym, and then the grips and speeds."""
        places, speeds = (values[:, marked].T for values in scene.particles)
        return [places, scene.tool.places.T, scene.tool.held >= 0, speeds]

    def picker_balls(self, scene: Scene, radius: float) -> list[Balls]:
        """The balls that show the pickers. One that grips is darker."""
        out_of_sight = 1e3 * (scene.tool.held >= 0)
        places = scene.tool.places + floats([[0], [radius], [0]])
        opened = Balls(places + out_of_sight, radius, radius, OPEN)
        return [opened, Balls(places + 1e3 - out_of_sight, radius, radius, CLOSED)]

    def _gripped(self, places: Array, pickers: Pickers, grips: Array) -> Array:
        held = jnp.where(grips, pickers.held, -1)
        for picker in range(2):
            distances = length(places - pickers.places[:, picker, None])
            distances = jnp.where(np.arange(places.shape[1]) == held[1 - picker], jnp.inf, distances)
            takes = grips[picker] & (held[picker] < 0) & (distances.min() < self.reach)
            held = held.at[picker].set(jnp.where(takes, distances.argmin(), held[picker]))
        return held

    def _without_tearing(self, places: Array, size: Array, held: Array, moves: Array) -> Array:
        """Shortens the pickers' moves so that they stop where the sheet between them is taut."""
        plan = self.sheet.plan(size)
        gap = places[:, held[1]] - places[:, held[0]]
        limit = jnp.maximum(MOST_STRETCH * jnp.linalg.norm(plan[:, held[1]] - plan[:, held[0]]), length(gap))
        wider = gap + moves[:, 1] - moves[:, 0]
        excess = wider * jnp.maximum(1 - limit / (length(wider) + 1e-9), 0) * (held >= 0).all()
        return moves + excess[:, None] * floats([0.5, -0.5])
