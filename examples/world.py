"""Your own compiled world: tutelage train ppo examples/world.py:Reach"""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import tutelage
from tutelage.worlds.drawing import BLUE, ORANGE, Canvas


class Reach(tutelage.World):
    """Steer a dot to a goal."""

    preset = {"steps": 60_000}

    def __init__(self, speed=0.1):
        self.speed = speed
        self.observation_space = spaces.Dict(dot=spaces.Box(-1, 1, (2,)), goal=spaces.Box(-1, 1, (2,)))
        self.action_space = spaces.Box(-1, 1, (2,))
        self.max_steps = 50

    def reset(self, key):
        dot, goal = jax.random.uniform(key, (2, 2), minval=-0.9, maxval=0.9)
        return {"dot": dot, "goal": goal}

    def step(self, state, action, key):
        dot = jnp.clip(state["dot"] + self.speed * action, -1, 1)
        distance = jnp.linalg.norm(dot - state["goal"])
        arrived = distance < 0.1
        return state | {"dot": dot}, tutelage.Outcome(-distance, arrived, {"is_success": arrived})

    def observe(self, state):
        return state

    def draw(self, state):
        canvas = Canvas.blank(320, 320, span=2.2)
        return canvas.disc(state["goal"], 0.1, ORANGE).disc(state["dot"], 0.05, BLUE).picture()
