"""Buffers stand between a source and an agent, and decide what it learns from and when."""

from collections.abc import Mapping
from typing import Protocol

import jax
import numpy as np

from tutelage.core.acting import Actor
from tutelage.core.extras import Extras
from tutelage.core.rollout import Rollout
from tutelage.core.trees import Arrays, from_arrays, to_arrays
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
    """Whether `due` gives stacks of batches, with one more leading axis."""

    def __init__(self, actor: Actor, extras: Extras) -> None:
        self.actor = actor
        self.settings = actor.agent.settings
        self.spaces = actor.agent.spaces
        self.extras = extras
        self._dtype = row_dtype(self.spaces, extras)
        self._rollout: Rollout | None = None

    def example(self) -> Rollout:
        """Returns the shapes of what `due` gives."""
        return self._shapes(self.settings.rollout_steps, self.settings.envs)

    def memory_needs(self, steps: int) -> dict[str, int]:
        """Returns the bytes needed in a run of this length, by what they are for and how to shrink it."""
        rows = (self.settings.rollout_steps + 1) * self.settings.envs
        return {f"rollouts (lower {option('envs')} or {option('rollout_steps')})": 3 * rows * self._dtype.itemsize}

    def add(self, rollout: Rollout, steps: int) -> None:
        """Adds a rollout of this many environment steps."""
        self._rollout = rollout

    def due(self, progress: float) -> Rollout | None:
        """Returns what is to be learnt from next, if anything. It changes nothing that a snapshot holds."""
        return self._rollout

    def learnt(self, errors: np.ndarray | None) -> None:
        """Moves past what `due` last gave. `errors` are its TD errors, for prioritised replay."""
        self._rollout = None

    def snapshot(self, chunks: ChunkStore) -> Arrays:
        return to_arrays(self._rollout)

    def restore(self, snapshot: Mapping[str, np.ndarray], chunks: ChunkStore) -> None:
        self._rollout = from_arrays(self.example(), snapshot) if snapshot else None

    def _shapes(self, length: int, streams: int) -> Rollout:
        one = as_steps(np.zeros((), self._dtype), self.spaces)
        steps = jax.tree.map(lambda x: jax.ShapeDtypeStruct((length + 1, streams, *x.shape), x.dtype), one)
        actions = jax.ShapeDtypeStruct((length, streams, self.spaces.action.size), np.float32)
        return Rollout(steps, actions, jax.eval_shape(lambda: self.actor.initial_memory(streams)))
