"""A compiled world's functions, turned into rows of steps for many copies at once.

Here a row is a whole copy's: observations, masks and actions go by role and have an axis for its players, and the
reward has one for all players. A world with one player is the case of one role.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.distributions import FORBIDDEN, choice_table
from tutelage.core.errors import ContractError
from tutelage.core.extras import Extras, InfoNumber
from tutelage.core.roles import SOLO, PlayerSpecs, Spaces, own_mask
from tutelage.core.rollout import Step, Tree
from tutelage.core.trees import select
from tutelage.worlds.game import Game, Players
from tutelage.worlds.gym_env import step_key
from tutelage.worlds.world import World

ByRole = dict[str, Tree]


class WorldCopy(NamedTuple):
    state: Tree
    seed: Array
    tally: Array
    """The totals of the episode so far, in the order of `total_names`."""
    rounding: Array
    """What rounding has added to each of those sums, which the next step takes off again (Kahan, 1965)."""


def world_specs(world: World) -> PlayerSpecs:
    def spaces(holder: World | Players) -> Spaces:
        return Spaces.of(holder.observation_space, holder.action_space, own_mask(holder.observation_space))

    if not isinstance(world, Game):
        return PlayerSpecs.solo(spaces(world))
    players = {player: role for player, (role, _) in world.players.items()}
    return PlayerSpecs(players, {role: spaces(members) for role, members in world.roles.items()}, "parallel")


def info_numbers(extras: Extras) -> dict[str, InfoNumber]:
    """Returns the only extras that a compiled world can give."""
    return {name: extra for name, extra in extras.items() if type(extra) is InfoNumber}


class WorldSteps:
    """Resets and steps a batch of a world's copies. `scripts` names the world's own scripts that play some players."""

    def __init__(
        self,
        world: World,
        specs: PlayerSpecs,
        action_repeat: int = 1,
        cap: float = np.inf,
        scripts: Mapping[str, str] | None = None,
    ) -> None:
        self.world, self.specs = world, specs
        self.action_repeat, self.cap = action_repeat, cap
        self._scripts = scripts or {}

        def one_step(actions: ByRole) -> tuple[Tree, Tree, dict]:
            start = world.reset(jax.random.key(0))
            state, outcome = world.step(start, self._decoded(start, actions), jax.random.key(0))
            self._observed(state)
            self._rewards(outcome.reward)
            return start, state, dict(outcome.info)

        started, stepped, info = jax.eval_shape(one_step, self.no_actions())
        outlines = [jax.tree.map(lambda x: (x.shape, x.dtype.name), state) for state in (started, stepped)]
        if outlines[0] != outlines[1]:
            raise ContractError(f"The world's reset gives the state {outlines[0]}, but its step gives {outlines[1]}.")
        self._info = sorted(info)
        self._extras = {role: info_numbers(specs.extras_of(role)) for role in specs.spaces}
        self.total_names = ["return", "length", "capped"]
        self.total_names += [f"{kind}/{key}" for kind in ("info", "info_sum") for key in self._info]
        self.total_names += [f"return/{player}" for player in specs.players if specs.is_game]
        fields = ["reward", *(part.name for spaces in specs.spaces.values() for part in spaces.observation.parts)]
        self.fault_causes = [f"{field} is not a finite number" for field in fields]
        self.fault_causes.append("the action mask allows no action")

    @property
    def options(self) -> tuple:
        """All that its steps depend on, besides the world."""
        return self.action_repeat, self.cap, self._scripts, self._extras

    def no_actions(self, *batch: int) -> ByRole:
        actions = {}
        for role, spaces in self.specs.spaces.items():
            actions[role] = np.zeros((*batch, len(self.specs.members(role)), spaces.action.size), np.float32)
        return actions

    def blank(self, count: int) -> tuple[WorldCopy, Step]:
        """Returns copies that are in no episode, and their row of padding."""

        def one() -> tuple[WorldCopy, Step]:
            copy = self._reset(jnp.uint32(0))
            return copy, self._row(copy, jnp.zeros(len(self.specs.players)), *[jnp.bool(False)] * 4)[0]

        copies, step = jax.tree.map(lambda x: np.zeros((count, *x.shape), x.dtype), jax.eval_shape(one))
        return copies, step._replace(extras=self._read_extras(copies, copies, jnp.zeros(count, bool)))

    @jax.default_matmul_precision("highest")  # a GPU would round the world's products to three digits
    def advance(
        self, copies: WorldCopy, actions: ByRole, seeds: Array, running: Array, starting: Array
    ) -> tuple[WorldCopy, Step, Array, Array]:
        """Returns the copies, their next row, the count of `step` calls, and faults: 0 or 1 + its cause's index."""
        before = copies
        stepped, reward, terminal, last = jax.vmap(self._repeat)(copies, actions)
        calls = jnp.where(running, stepped.tally[:, 1] - copies.tally[:, 1], 0).astype(jnp.int32).sum()
        # The test is outside vmap, so that resets cost nothing at the many steps when no copy needs one.
        copies = jax.lax.cond(
            starting.any(), lambda: select(starting, jax.vmap(self._reset)(seeds), stepped), lambda: stepped
        )
        reward = jnp.where(running[:, None], reward, 0.0)
        valid = running | starting
        step, fault = jax.vmap(self._row)(copies, reward, starting, last & running, terminal & running, valid)
        return copies, step._replace(extras=self._read_extras(before, copies, running)), calls, fault

    def _read_extras(self, before: WorldCopy, after: WorldCopy, stepped: Array) -> ByRole:
        """Returns the numbers from info that each role's steps carry. The totals hold them already."""

        def read(extra: InfoNumber) -> Array:
            if extra.key not in self._info:
                return jnp.full(stepped.shape, extra.default, jnp.float32)
            column = self.total_names.index(f"{'info_sum' if extra.summed else 'info'}/{extra.key}")
            values = after.tally[:, column]
            if extra.summed:
                values = (values - before.tally[:, column]) - (after.rounding - before.rounding)[:, column]
            return jnp.where(stepped, values, extra.default)

        return {role: {name: read(extra) for name, extra in extras.items()} for role, extras in self._extras.items()}

    def _reset(self, seed: Array) -> WorldCopy:
        zeros = jnp.zeros(len(self.total_names))
        return WorldCopy(self.world.reset(step_key(seed, 0)), seed, zeros, zeros)

    def _step(self, copy: WorldCopy, actions: ByRole) -> tuple[WorldCopy, Array, Array, Array]:
        length = copy.tally[1] + 1
        key = step_key(copy.seed, length.astype(int))
        state, outcome = self.world.step(copy.state, self._decoded(copy.state, actions), key)
        rewards = self._rewards(outcome.reward)
        terminal = jnp.asarray(outcome.terminated, bool)
        over = terminal | jnp.asarray(outcome.truncated, bool) | (length >= self.world.step_limit)
        capped = ~over & (length >= self.cap)
        info = jnp.array([outcome.info[key] for key in self._info], jnp.float32)
        summed = [info, rewards] if self.specs.is_game else [info]
        added = jnp.concatenate([rewards.sum()[None], jnp.zeros(2 + len(info)), *summed]) - copy.rounding
        sums = copy.tally + added
        totals = sums.at[1 : 3 + len(info)].set(jnp.concatenate([jnp.stack([length, capped]), info]))
        rounding = jnp.nan_to_num((sums - copy.tally) - added, posinf=0.0, neginf=0.0)
        return WorldCopy(state, copy.seed, totals, rounding), rewards, terminal, over | capped

    def _repeat(self, copy: WorldCopy, actions: ByRole) -> tuple[WorldCopy, Array, Array, Array]:
        def again(_index: int, so_far: tuple[WorldCopy, Array, Array, Array]) -> tuple[WorldCopy, Array, Array, Array]:
            copy, rewards, _, stop = so_far
            next_copy, reward, terminal, over = self._step(copy, actions)
            for role, mask in self._observed(copy.state)[1].items():
                options = self._options(role, mask)
                chosen = actions[role][:, : options.shape[1], None] == jnp.arange(options.shape[2])
                stop |= (chosen & ~options).any()
            return select(stop, so_far, (next_copy, rewards + reward, terminal, over))

        once = self._step(copy, actions)
        return jax.lax.fori_loop(1, self.action_repeat, again, once) if self.action_repeat > 1 else once

    def _row(
        self, copy: WorldCopy, reward: Array, first: Array, last: Array, terminal: Array, valid: Array
    ) -> tuple[Step, Array]:
        observations, masks = self._observed(copy.state)
        arrays = (values for observation in observations.values() for values in observation.values())
        sound = [jnp.isfinite(values).all() for values in (reward, *arrays)]
        allows_some = jnp.array([self._options(role, mask).any(-1).all() for role, mask in masks.items()]).all()
        sound.append(last | allows_some)
        fault = jnp.zeros((), jnp.int8)
        for index, holds in reversed(list(enumerate(sound))):
            fault = jnp.where(valid & ~holds, jnp.int8(index + 1), fault)
        valid &= fault == 0
        step = Step(observations, reward, first, last, terminal, valid, None)
        # Padding must hold no NaN. Bytes cannot, and large observations are made of them.
        step = jax.tree.map(lambda x: x if x.dtype == jnp.uint8 else jnp.where(valid, x, jnp.zeros_like(x)), step)
        return step._replace(mask={role: mask | ~allows_some | ~valid for role, mask in masks.items()}), fault

    def _observed(self, state: Tree) -> tuple[ByRole, ByRole]:
        """Returns the observations, and the masks of those roles that have one."""
        whole = self.world.observe(state)
        observations, masks = {}, {}
        for role, spaces in self.specs.spaces.items():
            count = len(self.specs.members(role))
            seen = observations[role] = dict[str, Array]()
            for part in spaces.observation.parts:
                values = jnp.asarray(part.select(whole[role] if self.specs.is_game else whole, jnp))
                shape = (count, *part.shape) if self.specs.is_game else part.shape
                if values.shape != shape:
                    message = f"The world's {part.name} has shape {values.shape}, but its space says {shape}."
                    raise ContractError(message)
                seen[part.name] = values.astype(part.stored_dtype).reshape(count, *part.shape)
            if spaces.mask:
                flags = [seen[part.name].reshape(count, -1) != 0 for part in spaces.mask_parts]
                masks[role] = jnp.concatenate(flags, 1)
        return observations, masks

    def _options(self, role: str, mask: Array) -> Array:
        """Whether each option of each choice is allowed."""
        return choice_table(jnp.zeros(mask.shape), self.specs.spaces[role].action.choices, mask) > FORBIDDEN

    def _rewards(self, reward: Tree) -> Array:
        by_role = [reward[role] for role in self.specs.spaces] if self.specs.is_game else [reward]
        return jnp.hstack(by_role, dtype=jnp.float32).reshape(len(self.specs.players))

    def _decoded(self, state: Tree, actions: ByRole) -> Tree:
        decoded = {}
        for role, spaces in self.specs.spaces.items():
            decoded[role] = spaces.action.assemble(spaces.action.decode_parts(actions[role], jnp))
            names = [self._scripts.get(player, "") for player in self.specs.members(role)]
            for name in sorted(set(names) - {""}):
                decoded[role] = select(np.array(names) == name, self.world.scripts()[name](state)[role], decoded[role])
        return decoded if self.specs.is_game else jax.tree.map(lambda values: values[0], decoded[SOLO])
