"""Straightening a rope, and shaping it into a letter."""

from collections.abc import Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from pydantic import Field

from tutelage.core.settings import Count
from tutelage.worlds.drawing import ORANGE
from tutelage.worlds.soft.camera import Balls, Camera, Things
from tutelage.worlds.soft.pickers import Handling, PickerArguments, Pickers, Waypoint
from tutelage.worlds.soft.sheet import FLOOR_HEIGHT, Sheet, rounds_for
from tutelage.worlds.soft.solver import TICK, UP, Particles, floats, length
from tutelage.worlds.soft.world import Scene, Variations, uniform

RESOLUTION, LENGTH, THICKNESS = 41, 0.5, 0.025
KEY_POINTS = 10
TANGLES = 4


class RopeArguments(PickerArguments):
    resolution: Annotated[Count, Field(ge=21, le=1000)] = RESOLUTION
    variations: Variations = 10_000
    """The number of starts. They are cheap, and an agent learns a few hundred by heart."""


class Rope(Handling):
    """A rope that starts tangled."""

    takes = RopeArguments
    camera = Camera((0, 0, 0), pitch_degrees=70, distance=1.4, span=0.8)
    workspace = floats([[-0.35, 0, -0.35], [0.35, 0.3, 0.35]])[..., None]
    reach = 0.05

    def woven(self) -> Sheet:
        count = self.arguments.resolution
        seconds = self.ticks * TICK / rounds_for(self.ticks * TICK, count / RESOLUTION / 2.5)
        return Sheet(count, 1, round(seconds, 12), bending=3000.0, floor_friction=1.0, thickness=THICKNESS)

    @property
    def marked(self) -> np.ndarray:
        return np.linspace(0, self.sheet.rows - 1, KEY_POINTS).round().astype(int)

    def start(self, key: Array) -> Scene:
        def tangle(scene: Scene, key: Array) -> tuple[Scene, None]:
            particle_key, way_key = jax.random.split(key)
            way = jnp.stack(list(uniform(way_key, x=(-0.3, 0.3), y=(0.1, 0.6), z=(-0.3, 0.3)).values()))
            particle = jax.random.randint(particle_key, (), 0, self.sheet.rows)
            return self.hoisted(scene, particle, way, seconds=0.6, hangs=0.0, settles=0.8), None

        size = jnp.array([LENGTH, 0.0])
        straight = Scene(Particles.at_rest(self.sheet.flat(size)), Pickers.open_at(0.1), {"size": size})
        return jax.lax.scan(tangle, straight, jax.random.split(key, TANGLES))[0]

    def key_points(self, scene: Scene) -> list[Array]:
        return self.marked_points(scene, self.marked)

    def things(self, scene: Scene) -> Things:
        along = np.linspace(0, self.sheet.rows - 1, 121)
        beads = jnp.stack([jnp.interp(along, np.arange(self.sheet.rows), values) for values in scene.particles.places])
        return Things([Balls(beads, THICKNESS / 2, THICKNESS / 2, ORANGE), *self.picker_balls(scene, 0.02)])


class RopeFlatten(Rope):
    max_steps = 75

    def reward(self, scene: Scene) -> Array:
        return -abs(length(scene.particles.places[:, -1] - scene.particles.places[:, 0]) - LENGTH)

    def route(self, scene: Scene) -> Sequence[Waypoint]:
        ends = scene.particles.places[:, np.array([0, -1])]
        gap = (ends[:, 1] - ends[:, 0]) * (1 - UP[:, 0])
        apart = (gap / (length(gap) + 1e-9))[:, None] * floats([-LENGTH, LENGTH]) / 2
        return [Waypoint(ends, False, 5), Waypoint(apart + 0.1 * UP, True, 10), Waypoint(apart, True, 5)]


def _arc(x: float, y: float, start: float, end: float, height: float = 1) -> np.ndarray:
    angles = np.radians(np.linspace(start, end, 40))
    return np.stack([x + np.cos(angles), y + height * np.sin(angles)], 1)


def _letter(*strokes: np.ndarray) -> np.ndarray:
    """Key points spaced evenly along a line of the rope's length, shaped (3, point)."""
    line = np.concatenate(strokes)
    run = np.append(0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum())
    x, y = (np.interp(np.linspace(0, run[-1], KEY_POINTS), run, values) * LENGTH / run[-1] for values in line.T)
    return floats([x - x.mean(), np.full(KEY_POINTS, FLOOR_HEIGHT), y.mean() - y])


LETTERS = {
    "S": _letter(_arc(0, 1, 30, 270), _arc(0, -1, 90, -150)),
    "O": _letter(_arc(0, 0, 105, 435, height=1.25)),
    "M": _letter(np.array([[-1, -1], [-0.8, 1], [0, -1 / 3], [0.8, 1], [1, -1]])),
    "C": _letter(_arc(0, 0, 50, 310, height=1.15)),
    "U": _letter(np.array([[-1, 1.8]]), _arc(0, 0, 180, 360), np.array([[1, 1.8]])),
}


class RopeConfiguration(Rope):
    def with_goal(self, scene: Scene, key: Array) -> Scene:
        letter = jax.random.choice(key, np.stack(list(LETTERS.values())))
        return scene._replace(setup=scene.setup | {"letter": letter})

    def reward(self, scene: Scene) -> Array:
        distances = length(scene.particles.places[:, self.marked, None] - scene.setup["letter"][:, None])
        return -distances[optax.assignment.hungarian_algorithm(jnp.nan_to_num(distances))].mean()

    def key_points(self, scene: Scene) -> list[Array]:
        return [*super().key_points(scene), scene.setup["letter"].T]

    def things(self, scene: Scene) -> Things:
        def marked(x: Array, z: Array) -> Array:
            near = jnp.zeros(x.shape, bool)
            for point in scene.setup["letter"].T:
                near |= jnp.hypot(x - point[0], z - point[2]) < THICKNESS
            return near

        return super().things(scene)._replace(marked=marked)

    def route(self, scene: Scene) -> Sequence[Waypoint]:
        """A route that places the key points in pairs, from the middle outwards, and goes over them again."""
        route = []
        for first in (0, 4, 3, 2, 1, 0, 4, 3, 2, 1, 0):
            pair = np.array([first, KEY_POINTS - 1 - first])
            taken, goal = scene.particles.places[:, self.marked[pair]], scene.setup["letter"][:, pair]
            route += [Waypoint(taken, False, 3), Waypoint(goal, True, 5)]
        return route
