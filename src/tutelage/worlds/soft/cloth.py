"""Spreading, folding and laying down a cloth, or rigid plates."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from tutelage.core.settings import Count
from tutelage.worlds.soft.camera import Camera, Surface, Things
from tutelage.worlds.soft.pickers import Handling, PickerArguments, Pickers, Waypoint
from tutelage.worlds.soft.sheet import Sheet, rounds_for
from tutelage.worlds.soft.solver import TICK, UP, Particles, floats, length
from tutelage.worlds.soft.world import Scene, uniform

RESOLUTION = 16
SHORTEST, LONGEST = 0.375, 0.74
DRIFT_WEIGHT = 1.2
AREA_CELLS = 100
LOWEST_DROP = 0.55
FACES = ((222, 130, 58), (190, 70, 80))
RIPPLE = 0.002


class ClothArguments(PickerArguments):
    resolution: Annotated[Count, Field(ge=6, le=128, multiple_of=2)] = RESOLUTION


class Cloth(Handling):
    """A cloth. Laid flat, its first row is at -x. That edge hangs from the pickers, and that half folds over."""

    takes = ClothArguments
    camera = Camera((0, 0.12, 0), pitch_degrees=45, distance=2.0, span=1.3, yaw_degrees=-30)
    workspace = floats([[-0.7, 0, -0.7], [0.7, 0.5, 0.7]])[..., None]
    reach = 0.061
    plates: ClassVar[int] = 0

    def woven(self) -> Sheet:
        side = self.arguments.resolution
        seconds = self.ticks * TICK / rounds_for(self.ticks * TICK, side / RESOLUTION)
        return Sheet(side, side, round(seconds, 12), bending=250.0, floor_friction=0.75, plates=self.plates)

    @property
    def corners(self) -> np.ndarray:
        side = self.sheet.rows
        return np.array([0, side - 1, side * (side - 1), side * side - 1])

    def laid(self, key: Array, longest: float = LONGEST) -> Scene:
        drawn = uniform(key, length=(SHORTEST, longest), aspect=(0.8, 1.25))
        size = jnp.stack([drawn["length"], jnp.clip(drawn["length"] * drawn["aspect"], SHORTEST, longest)])
        particles = Particles.at_rest(self.sheet.flat(size))
        return Scene(particles, Pickers.open_at(0.1), {"size": size, "yaw": jnp.zeros(())})

    def pose(self, scene: Scene) -> Array:
        """Where its particles belong when it lies flat."""
        x, y, z = self.sheet.flat(scene.setup["size"])
        cos, sin = jnp.cos(scene.setup["yaw"]), jnp.sin(scene.setup["yaw"])
        return jnp.stack([cos * x + sin * z, y, cos * z - sin * x])

    def key_points(self, scene: Scene) -> list[Array]:
        return [*self.marked_points(scene, self.corners), scene.setup["size"], scene.setup["yaw"]]

    def things(self, scene: Scene) -> Things:
        grid = scene.particles.places.reshape(3, self.sheet.rows, -1)
        return Things(self.picker_balls(scene, 0.03), Surface(grid, 1.1 * LONGEST, FACES))

    def edge(self, scene: Scene, x: Array | float, y: Array | float) -> Array:
        """Where the pickers hold the first row stretched."""
        return jnp.array([[x, x], [y, y], list(scene.setup["size"][1] * floats([-0.5, 0.5]))])

    def taking(self, scene: Scene) -> Waypoint:
        return Waypoint(scene.particles.places[:, self.corners[:2]], False, 10)

    def spreading(self, scene: Scene) -> list[Waypoint]:
        """A route that hangs the cloth from two corners, shakes the twists out, and trails it across the floor."""
        stops = [(0.65, 0.5, 10), *[(0.65, 0.26, 3), (0.65, 0.5, 3)] * 2, (0.65, 0.5, 4), (0.2, 0.4, 8)]
        down = Waypoint(self.edge(scene, -scene.setup["size"][0] / 2, 0.02), True, 16)
        return [self.taking(scene), *(Waypoint(self.edge(scene, x, y), True, steps) for x, y, steps in stops), down]

    def swinging(self, scene: Scene) -> list[Waypoint]:
        """A route that swings the cloth, and lets go while the top runs ahead of the hem."""
        stops = [(0.45, 6), (0.45, 6), (0.17, 2)]
        route = [Waypoint(self.edge(scene, x, LOWEST_DROP), True, steps) for x, steps in stops]
        return [*route, Waypoint(scene.tool.places, False, 1)]


class Crumpled(Cloth):
    """A cloth that starts in a heap."""

    def start(self, key: Array) -> Scene:
        size_key, particle_key, way_key = jax.random.split(key, 3)
        particle = jax.random.randint(particle_key, (), 0, self.sheet.rows**2)
        way = jnp.stack(list(uniform(way_key, x=(-0.05, 0.05), y=(0.5, 1.0), z=(-0.05, 0.05)).values()))
        scene = self.hoisted(self.laid(size_key), particle, way, seconds=0.8, hangs=0.6, settles=1.2)
        return scene._replace(tool=Pickers.open_at(0.2))


class Hung(Cloth):
    """A cloth that starts hanging from the pickers."""

    camera = Camera((0, 0.3, 0), pitch_degrees=25, distance=2.2, span=1.4, yaw_degrees=40)
    workspace = floats([[-0.7, LOWEST_DROP, -0.7], [0.7, 1.05, 0.7]])[..., None]

    def start(self, key: Array) -> Scene:
        size_key, place_key = jax.random.split(key)
        scene = self.laid(size_key, longest=0.62)
        drawn = uniform(place_key, x=(-0.1, 0.1), hem=(0.1, 0.2))
        size = scene.setup["size"]
        down, across = self.sheet.plan(size)
        top = jnp.maximum(drawn["hem"] + size[0], LOWEST_DROP)
        # A cloth that was perfectly flat would land on its hem and stay standing.
        ripples = RIPPLE * (self.sheet.grid[0] > 0) * jax.random.normal(jax.random.fold_in(key, 2), down.shape)
        places = jnp.stack([drawn["x"] + ripples, top - size[0] / 2 - down, across])
        held = jnp.asarray(self.corners[:2])
        return scene._replace(particles=Particles.at_rest(places), tool=Pickers(places[:, held], held))

    def things(self, scene: Scene) -> Things:
        half = scene.setup["size"] / 2
        return super().things(scene)._replace(marked=lambda x, z: (abs(x) < half[0]) & (abs(z) < half[1]))


class Folding(Cloth):
    """A cloth to be folded: mirrored particles should touch, and the second half should lie where it belongs."""

    farthest = math.inf

    def reward(self, scene: Scene) -> Array:
        places, pose = (x.reshape(3, 2, self.sheet.rows // 2, -1) for x in (scene.particles.places, self.pose(scene)))
        gaps = length(places[:, 0] - places[:, 1, ::-1]) - self.sheet.contact_distance(scene.setup["size"])
        gap = jnp.minimum(jnp.maximum(gaps, 0).mean(), self.farthest)
        drift = jnp.minimum(length(places[:, 1] - pose[:, 1]).mean(), self.farthest)
        return -gap - DRIFT_WEIGHT * drift

    def turning(self, scene: Scene) -> list[Waypoint]:
        """A route that carries the first row over the fold, in an arc."""
        here, there = (self.pose(scene)[:, corners] for corners in np.split(self.corners, 2))
        size = scene.setup["size"]
        height = size[0] * (0.5 if self.plates else 0.35)
        layer = self.sheet.contact_distance(size)
        arc = []
        for angle in np.linspace(0, math.pi, 7)[1:]:
            lift = height * math.sin(angle) + layer * angle / math.pi
            arc.append(here + (there - here) * (1 - math.cos(angle)) / 2 + UP * lift)
        return [*(Waypoint(places, True, 5) for places in arc), Waypoint(arc[-1], False, 1)]


class ClothFlatten(Crumpled):
    def reward(self, scene: Scene) -> Array:
        return self._area(scene.particles.places, scene)

    def best_reward(self, scene: Scene) -> Array:
        return self._area(self.pose(scene), scene)

    def route(self, scene: Scene) -> Sequence[Waypoint]:
        return [*self.spreading(scene), Waypoint(scene.tool.places, False, 1)]

    def _area(self, places: Array, scene: Scene) -> Array:
        """The floor area under squares around the particles, just so large that no turn of the cloth opens gaps."""
        half = jnp.hypot(*self.sheet.spacing(scene.setup["size"])) / 2
        low, high = places[::2].min(1) - half, places[::2].max(1) + half
        cells = low[:, None] + (high - low)[:, None] * (np.arange(AREA_CELLS) + 0.5) / AREA_CELLS
        rows, columns = (abs(cells[:, :, None] - places[::2, None]) <= half).astype(jnp.float32)
        return (rows @ columns.T > 0).mean() * (high - low).prod()


class ClothFold(Folding):
    def start(self, key: Array) -> Scene:
        size_key, yaw_key = jax.random.split(key)
        scene = self.laid(size_key)
        scene = scene._replace(setup=scene.setup | uniform(yaw_key, yaw=(-math.pi / 4, math.pi / 4)))
        return scene._replace(particles=Particles.at_rest(self.pose(scene)))

    def route(self, scene: Scene) -> Sequence[Waypoint]:
        return [self.taking(scene), *self.turning(scene)]


class ClothFoldCrumpled(Crumpled, Folding):
    def route(self, scene: Scene) -> Sequence[Waypoint]:
        return [*self.spreading(scene), *self.turning(scene)]


class ClothFoldDrop(Hung, Folding):
    def route(self, scene: Scene) -> Sequence[Waypoint]:
        """A route that drops the cloth on the half that should stay."""
        over = self.edge(scene, scene.setup["size"][0] / 4, LOWEST_DROP)
        return [Waypoint(over, True, 10), Waypoint(over, True, 20), Waypoint(over, False, 1)]


class ClothDrop(Hung):
    ticks, max_steps = 16, 30

    def reward(self, scene: Scene) -> Array:
        return -length(scene.particles.places - self.pose(scene)).mean()

    def route(self, scene: Scene) -> Sequence[Waypoint]:
        return self.swinging(scene)


class RigidClothFold(ClothFold):
    plates = 2
    farthest = 0.5


class RigidClothDrop(ClothDrop):
    plates = 1
