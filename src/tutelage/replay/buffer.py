"""Buffers stand between a source and an agent, and decide what it learns from and when."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import jax
import numpy as np

from tutelage.core.acting import Actor
from tutelage.core.extras import Extras
from tutelage.core.rollout import Rollout
from tutelage.core.trees import Arrays
from tutelage.envs.workers.shared_buffer import as_steps
from tutelage.replay.rows import row_dtype
from tutelage.util.spelling import option


class ChunkStore(Protocol):
    """Immutable sets of arrays that are stored once and shared by checkpoints."""

    def write(self, name: str, arrays: Arrays) -> None: ...

    def keep(self, name: str) -> None:
        """Says that the checkpoint being made still needs a chunk."""

    def read(self, name: str) -> Arrays | None:
        """Returns a chunk, or None if it is missing or damaged."""


class Buffer:
    """The buffer of on-policy agents, which hands each rollout over as it is, and the base of the other buffers."""

    stacks = False
    """Whether `add` yields stacks of batches, with one more leading axis."""

    def __init__(self, actor: Actor, extras: Extras) -> None:
        self.actor = actor
        self.settings = actor.agent.settings
        self.spaces = actor.agent.spaces
        self.extras = extras
        self._dtype = row_dtype(self.spaces, extras)

    def example(self) -> Rollout:
        """Returns the shapes of what `add` yields."""
        return self._shapes(self.settings.rollout_steps, self.settings.envs)

    def memory_needs(self, steps: int) -> dict[str, int]:
        """Returns the bytes needed in a run of this length, by what they are for and how to shrink it."""
        rows = (self.settings.rollout_steps + 1) * self.settings.envs
        return {f"rollouts (lower {option('envs')} or {option('rollout_steps')})": 3 * rows * self._dtype.itemsize}

    def add(self, rollout: Rollout, steps: int, progress: float) -> Iterator[Rollout]:
        """Adds a rollout, and yields what is now due to be learnt from."""
        yield rollout

    def update_priorities(self, errors: np.ndarray) -> None:
        """Takes the TD errors of what was last yielded, for prioritised replay."""

    def snapshot(self, chunks: ChunkStore) -> Arrays:
        return {}

    def restore(self, snapshot: Mapping[str, np.ndarray], chunks: ChunkStore) -> None:
        pass

    def _shapes(self, length: int, streams: int) -> Rollout:
        one = as_steps(np.zeros((), self._dtype), self.spaces)
        steps = jax.tree.map(lambda x: jax.ShapeDtypeStruct((length + 1, streams, *x.shape), x.dtype), one)
        actions = jax.ShapeDtypeStruct((length, streams, self.spaces.action.size), np.float32)
        return Rollout(steps, actions, jax.eval_shape(lambda: self.actor.initial_memory(streams)))
