"""The arena as a world: its arguments, spaces and reward."""

from types import MappingProxyType
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from pydantic import BeforeValidator, Field

from tutelage.core.settings import AnyCase, Count, NonNegative, Number, Settings, Whole, listed, world_arguments
from tutelage.worlds.observation_mode import Side
from tutelage.worlds.snake import pilots, senses
from tutelage.worlds.snake.arena import START_LENGTH, STEP_SECONDS, Arena, ArenaRules, started, stepped
from tutelage.worlds.snake.picture import picture
from tutelage.worlds.world import Outcome, World

HEADINGS = 12

COMMON = {"gamma": 0.95, "best_by": "score"}
WHOLE_EPISODES = {"envs": 16, "batch_size": 500, "learning_rate": 1e-3, "gamma": 0.9}
PRESETS: dict[str, dict[str, Any]] = {
    "pixels": {
        "steps": 200_000,
        "ppo": {"envs": 32, "rollout_steps": 32, "epochs": 2, "gae_lambda": 0.8, "learning_rate": 1e-3},
        "a2c": {"steps": 350_000, "envs": 16, "rollout_steps": 8, "learning_rate": 1e-3},
        "dqn": {"envs": 16, "batch_size": 64, "updates_per_step": 1 / 32, "learning_rate": 5e-4, "target_rate": 0.03},
        "ac": WHOLE_EPISODES,
        "reinforce": WHOLE_EPISODES,
    },
    "sensors": {
        "steps": 1_500_000,
        "hidden": (128, 64),
        "ppo": {"envs": 64, "rollout_steps": 32, "epochs": 3, "gamma": 0.97, "gae_lambda": 0.85},
    },
}


class SnakeArguments(Settings):
    observation: Annotated[Literal["pixels", "sensors"], AnyCase] = "pixels"
    size: Annotated[tuple[Side, ...], BeforeValidator(listed), Field(min_length=1, max_length=2)] = (48,)
    boost: bool = False
    bots: Annotated[Whole, Field(le=500)] = 8
    food: Annotated[Count, Field(le=20_000)] = 160
    radius: Annotated[Number, Field(ge=300, le=30_000)] = 900.0
    death_penalty: NonNegative = 10.0
    episode_length: Annotated[Count, Field(le=10**6)] = 500


class Snake(World):
    """A snake among bots. Action a steers for 30a degrees clockwise from the right, and boosts if it is 12 or more."""

    dt, fps = STEP_SECONDS, 1.5 / STEP_SECONDS

    def __init__(self, **given: Any) -> None:
        arguments = self.arguments = world_arguments(SnakeArguments, given)
        self.rules = ArenaRules(arguments.radius, 1 + arguments.bots, arguments.food)
        if self.rules.snakes > (arguments.radius / 75) ** 2:
            raise ValueError(f"{arguments.bots} bots need a radius of {np.ceil(75 * self.rules.snakes**0.5):g} or more")
        self.max_steps = arguments.episode_length
        self.preset = MappingProxyType(COMMON | PRESETS[arguments.observation])
        self.action_space = spaces.Discrete(2 * HEADINGS if arguments.boost else HEADINGS)
        self._size = (arguments.size[0], arguments.size[-1])
        self.observation_space = spaces.Box(-np.inf, np.inf, (senses.SENSORS,))
        if arguments.observation == "pixels":
            self.observation_space = spaces.Box(0, 255, (*self._size, 3), np.uint8)

    def reset(self, key: Array) -> Arena:
        return started(self.rules, key)

    def step(self, state: Arena, action: Array, key: Array) -> tuple[Arena, Outcome]:
        is_player = np.arange(self.rules.snakes) == 0
        wanted = jnp.where(is_player, action % HEADINGS * 2 * np.pi / HEADINGS, pilots.bot_headings(self.rules, state))
        next_state, dead = stepped(self.rules, state, wanted, is_player & (action >= HEADINGS), key)
        length, died = next_state.lengths[0], dead[0]
        reward = length - state.lengths[0] - self.arguments.death_penalty * died
        return next_state, Outcome(reward, died, {"score": length - START_LENGTH, "died": died})

    def observe(self, state: Arena) -> Array:
        if self.arguments.observation == "pixels":
            return senses.pixels(self.rules, state, *self._size)
        return senses.sensors(self.rules, state)

    def draw(self, state: Arena) -> Array:
        return picture(self.rules, state)

    def scripted(self, state: Arena) -> Array:
        heading, boost = pilots.careful(self.rules, state)
        steering = jnp.round(heading / (2 * np.pi) * HEADINGS).astype(int) % HEADINGS
        return steering + HEADINGS * (boost & self.arguments.boost)
