"""The cart and pole of Barto, Sutton and Anderson (1983), with the constants of Gymnasium's CartPole-v1."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tutelage.core.rollout import Tree
from tutelage.core.settings import world_arguments
from tutelage.worlds.drawing import BLUE, GREY, INK, ORANGE, Canvas
from tutelage.worlds.observation_mode import ObservationMode
from tutelage.worlds.world import Outcome, World

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
USUAL_DT = 0.02
TRACK_END = 2.4
FALLEN = math.radians(12)


class CartPole(World):
    """A pole on a cart, which pays 1 every 0.02 s. The state is position, speed, and the pole's angle and spin."""

    def __init__(self, dt: float = USUAL_DT, **mode: Any) -> None:
        self._mode = world_arguments(ObservationMode, mode)
        self.preset = self._mode.preset
        self.keep_time(dt, episode_seconds=10, training_seconds=4000)
        high = np.array([2 * TRACK_END, np.inf, 2 * FALLEN, np.inf], np.float32)
        self.observation_space = self._mode.space(spaces.Box(-high, high))
        self.action_space = spaces.Discrete(2)

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (jnp.where(action == 1, FORCE, -FORCE) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / TOTAL_MASS
        spin_rate = (GRAVITY * sin - push * cos) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
        speed_rate = push - POLE_MASS * HALF_LENGTH * spin_rate * cos / TOTAL_MASS
        state = state + self.dt * jnp.stack([speed, speed_rate, spin, spin_rate])
        return state, Outcome(self.dt / USUAL_DT, (abs(state[0]) > TRACK_END) | (abs(state[2]) > FALLEN))

    def observe(self, state: Array) -> Tree:
        """The state or an image, in which the pole is three times as long so that its lean is more than a pixel."""
        position, _, angle, _ = state
        tip = (position + 6 * HALF_LENGTH * jnp.sin(angle), 6 * HALF_LENGTH * jnp.cos(angle))
        canvas = Canvas.blank(self._mode.size, self._mode.size, span=5.6, centre=(0, 1.4))
        canvas = canvas.box((position, 0), 0.9, 0.5, BLUE).capsule((position, 0), tip, 0.12, ORANGE)
        return self._mode.of(state, canvas.picture())

    def scripted(self, state: Array) -> Array:
        """Pushes towards the side that the pole is falling to, leaning a little towards the middle."""
        return (state @ jnp.array([0.1, 0.3, 3.0, 1.0]) > 0).astype(jnp.int32)

    def draw(self, state: Array) -> Array:
        position, _, angle, _ = state
        tip = (position + 2 * HALF_LENGTH * jnp.sin(angle), 0.1 + 2 * HALF_LENGTH * jnp.cos(angle))
        canvas = Canvas.blank(240, 600, span=5.6, centre=(0, 0.45))
        canvas = canvas.capsule((-TRACK_END, -0.24), (TRACK_END, -0.24), 0.015, GREY)
        canvas = canvas.box((position, 0), 0.5, 0.26, BLUE)
        canvas = canvas.disc((position - 0.15, -0.15), 0.075, INK).disc((position + 0.15, -0.15), 0.075, INK)
        canvas = canvas.capsule((position, 0.1), tip, 0.04, ORANGE)
        return canvas.disc((position, 0.1), 0.025, INK).picture()
