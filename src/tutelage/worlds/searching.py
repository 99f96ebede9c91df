"""The policy `cem`: PlaNet's planner on a compiled world's true dynamics."""

from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.planning import improved, moved_on, nearest_allowed, no_plan
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Tree
from tutelage.core.settings import PlanningSettings
from tutelage.worlds.gym_env import WorldEnv, as_sample, compiled


class CEMPlanner(gymnasium.Wrapper):
    """Replaces a world's scripted policy with CEM, which knows the state and the rules but not the randomness ahead."""

    env: WorldEnv

    def __init__(self, env: WorldEnv, spaces: Spaces, settings: PlanningSettings, action_repeat: int) -> None:
        super().__init__(env)
        self._space, self._mask_parts = spaces.action, spaces.mask_parts
        self._settings = settings
        self._repeat = action_repeat
        self._search = compiled(self._planned)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self._plan = no_plan(self._space, self._settings.horizon)
        self._generator = np.random.default_rng(seed)
        return self.env.reset(seed=seed, options=options)

    def scripted_action(self) -> Any:
        steps_left = self.env.world.step_limit - self.env.steps
        self._plan, action = self._search(self._plan, self.env.state, steps_left, self._generator.integers(2**31))
        return as_sample(self._space, action)

    def _planned(self, plan: Array, state: Tree, steps_left: Array, seed: Array) -> tuple[Array, Tree]:
        search_key, world_key = jax.random.split(jax.random.key(seed))
        keys = jax.random.split(world_key, len(plan) * self._repeat)

        def advance(carry: tuple[Tree, Array], inputs: tuple[Array, Array, Array]) -> tuple[Any, Array]:
            state, running = carry
            action, key, step = inputs
            next_state, outcome = self.env.world.step(state, self._decoded(state, action), key)
            reward = jnp.where(running & (step < steps_left), outcome.reward, 0.0)
            return (next_state, running & ~jnp.asarray(outcome.terminated, bool)), reward

        def total_reward(candidate: Array) -> Array:
            inputs = (jnp.repeat(candidate, self._repeat, 0), keys, jnp.arange(len(keys)))
            return jax.lax.scan(advance, (state, jnp.bool(True)), inputs)[1].sum()

        plan = improved(plan, jax.vmap(total_reward, 1), self._space, self._settings, search_key)
        return moved_on(plan), self._decoded(state, plan[0])

    def _decoded(self, state: Tree, action: Array) -> Tree:
        space = self._space
        if self._mask_parts:
            flags = [part.select(self.env.world.observe(state)) for part in self._mask_parts]
            action = nearest_allowed(action, space, jnp.concatenate([flag.ravel() != 0 for flag in flags]))
        return space.assemble({name: values[0] for name, values in space.decode_parts(action[None], jnp).items()})
