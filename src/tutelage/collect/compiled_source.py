"""Collecting from compiled worlds."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.collect.source import SEED_RANGE, Collected, PolicyMapping, Seeds
from tutelage.collect.world_steps import WorldCopy, WorldSteps
from tutelage.core.acting import Actor, ActorMemory, Weights, unpack_extras
from tutelage.core.compiling import repeatable
from tutelage.core.extras import PEERS
from tutelage.core.keys import for_group
from tutelage.core.roles import PlayerSpecs
from tutelage.core.rollout import Array, Rollout, Step, Tree
from tutelage.core.trees import Arrays, from_arrays, to_arrays
from tutelage.envs.faults import Fault
from tutelage.envs.workers.shared_buffer import Phase
from tutelage.envs.workers.supervision import Supervisor, Timeouts


class Position(NamedTuple):
    copies: WorldCopy
    step: Step
    playing: Array
    """For each copy, the number of the episode that it is in, or is about to start."""
    memory: dict[str, ActorMemory]


class Row(NamedTuple):
    step: Step
    actions: dict[str, Array]
    playing: Array
    totals: Array
    fault: Array


class CompiledSource:
    """The source for a compiled world: a whole rollout, with the policies' actions, is one scan."""

    def __init__(
        self,
        world: WorldSteps,
        policy_mapping: PolicyMapping,
        copies: int,
        timeouts: Timeouts,
        name: str,
        world_identity: tuple | None = None,
    ) -> None:
        self._world = world
        self._groups: dict[str, tuple[tuple[str, ...], Actor]] = {}
        for group_name, group in policy_mapping.items():
            if isinstance(group.actor, Actor):
                self._groups[group_name] = group.players, group.actor
        self._copies = copies
        self._supervisor = Supervisor(name, timeouts, endless_progress=True)
        self._rows = 0
        actors = [(group, players, actor.identity) for group, (players, actor) in self._groups.items()]
        is_known = world_identity and all(identity for *_, identity in actors)
        identity = world_identity, world.options, actors
        self._rollout = repeatable(self._scan, identity if is_known else None)
        self.start(Seeds(0))

    def start(self, seeds: Seeds) -> None:
        self._seeds = seeds
        self._supervisor.endless_progress = seeds.episodes is None
        copies, step = self._world.blank(self._copies)
        playing = np.arange(self._copies, dtype=np.int32)
        memory = {}
        for name, (players, actor) in self._groups.items():
            memory[name] = actor.initial_memory(self._copies * len(players))
        self._position = jax.device_put(Position(copies, step, playing, memory))

    def collect(self, weights: Mapping[str, Weights], keys: Array) -> Collected:
        quota = np.int32(-1 if self._seeds.episodes is None else self._seeds.episodes)
        first_seed = np.uint32(self._seeds.start)
        self._uncommitted, rollouts, log = self._rollout(dict(weights), self._position, keys, first_seed, quota)
        last, playing, totals, faults, calls = jax.device_get(log)
        restarts = self._supervise(last, faults, totals)
        columns = {"index": playing[last]} | dict(zip(self._world.total_names, totals[last].T, strict=True))
        episodes = {name: values.astype(np.float64) for name, values in columns.items()} if last.any() else {}
        return Collected(rollouts, episodes, int(calls), restarts)

    def commit(self) -> None:
        self._position = self._uncommitted

    def snapshot(self) -> Arrays:
        return to_arrays(self._position)

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._position = from_arrays(self._position, snapshot)

    def close(self) -> None:
        pass

    def _scan(
        self, weights: dict[str, Weights], start: Position, keys: Array, first_seed: Array, quota: Array
    ) -> tuple[Position, dict[str, Rollout], Tree]:
        training = quota < 0
        specs = self._world.specs

        def advance(position: Position, key: Array) -> tuple[Position, Tree]:
            memory, actions = {}, {}
            by_role = jax.tree.map(jnp.asarray, self._world.no_actions(self._copies))
            for number, (name, (players, actor)) in enumerate(self._groups.items()):
                step = _streams(position.step, specs, players)
                role = specs.players[players[0]]
                memory[name], actions[name] = actor(weights[name], position.memory[name], step, for_group(key, number))
                chosen = actions[name].reshape(self._copies, len(players), -1)[..., : specs.spaces[role].action.size]
                by_role[role] = by_role[role].at[:, _indices(specs.indices_in_role(players))].set(chosen)
            running = position.step.valid & ~position.step.last
            starting = ~running & (training | (position.playing < quota))
            seeds = (first_seed + position.playing.astype(jnp.uint32)) % jnp.uint32(SEED_RANGE)
            copies, step, calls, fault = self._world.advance(position.copies, by_role, seeds, running, starting)
            over = step.last | ((fault > 0) & training)
            playing = position.playing + self._copies * over
            row = Row(step, actions, position.playing, copies.tally, fault)
            return Position(copies, step, playing, memory), (row, calls)

        end, (rows, calls) = jax.lax.scan(advance, start, keys)
        steps = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start.step, rows.step)
        log = (rows.step.last, rows.playing, rows.totals, rows.fault, calls.sum())
        rollouts = {}
        for name, (players, actor) in self._groups.items():
            own_steps = jax.vmap(partial(_streams, specs=specs, players=players))(steps)
            rollout = Rollout(own_steps, rows.actions[name], start.memory[name])
            rollouts[name] = unpack_extras(rollout, actor.extras, jnp)
        return end, rollouts, log

    def _supervise(self, last: np.ndarray, faults: np.ndarray, totals: np.ndarray) -> int:
        """Reports and counts a rollout's faults. A world cannot crash, but it can give numbers that are not finite."""
        self._rows += len(last)
        if not faults.any() and not self._supervisor.streaks:
            return 0
        for row, copy in np.argwhere(last | (faults > 0)).tolist():
            if last[row, copy]:
                self._supervisor.finished_episode(copy)
            else:
                step = int(totals[row, copy, self._world.total_names.index("length")])
                cause = self._world.fault_causes[faults[row, copy] - 1]
                fault = Fault(copy, Phase.STEP if step else Phase.RESET, step, cause, bad_input=True)
                self._supervisor.failed(fault, self._rows - len(last) + row)
        return int(np.count_nonzero(faults))


def _streams(row: Step, specs: PlayerSpecs, players: tuple[str, ...]) -> Step:
    """Returns the row of some players of one role, from a row of whole copies."""
    role = specs.players[players[0]]
    indices_in_role = _indices(specs.indices_in_role(players))
    indices_in_game = _indices([list(specs.players).index(player) for player in players])

    def own(values: Array, indices: slice | np.ndarray = indices_in_role) -> Array:
        return values[:, indices].reshape(-1, *values.shape[2:])

    observation, mask = jax.tree.map(own, (row.observation[role], row.mask.get(role)))
    flags = (jnp.repeat(flag, len(players)) for flag in (row.first, row.last, row.terminal, row.valid))
    extras = {name: jnp.repeat(values, len(players)) for name, values in (row.extras or {}).get(role, {}).items()}
    if specs.is_game:
        extras[PEERS] = own(jnp.matmul(row.reward, specs.peers, precision="highest"), indices_in_game)
    return Step._make((observation, own(row.reward, indices_in_game), *flags, mask, extras or None))


def _indices(numbers: list[int]) -> slice | np.ndarray:
    """Returns an index for these numbers: a slice if possible, which costs less."""
    return slice(numbers[0], numbers[-1] + 1) if (np.diff(numbers) == 1).all() else np.array(numbers)
