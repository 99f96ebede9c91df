"""Carrying a rigid ring on a pedestal: the counterpart of carrying water."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tutelage.worlds.soft import solver
from tutelage.worlds.soft.camera import Balls, Block, Things
from tutelage.worlds.soft.cups import Box, against_box
from tutelage.worlds.soft.solver import SUBSTEPS, Particles, floats
from tutelage.worlds.soft.water import (
    CARRYING_CAMERA,
    CARRYING_SPEED,
    GLASS,
    GOAL_X,
    SPILL_WEIGHT,
    TRACK,
    finishing_line,
    gentle_carry,
)
from tutelage.worlds.soft.world import Arguments, Scene, SoftWorld, uniform

ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
RING = floats([np.cos(ANGLES), np.sin(ANGLES)])
TUBE, FRICTION, ROUNDS = 0.02, 0.3, 4
COLOUR = (222, 130, 58)


class TransportTorus(SoftWorld):
    """The tool is the pedestal's pose, above its last move."""

    takes, camera, max_steps, material = Arguments, CARRYING_CAMERA, 75, "ring"

    def build(self) -> None:
        self.action_space = spaces.Box(-1, 1, (1,))

    def start(self, key: Array) -> Scene:
        drawn = uniform(key, radius=(0.05, 0.09), margin=(0.01, 0.04), height=(0.1, 0.2))
        (x, z), half = drawn["radius"] * RING, drawn["radius"] + drawn["margin"]
        places = jnp.stack([x, jnp.full_like(x, drawn["height"] + TUBE), z])
        setup = {"radius": drawn["radius"], "pedestal": jnp.stack([half, drawn["height"], half])}
        return Scene(Particles.at_rest(places), jnp.zeros((2, 3)), setup)

    def moved(self, scene: Scene, action: Array) -> Scene:
        pose = scene.tool[0].at[0].set(jnp.clip(scene.tool[0, 0] + action[0] * CARRYING_SPEED * self.dt, *TRACK))
        move = pose - scene.tool[0]

        def one_round(number: Array, particles: Particles) -> Particles:
            def project(places: Array, before: Array, substep: Array) -> Array:
                now, was = (
                    Box(scene.tool[0] + move * (number + done / SUBSTEPS) / ROUNDS, scene.setup["pedestal"])
                    for done in (substep + 1, substep)
                )
                places = solver.above_floor(
                    against_box(places, before, now, was, TUBE, FRICTION), before, TUBE, FRICTION
                )
                return solver.rigidly(places, scene.setup["radius"] * RING, jnp.ones(len(ANGLES)))

            return solver.one_round(particles, self.dt / ROUNDS, 0.0, project)

        particles = jax.lax.fori_loop(0, ROUNDS, one_round, scene.particles)
        return scene._replace(particles=particles, tool=jnp.stack([pose, move]))

    def reward(self, scene: Scene) -> Array:
        (x, y, z), size = scene.particles.places.mean(1), scene.setup["pedestal"]
        fallen = (y < size[1]) | (abs(x - scene.tool[0, 0]) > size[0]) | (abs(z) > size[2])
        return -abs(GOAL_X - scene.tool[0, 0]) - SPILL_WEIGHT * fallen

    def key_points(self, scene: Scene) -> list[Array]:
        centre, speed = (values.mean(1) for values in scene.particles)
        sizes = [scene.setup["pedestal"], scene.setup["radius"]]
        return [scene.tool[0, 0], *sizes, centre - scene.tool[0], scene.tool[1, 0], speed[0]]

    def things(self, scene: Scene) -> Things:
        pedestal = Block(Box(scene.tool[0], scene.setup["pedestal"]), GLASS)
        return Things([Balls(scene.particles.places, TUBE, TUBE, COLOUR)], blocks=[pedestal], marked=finishing_line)

    def scripted(self, state: Scene) -> Array:
        return gentle_carry(state, self.dt)
