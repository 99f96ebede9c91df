"""A compiled world's functions, turned into rows of steps for many copies at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.actions import ActionSpace
from tutelage.core.distributions import FORBIDDEN, choice_table
from tutelage.core.errors import ContractError
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Step, Tree
from tutelage.core.spaces import Space, describe
from tutelage.worlds.gym_env import step_key
from tutelage.worlds.world import World


class Copy(NamedTuple):
    state: Tree
    seed: Array
    tally: Array
    """The episode so far, in the order of `tally_names`."""


def world_spaces(world: World) -> Spaces:
    observation = Space(describe(world.observation_space), "observation")
    masked = any(part.path[:1] == ("action_mask",) for part in observation.parts)
    return Spaces(observation, ActionSpace(describe(world.action_space)), "observation" if masked else None)


class WorldSteps:
    def __init__(self, world: World, spaces: Spaces, action_repeat: int = 1, cap: float = np.inf) -> None:
        self.world = world
        self.spaces = spaces
        self.action_repeat = action_repeat
        self.cap = cap

        def one_step(action: Array) -> tuple[Tree, Tree, dict]:
            start = world.reset(jax.random.key(0))
            state, outcome = world.step(start, self._decoded(action), jax.random.key(0))
            self._observed(state)
            return start, state, dict(outcome.info)

        self._state, stepped, info = jax.eval_shape(one_step, np.zeros(spaces.action.size, np.float32))
        outlines = [jax.tree.map(lambda x: (x.shape, x.dtype.name), state) for state in (self._state, stepped)]
        if outlines[0] != outlines[1]:
            raise ContractError(f"The world's reset gives the state {outlines[0]}, but its step gives {outlines[1]}.")
        self._info = sorted(info)
        kinds = ("info", "info_sum")
        self.tally_names = [
            "return",
            "length",
            "capped",
            *(f"{kind}/{key}" for kind in kinds for key in self._info),
        ]
        fields = ["reward", *(part.name for part in spaces.observation.parts)]
        self.fault_causes = [f"{field} is not a finite number" for field in fields] + [
            "the action mask allows no action"
        ]

    def blank(self, count: int) -> tuple[Copy, Step]:
        """Copies in no episode, and their row of padding."""

        def one() -> tuple[Copy, Step]:
            copy = self._reset(jnp.uint32(0))
            return copy, self._row(copy, jnp.float32(0), *[jnp.bool(False)] * 4)[0]

        return jax.tree.map(lambda x: np.zeros((count, *x.shape), x.dtype), jax.eval_shape(one))

    def advance(
        self, copies: Copy, actions: Array, seeds: Array, running: Array, starting: Array
    ) -> tuple[Copy, Step, Array, Array]:
        """The copies' next row, its count of `step` calls, and each copy's fault: 0 or 1 + its cause's index."""
        stepped, reward, terminal, last = jax.vmap(self._repeat)(copies, actions)
        calls = jnp.where(running, stepped.tally[:, 1] - copies.tally[:, 1], 0).astype(jnp.int32).sum()
        # The test is outside vmap, so that resets cost nothing at the many steps when no copy needs one.
        copies = jax.lax.cond(
            starting.any(), lambda: _select(starting, jax.vmap(self._reset)(seeds), stepped), lambda: stepped
        )
        reward = jnp.where(running, reward, 0.0)
        step, fault = jax.vmap(self._row)(
            copies, reward, starting, last & running, terminal & running, running | starting
        )
        return copies, step, calls, fault

    def _reset(self, seed: Array) -> Copy:
        return Copy(self.world.reset(step_key(seed, 0)), seed, jnp.zeros(len(self.tally_names)))

    def _step(self, copy: Copy, action: Array) -> tuple[Copy, Array, Array, Array]:
        length = copy.tally[1] + 1
        state, outcome = self.world.step(copy.state, self._decoded(action), step_key(copy.seed, length.astype(int)))
        reward, terminal = jnp.asarray(outcome.reward, jnp.float32), jnp.asarray(outcome.terminated, bool)
        over = terminal | (length >= self.world.max_steps)
        capped = ~over & (length >= self.cap)
        info = jnp.array([outcome.info[key] for key in self._info], jnp.float32)
        sums = copy.tally[3 + len(info) :] + info
        tally = jnp.concatenate([jnp.stack([copy.tally[0] + reward, length, capped]), info, sums])
        return Copy(state, copy.seed, tally), reward, terminal, over | capped

    def _repeat(self, copy: Copy, action: Array) -> tuple[Copy, Array, Array, Array]:
        def again(_index: int, so_far: tuple[Copy, Array, Array, Array]) -> tuple[Copy, Array, Array, Array]:
            copy, rewards, _, last = so_far
            later, reward, terminal, over = self._step(copy, action)
            options = self._options(self._observed(copy.state)[1])
            chosen = action[: len(options), None] == jnp.arange(options.shape[1])
            stop = last | (chosen & ~options).any()
            return _select(stop, so_far, (later, rewards + reward, terminal, over))

        once = self._step(copy, action)
        return jax.lax.fori_loop(1, self.action_repeat, again, once) if self.action_repeat > 1 else once

    def _row(
        self, copy: Copy, reward: Array, first: Array, last: Array, terminal: Array, valid: Array
    ) -> tuple[Step, Array]:
        observation, mask = self._observed(copy.state)
        sound = [jnp.isfinite(values).all() for values in (reward, *observation.values())]
        allows_some = self._options(mask).any(-1).all()
        sound.append(last | allows_some)
        fault = jnp.zeros((), jnp.int8)
        for index, holds in reversed(list(enumerate(sound))):
            fault = jnp.where(valid & ~holds, jnp.int8(index + 1), fault)
        valid &= fault == 0
        step = Step(observation, reward, first, last, terminal, valid, None)
        step = _select(valid, step, jax.tree.map(jnp.zeros_like, step))
        return step._replace(mask=None if mask is None else mask | ~allows_some | ~valid), fault

    def _observed(self, state: Tree) -> tuple[dict[str, Array], Array | None]:
        whole = self.world.observe(state)
        parts = self.spaces.observation.parts
        observation = {part.name: jnp.asarray(part.select(whole)).astype(part.stored_dtype) for part in parts}
        for part in parts:
            if (shape := observation[part.name].shape) != part.shape:
                raise ContractError(f"The world's {part.name} has shape {shape}, but its space says {part.shape}.")
        masks = [observation[part.name].ravel() != 0 for part in parts if part.path[:1] == ("action_mask",)]
        return observation, jnp.concatenate(masks) if masks else None

    def _options(self, mask: Array | None) -> Array:
        """Whether each option of each choice is allowed."""
        choices = self.spaces.action.choices
        return choice_table(jnp.zeros(sum(choices)), choices, mask) > FORBIDDEN

    def _decoded(self, action: Array) -> Tree:
        space = self.spaces.action
        return space.assemble({name: values[0] for name, values in space.decode_parts(action[None], jnp).items()})


def _select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    def where(a: Array, b: Array) -> Array:
        return jnp.where(condition.reshape(condition.shape + (1,) * (jnp.ndim(a) - condition.ndim)), a, b)

    return jax.tree.map(where, chosen, otherwise)
