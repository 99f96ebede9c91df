"""Carrying a rigid ring on a pedestal: the counterpart of carrying water."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tutelage.worlds.drawing import ORANGE
from tutelage.worlds.soft import solver, water
from tutelage.worlds.soft.camera import Balls, Block, Things
from tutelage.worlds.soft.cups import Box, against_box
from tutelage.worlds.soft.solver import SUBSTEPS, Particles, floats
from tutelage.worlds.soft.world import Arguments, Scene, SoftWorld, uniform

ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
RING = floats([np.cos(ANGLES), np.sin(ANGLES)])
TUBE, FRICTION, ROUNDS = 0.02, 0.3, 4


class TransportTorus(SoftWorld):
    """A ring on a pedestal that slides along x. The tool is the pedestal's pose, stacked on its last move."""

    takes = Arguments
    camera = water.CARRYING_CAMERA
    max_steps = 75
    material = "ring"

    def build(self) -> None:
        self.action_space = spaces.Box(-1, 1, (1,))

    def start(self, key: Array) -> Scene:
        drawn = uniform(key, radius=(0.05, 0.09), margin=(0.01, 0.04), height=(0.1, 0.2))
        x, z = drawn["radius"] * RING
        half = drawn["radius"] + drawn["margin"]
        places = jnp.stack([x, jnp.full_like(x, drawn["height"] + TUBE), z])
        setup = {"radius": drawn["radius"], "pedestal": jnp.stack([half, drawn["height"], half])}
        return Scene(Particles.at_rest(places), jnp.zeros((2, 3)), setup)

    def moved(self, scene: Scene, action: Array) -> Scene:
        x = scene.tool[0, 0] + action[0] * water.CARRYING_SPEED * self.dt
        pose = scene.tool[0].at[0].set(jnp.clip(x, *water.TRACK))
        move = pose - scene.tool[0]

        def one_round(number: Array, particles: Particles) -> Particles:
            def pedestal_after(substeps: Array) -> Box:
                return Box(scene.tool[0] + move * (number + substeps / SUBSTEPS) / ROUNDS, scene.setup["pedestal"])

            def project(places: Array, before: Array, substep: Array) -> Array:
                now, was = pedestal_after(substep + 1), pedestal_after(substep)
                places = against_box(places, before, now, was, TUBE, FRICTION)
                places = solver.above_floor(places, before, TUBE, FRICTION)
                return solver.rigidly(places, scene.setup["radius"] * RING, jnp.ones(len(ANGLES)))

            return solver.one_round(particles, self.dt / ROUNDS, 0.0, project)

        particles = jax.lax.fori_loop(0, ROUNDS, one_round, scene.particles)
        return scene._replace(particles=particles, tool=jnp.stack([pose, move]))

    def reward(self, scene: Scene) -> Array:
        x, y, z = scene.particles.places.mean(1)
        size = scene.setup["pedestal"]
        fallen = (y < size[1]) | (abs(x - scene.tool[0, 0]) > size[0]) | (abs(z) > size[2])
        return -abs(water.GOAL_X - scene.tool[0, 0]) - water.SPILL_WEIGHT * fallen

    def key_points(self, scene: Scene) -> list[Array]:
        centre, speed = (values.mean(1) for values in scene.particles)
        sizes = [scene.setup["pedestal"], scene.setup["radius"]]
        return [scene.tool[0, 0], *sizes, centre - scene.tool[0], scene.tool[1, 0], speed[0]]

    def things(self, scene: Scene) -> Things:
        pedestal = Block(Box(scene.tool[0], scene.setup["pedestal"]), water.GLASS)
        ring = Balls(scene.particles.places, TUBE, TUBE, ORANGE)
        return Things([ring], blocks=[pedestal], marked=water.finishing_line)

    def scripted(self, state: Scene) -> Array:
        return water.gentle_carry(state, self.dt)
