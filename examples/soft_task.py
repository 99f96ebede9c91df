"""Your own task with a soft material: tutelage train sac examples/soft_task.py:RopeCoil"""

import jax.numpy as jnp

from tutelage.worlds.soft.rope import Rope


class RopeCoil(Rope):
    """Gather the rope into a heap. The tangled starts and the pickers come from `Rope`."""

    max_steps = 50

    def reward(self, scene):
        places = scene.particles.places
        middle = places.mean(1, keepdims=True)
        return -jnp.linalg.norm(places - middle, axis=0).mean()

    def key_points(self, scene):
        middle = scene.particles.places.mean(1)
        return [*super().key_points(scene), middle]
