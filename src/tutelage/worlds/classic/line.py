"""Two worlds on a line whose best values are known, after Tallec, Blier and Ollivier (2019).

Their rewards are rates times the time step, so returns are in seconds of full reward.
"""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tutelage.worlds.drawing import BLUE, GREY, ORANGE, Canvas
from tutelage.worlds.world import Axis, Outcome, World

EPISODE_SECONDS = 10
TRAINING_SECONDS = 5000
EDGE = -0.25


class Line(World):
    """A point on a line. The state is its position, and the action a speed from -1 to 1: any, or one of `speeds`."""

    speeds: tuple[float, ...]

    def __init__(self, dt: float = 0.1, continuous: bool = False) -> None:
        self.keep_time(dt, EPISODE_SECONDS, TRAINING_SECONDS)
        self.continuous = continuous
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(len(self.speeds))

    def observe(self, state: Array) -> Array:
        return state

    def state_at(self, point: Array) -> Array:
        return point

    def speed_of(self, action: Array) -> Array:
        return jnp.clip(action[0], -1, 1) if self.continuous else jnp.array(self.speeds)[action]

    def action_for(self, speed: Array) -> Array:
        return jnp.clip(speed, -1, 1)[None] if self.continuous else abs(jnp.array(self.speeds) - speed).argmin()


class Pusher(Line):
    """A bump that pays exp(-x^2) a second. A positive speed moves left."""

    speeds = (-1.0, 0.0, 1.0)
    axes = (Axis("position", -3, 3),)

    def reset(self, key: Array) -> Array:
        return jax.random.normal(key, (1,))

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        state = state - self.speed_of(action) * self.dt
        return state, Outcome(jnp.exp(-(state[0] ** 2)) * self.dt, False)

    def scripted(self, state: Array) -> Array:
        return self.action_for(state[0] / self.dt)

    def draw(self, state: Array) -> Array:
        canvas = Canvas.blank(200, 600, span=6.6, centre=(0, 0.5))
        canvas = canvas.fill(jnp.maximum(canvas.y - jnp.exp(-(canvas.x**2)), -0.04 - canvas.y), GREY)
        return canvas.disc((state[0], 0), 0.13, ORANGE).picture()


class Hill(Line):
    """A hill that pays 1 a second left of 0. Past -0.25 the point slides to its end at -1; at 1 it sticks for good."""

    speeds = (-1.0, 1.0)
    axes = (Axis("position", -1, 1),)

    def reset(self, key: Array) -> Array:
        return jnp.clip(jax.random.normal(key, (1,)), 0, 1)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        speed = jnp.select([state[0] >= 1, state[0] < EDGE], [0.0, -1.0], self.speed_of(action))
        state = jnp.minimum(state + speed * self.dt, 1)
        return state, Outcome((state[0] < 0) * self.dt, state[0] <= -1)

    def scripted(self, state: Array) -> Array:
        return self.action_for((EDGE / 2 - state[0]) / self.dt)

    def draw(self, state: Array) -> Array:
        def ground(x: Array) -> Array:
            return 0.6 * jnp.minimum(x - EDGE, 0)

        canvas = Canvas.blank(240, 600, span=2.4, centre=(0, -0.15))
        land = jnp.maximum(canvas.y - ground(canvas.x), abs(canvas.x) - 1.05)
        canvas = canvas.fill(land, GREY).fill(jnp.maximum(land, canvas.x), BLUE)
        return canvas.disc((state[0], ground(state[0]) + 0.06), 0.055, ORANGE).picture()
