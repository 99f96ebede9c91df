"""Swinging a pendulum up, with the constants of Gymnasium's Pendulum-v1 and any time step."""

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
from tutelage.worlds.world import Axis, Outcome, World

USUAL_DT = 0.05
EPISODE_SECONDS = 10
STRONGEST_TORQUE = 2.0
FASTEST_SPIN = 8.0


class Pendulum(World):
    """A pendulum whose state is its angle from upright, spin and last torque. A step of 0.05 s pays as Gymnasium's."""

    axes = (Axis("angle from upright", -math.pi, math.pi), Axis("spin", -FASTEST_SPIN, FASTEST_SPIN))

    def __init__(self, dt: float = USUAL_DT, g: float = 10.0, **mode: Any) -> None:
        self._mode = world_arguments(ObservationMode, mode)
        self.preset = self._mode.preset
        if self._mode.observation == "pixels":  # near the top, one step moves it by less than a pixel
            self.preset["sac"] = {"action_repeat": 2, "updates_per_step": 0.25}
        self.keep_time(dt, EPISODE_SECONDS, training_seconds=5000)
        self.gravity = float(g)
        high = np.array([1, 1, FASTEST_SPIN], np.float32)
        self.observation_space = self._mode.space(spaces.Box(-high, high))
        self.action_space = spaces.Box(-STRONGEST_TORQUE, STRONGEST_TORQUE, (1,))

    def reset(self, key: Array) -> Array:
        return self.state_at(jax.random.uniform(key, (2,), minval=-1.0) * jnp.array([math.pi, 1.0]))

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        angle, spin, _ = state
        torque = jnp.clip(action[0], -STRONGEST_TORQUE, STRONGEST_TORQUE)
        cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
        acceleration = 1.5 * self.gravity * jnp.sin(angle) + 3 * torque
        spin = jnp.clip(spin + acceleration * self.dt, -FASTEST_SPIN, FASTEST_SPIN)
        angle = angle + spin * self.dt
        angle -= 2 * math.pi * jnp.round(angle / (2 * math.pi))
        outcome = Outcome(-cost * self.dt / USUAL_DT, False, {"is_success": abs(angle) < 0.3})
        return jnp.stack([angle, spin, torque]), outcome

    def observe(self, state: Array) -> Tree:
        angle, spin, _ = state
        tip = (-jnp.sin(angle), jnp.cos(angle))
        canvas = Canvas.blank(self._mode.size, self._mode.size, span=2.9).capsule((0, 0), tip, 0.1, ORANGE)
        pixels = canvas.disc(tip, 0.18, ORANGE).disc((0, 0), 0.08, INK).picture()
        return self._mode.of(jnp.stack([jnp.cos(angle), jnp.sin(angle), spin]), pixels)

    def state_at(self, point: Array) -> Array:
        return jnp.append(point, 0.0)

    def scripted(self, state: Array) -> Array:
        """Pumps energy until the pendulum is near the top, then holds it there."""
        angle, spin, _ = state
        missing_energy = 1.5 * self.gravity * (1 - jnp.cos(angle)) - spin**2 / 2
        torque = jnp.where(abs(angle) < 0.5, -12 * angle - 2.5 * spin, missing_energy * jnp.where(spin < 0, -1, 1))
        return jnp.clip(torque, -STRONGEST_TORQUE, STRONGEST_TORQUE)[None]

    def draw(self, state: Array) -> Array:
        angle, _, torque = state
        tip = (-jnp.sin(angle), jnp.cos(angle))
        canvas = Canvas.blank(360, 360, span=2.9).capsule((0, 0), tip, 0.06, ORANGE).disc(tip, 0.12, ORANGE)
        canvas = canvas.capsule((-0.6, -1.32), (0.6, -1.32), 0.012, GREY)
        return canvas.capsule((0, -1.32), (-0.3 * torque, -1.32), 0.035, BLUE).disc((0, 0), 0.045, INK).picture()
