"""Carrying water in a cup, and pouring it into another."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from pydantic import Field

from tutelage.core.settings import Count
from tutelage.worlds.soft.camera import Balls, Block, Camera, Things
from tutelage.worlds.soft.cups import WALL, Box
from tutelage.worlds.soft.fluid import Fluid
from tutelage.worlds.soft.solver import TICK, Particles, floats
from tutelage.worlds.soft.world import Arguments, Scene, SoftWorld, uniform

RESOLUTION = 256
LITRES = (3.5, 10.0)
SETTLING_SECONDS, SETTLING_DRAG = 0.4, 40.0
GOAL_X, TRACK = 1.2, (-0.25, 1.4)
CARRYING_SPEED = 1.1
SPILL_WEIGHT = 10.0
WATER, GLASS, GREEN = (70, 140, 230), (150, 165, 180), (60, 160, 80)
CARRYING_CAMERA = Camera((0.6, 0.15, 0), pitch_degrees=25, distance=3.0, span=1.9)


class WaterArguments(Arguments):
    resolution: Annotated[Count, Field(ge=64, le=10_240)] = RESOLUTION


class Water(SoftWorld):
    """Water in a cup, which by default slides along x. The tool is the cup's pose, stacked on its last move."""

    takes = WaterArguments
    camera = CARRYING_CAMERA
    speeds: ClassVar[np.ndarray] = floats([CARRYING_SPEED])
    """The most that the cup's x, y and tilt change in a second, as far as the agent moves them."""

    def build(self) -> None:
        self._rounds = math.ceil(self.ticks / 2 * max(self.arguments.resolution / RESOLUTION, 1) ** (1 / 6))
        self.fluid = Fluid.of(self.arguments.resolution, self.ticks * TICK / self._rounds)
        self.material = repr(self.fluid)
        self.action_space = spaces.Box(-1, 1, (len(self.speeds),))

    def allowed(self, scene: Scene, pose: Array) -> Array:
        """Where the cup goes when it is sent to a pose."""
        return pose.at[0].set(jnp.clip(pose[0], *TRACK))

    def cups(self, scene: Scene) -> list[Box]:
        return [Box(scene.tool[0], scene.setup["cup"])]

    def start(self, key: Array) -> Scene:
        setup_key, jitter_key = jax.random.split(key)
        ranges = {"litres": LITRES, "length": (0.9, 1.15), "width": (0.9, 1.15), "headroom": (1.3, 1.7)}
        drawn = uniform(setup_key, **ranges, distance=(0.35, 0.6), taller=(0, 0.1))
        volume = drawn["litres"] / 1000
        spacing = (volume / self.fluid.count) ** (1 / 3)
        along, across = (jnp.round(drawn[side] * self.fluid.count ** (1 / 3)) for side in ("length", "width"))
        depth = volume / (along * across * spacing**2)
        cup = jnp.stack([along * spacing / 2, drawn["headroom"] * depth, across * spacing / 2])

        number = np.arange(self.fluid.count, dtype=np.int32)
        along, across = along.astype(int), across.astype(int)
        cells = jnp.stack([number % along, number // (along * across), number // along % across])
        cells += 0.5 + 0.02 * jax.random.normal(jitter_key, cells.shape)
        places = cells * spacing + jnp.stack([-cup[0], WALL, -cup[2]])[:, None]
        other = cup + jnp.stack([WALL, drawn["taller"], WALL])
        setup = {"spacing": spacing, "depth": depth, "cup": cup, "other": other, "other_x": drawn["distance"]}
        scene = Scene(Particles.at_rest(places), jnp.array([[0, WALL, 0], [0, 0, 0]]), setup)

        def settle(number: Array, particles: Particles) -> Particles:
            return self.fluid.one_round(particles, spacing, lambda _: self.cups(scene)[:1], drag=SETTLING_DRAG)

        rounds = round(SETTLING_SECONDS / self.fluid.round_seconds)
        return scene._replace(particles=Particles.at_rest(jax.lax.fori_loop(0, rounds, settle, scene.particles).places))

    def moved(self, scene: Scene, action: Array) -> Scene:
        pose = self.allowed(scene, scene.tool[0].at[: len(action)].add(action * self.speeds * self.dt))
        move = pose - scene.tool[0]

        def one_round(number: Array, particles: Particles) -> Particles:
            def cups_at(share: Array) -> Sequence[Box]:
                return self.cups(scene._replace(tool=scene.tool + move * (number + share) / self._rounds))

            return self.fluid.one_round(particles, scene.setup["spacing"], cups_at)

        particles = jax.lax.fori_loop(0, self._rounds, one_round, scene.particles)
        return scene._replace(particles=particles, tool=jnp.stack([pose, move]))

    def things(self, scene: Scene) -> Things:
        largest = 0.62 * (LITRES[1] / 1000 / self.fluid.count) ** (1 / 3)
        water = Balls(scene.particles.places, 0.62 * scene.setup["spacing"], largest, WATER)
        # Glass is drawn as its outside and its hollow, each of which tints what lies behind it.
        boxes = [box for cup in self.cups(scene) for box in (cup, cup.with_walls)]
        return Things([water], blocks=[Block(box, GLASS, opacity=0.25) for box in boxes])

    def slosh(self, scene: Scene) -> list[Array]:
        """What SoftGym's key points hide: the cup's last move, and where the water is and goes within it."""
        places, speeds = scene.particles
        return [scene.tool[1, : len(self.speeds)], self.cups(scene)[0].local(places)[:2].mean(1), speeds[:2].mean(1)]


class PassWater(Water):
    max_steps = 75

    def reward(self, scene: Scene) -> Array:
        return -abs(GOAL_X - scene.tool[0, 0]) - SPILL_WEIGHT * (1 - self._kept(scene))

    def key_points(self, scene: Scene) -> list[Array]:
        kept, top = self._kept(scene), scene.particles.places[1].max()
        return [scene.tool[0, 0], scene.setup["cup"], top, kept, 1 - kept, *self.slosh(scene)]

    def things(self, scene: Scene) -> Things:
        return super().things(scene)._replace(marked=finishing_line)

    def scripted(self, state: Scene) -> Array:
        return gentle_carry(state, self.dt)

    def _kept(self, scene: Scene) -> Array:
        return self.cups(scene)[0].holds(scene.particles.places).mean()


class PourWater(Water):
    """Water to be poured into a second cup. The held one also rises and tilts."""

    camera = Camera((0.25, 0.42, 0), pitch_degrees=20, distance=2.4, span=1.15)
    speeds = floats([1.0, 1.0, 1.5])
    poses = floats([[-0.3, 0, -math.pi], [1.0, 1.2, math.pi]])

    def cups(self, scene: Scene) -> list[Box]:
        return [*super().cups(scene), Box(jnp.array([scene.setup["other_x"], WALL, 0]), scene.setup["other"])]

    def allowed(self, scene: Scene, pose: Array) -> Array:
        """Where the cup goes. A move that would hit the floor or the other cup is not made."""
        held, other = self.cups(scene)
        pose = jnp.clip(pose, *self.poses)
        sent = held._replace(pose=pose).with_walls
        return jnp.where(sent.overlaps(other.with_walls) | (sent.corners[1].min() < -1e-6), held.pose, pose)

    def reward(self, scene: Scene) -> Array:
        return self.shares(scene)[1]

    def best_reward(self, scene: Scene) -> float:
        return 1.0

    def key_points(self, scene: Scene) -> list[Array]:
        setup = scene.setup
        cups = [scene.tool[0], setup["cup"], setup["other_x"], setup["other"], scene.particles.places[1].max()]
        return [*cups, *self.shares(scene), *self.slosh(scene)]

    def scripted(self, state: Scene) -> Array:
        return self.tipping(state, 0.03)

    def shares(self, scene: Scene) -> tuple[Array, Array]:
        """The shares of the water in the held cup, and in the other but not the held one."""
        held, other = (cup.holds(scene.particles.places) for cup in self.cups(scene))
        return held.mean(), (other & ~held).mean()

    def tipping(self, scene: Scene, radians: Array | float) -> Array:
        """Lifts the cup, brings its lip over the other, and then tilts it about the lip by so much a step."""
        held, other = self.cups(scene)
        lifted, arrived = 10, 22  # in steps
        tilt = jnp.clip(held.pose[2] + radians * (scene.time >= arrived), 0, 2.2)
        lip = Box(jnp.array([0, 0, tilt]), held.size).corners[:, 2]
        clearance = 2.5 * WALL + jnp.maximum((held.size[1] + WALL) * jnp.cos(tilt), 0)
        x, y = other.pose[0] - 0.4 * other.size[0] - lip[0], WALL + other.size[1] + clearance - lip[1]
        goal = jnp.stack([x, y, tilt]).at[0].multiply(scene.time >= lifted)
        steps_left = jnp.maximum(jnp.where(scene.time < lifted, lifted, arrived) - scene.time, 1)
        return jnp.clip((goal - held.pose) / steps_left / (self.speeds * self.dt), -1, 1)


class PourWaterAmount(PourWater):
    def with_goal(self, scene: Scene, key: Array) -> Scene:
        return scene._replace(setup=scene.setup | uniform(key, goal=(0.2, 1.0)))

    def reward(self, scene: Scene) -> Array:
        return -abs(self.shares(scene)[1] - scene.setup["goal"])

    def best_reward(self, scene: Scene) -> float:
        return 0.0

    def key_points(self, scene: Scene) -> list[Array]:
        return [*super().key_points(scene), self._line(scene), scene.setup["goal"]]

    def things(self, scene: Scene) -> Things:
        things = super().things(scene)
        other = self.cups(scene)[1]
        line = other.part(0, self._line(scene) - 0.006, [other.size[0] + WALL, 0.012, 0.002])
        return things._replace(blocks=[*things.blocks, Block(line, GREEN, z=other.size[2] + WALL)])

    def scripted(self, state: Scene) -> Array:
        return self.tipping(state, jnp.where(1 - self.shares(state)[0] < state.setup["goal"] - 0.02, 0.025, -0.1))

    def _line(self, scene: Scene) -> Array:
        """The depth of the goal's share in the other cup."""
        setup = scene.setup
        return setup["goal"] * setup["depth"] * setup["cup"][::2].prod() / setup["other"][::2].prod()


def finishing_line(x: Array, z: Array) -> Array:
    return (abs(x - GOAL_X) < 0.03) & (abs(z) < 0.5)


def gentle_carry(scene: Scene, dt: float) -> Array:
    """Gets to the goal in 45 steps, along half a cosine."""
    wanted = GOAL_X * (1 - jnp.cos(math.pi * jnp.minimum((scene.time + 1) / 45, 1))) / 2
    return jnp.clip((wanted - scene.tool[0, 0]) / (CARRYING_SPEED * dt), -1, 1)[None]
