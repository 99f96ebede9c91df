"""One group's streams within the records of all copies. Stream s is player s % n of copy s // n."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.collect.source import PlayerGroup
from tutelage.core.acting import Actor, Weights, unpack_extras
from tutelage.core.compiling import repeatable
from tutelage.core.roles import PlayerSpecs
from tutelage.core.rollout import Array, Rollout, Step, Tree
from tutelage.core.trees import select
from tutelage.envs.workers.shared_buffer import as_steps, record_dtype, role_field


class ActingRow(NamedTuple):
    """A row of a rollout that needs actions."""

    number: int
    records: np.ndarray
    key: Array
    actions: np.ndarray
    """Where they are to be written, shaped (copy, action)."""
    copies: np.ndarray | None
    """Whether each copy has reached this row, or None if all have. The others' records mean nothing."""


class Streams:
    """Acts for a group, and makes its rollouts. Its players get a row at every step while they are in the game."""

    def __init__(self, specs: PlayerSpecs, group: PlayerGroup, copies: int) -> None:
        self.actor = group.actor
        self.count = copies * len(group.players)
        self._specs = specs
        self._role = specs.players[group.players[0]]
        self._spaces = specs.spaces[self._role]
        self._indices = specs.indices_in_role(group.players)
        self._columns = np.r_[tuple(specs.columns[player] for player in group.players)]
        self._extras = self.actor.extras if isinstance(self.actor, Actor) else {}
        self._extras_size = sum(extra.size for extra in self._extras.values())
        self.begin_rollout(0)
        self._choose = self.actor
        if isinstance(self.actor, Actor):
            self._choose = repeatable(self._compiled, self.actor.identity)

    def initial_memory(self) -> Tree:
        return self.actor.initial_memory(self.count) if self.actor else None

    def begin_rollout(self, rows: int) -> None:
        """Makes room for the actor's extras at each row."""
        self._acted_extras = np.zeros((rows, self.count, self._extras_size), np.float32)

    def act(self, weights: Weights | None, memory: Tree, row: ActingRow) -> Tree:
        """Writes this group's columns of a row's actions, and returns its next memory.

        It acts for every copy even if only some are wanted, so that each gets the same bits whoever else is there.
        """
        assert self._choose is not None
        next_memory, actions = self._choose(weights, memory, as_steps(self._own(row.records), self._spaces), row.key)
        actions = np.asarray(actions)
        extras = self._acted_extras[row.number]
        if row.copies is not None:
            wanted = np.repeat(row.copies, self.count // len(row.copies))
            earlier = np.concatenate([row.actions[:, self._columns].reshape(self.count, -1), extras], -1)
            next_memory, actions = _select_on_host(wanted, (next_memory, actions), (memory, earlier))
        if self._extras:
            extras[:] = actions[:, -self._extras_size :]
            actions = actions[:, : -self._extras_size]
        row.actions[:, self._columns] = actions.reshape(len(row.actions), -1)
        return next_memory

    def rollout(self, records: np.ndarray, actions: np.ndarray, before: Tree, after: Tree) -> tuple[Rollout, Tree]:
        """Returns the group's rollout and the memory to carry on from, given the memories before and after it."""
        rollout = Rollout(as_steps(self._own(records), self._spaces), self._own_actions(actions), before)
        return unpack_extras(rollout, self._extras, np), after

    def _compiled(self, weights: Weights, memory: Tree, step: Step, key: Array) -> tuple[Tree, Array]:
        assert self.actor is not None
        return self.actor(weights, memory, step, key)

    def _own(self, records: np.ndarray) -> np.ndarray:
        if not self._specs.is_game:
            return records
        return records[role_field(self._role)].take(self._indices, -1).reshape(*records.shape[:-1], self.count)

    def _own_actions(self, actions: np.ndarray) -> np.ndarray:
        """Returns this group's actions in a rollout, each followed by its extras."""
        own = actions.take(self._columns, -1).reshape(len(actions), self.count, -1)
        return np.concatenate([own, self._acted_extras], -1) if self._extras else own


def _select_on_host(wanted: np.ndarray, chosen: Tree, otherwise: Tree) -> Tree:
    def where(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(wanted.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(where, chosen, otherwise)


class Waiting(NamedTuple):
    """What streams hold between turns: the memory after and before the latest row, its bytes, and its action."""

    memory: Tree
    before: Tree
    record: Array
    action: Array


class TurnStreams(Streams):
    """Streams with gaps, such as those of a turn-based game, each of which advances on its own turns alone.

    A stream's rows are moved together, and padding fills the rollout's end. Its latest row is the next rollout's first.
    """

    def initial_memory(self) -> Waiting:
        size = record_dtype(self._spaces, self._specs.extras_of(self._role)).itemsize
        actions = np.zeros((self.count, self._spaces.action.size + self._extras_size), np.float32)
        memory = super().initial_memory()
        return Waiting(memory, memory, np.zeros((self.count, size), np.uint8), actions)

    def act(self, weights: Weights | None, memory: Waiting, row: ActingRow) -> Waiting:
        next_memory, before = super().act(weights, memory[:2], row)
        return memory._replace(memory=next_memory, before=before)

    def rollout(
        self, records: np.ndarray, actions: np.ndarray, before: Waiting, after: Waiting
    ) -> tuple[Rollout, Tree]:
        own = self._own(records)
        rows = own[..., None].view(np.uint8).copy()
        own = rows.view(own.dtype)[..., 0]
        taken = np.pad(self._own_actions(actions), [(0, 1), (0, 0), (0, 0)])
        waiting = ~own["valid"][0]
        rows[0, waiting], taken[0, waiting] = np.asarray(before.record)[waiting], np.asarray(before.action)[waiting]
        streams = np.arange(self.count)
        latest = np.maximum(own["valid"].sum(0) - 1, 0)
        order = np.argsort(~own["valid"], 0, stable=True)
        rows, taken = rows[order, streams], taken[order, streams]
        steps = as_steps(rows.view(own.dtype)[..., 0], self._spaces)
        rollout = Rollout(steps, taken[:-1], select(waiting, before.before, before.memory))
        after = after._replace(record=rows[latest, streams], action=taken[latest, streams])
        return unpack_extras(rollout, self._extras, np), after

    def _compiled(self, weights: Weights, memory: Tree, step: Step, key: Array) -> tuple[Tree, Array]:
        next_memory, action = super()._compiled(weights, memory[0], step, key)
        return select(jnp.asarray(step.valid), (next_memory, memory[0]), tuple(memory)), action
