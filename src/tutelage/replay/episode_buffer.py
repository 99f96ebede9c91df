"""The feed of agents that learn from whole episodes."""

import functools
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from tutelage.core.acting import Actor, Weights, as_seen
from tutelage.core.compiling import repeatable
from tutelage.core.returns import ACTED_LOG_PROB
from tutelage.core.rollout import Array, Rollout, Step, Tree
from tutelage.core.settings import EpisodeSettings
from tutelage.core.trees import Arrays
from tutelage.envs.workers.shared_buffer import as_steps
from tutelage.replay.buffer import Buffer, ChunkStore
from tutelage.replay.rows import Notes, as_rows, raw, row_dtype


class EpisodeBuffer(Buffer):
    """Holds each stream's rows until its episode is over, then hands finished ones over as one long stream.

    An episode that reaches `longest_episode` rows is cut there as if by a time limit, so the buffer is bounded.
    Unfinished episodes outlive an update, so each row notes how likely its action was when it was taken.
    """

    settings: EpisodeSettings

    def __init__(self, actor: Actor, notes: Notes | None = None) -> None:
        super().__init__(actor, notes)
        self._unstamped_bytes = self._dtype.itemsize
        self._dtype = row_dtype(self.spaces, {**(notes or {}), ACTED_LOG_PROB: np.float32(0)})
        self._log_probs = repeatable(self._acted_log_probs)
        self._pending = [bytearray() for _ in range(self.settings.envs)]
        self._finished = bytearray()

    def example(self) -> Rollout:
        return self._shapes(self._padded(self.settings.batch_size) - 1, 1)

    def memory_needs(self, steps: int) -> dict[str, int]:
        rows = min(self.settings.envs * self.settings.longest_episode, steps) + self.settings.batch_size
        return super().memory_needs(steps) | {"episodes (lower --longest-episode)": 3 * rows * self._dtype.itemsize}

    def stamped(self, rollout: Rollout, weights: Weights) -> Rollout:
        log_probs = np.pad(self._log_probs(weights, rollout), [(0, 1), (0, 0)])
        notes = (rollout.steps.notes or {}) | {ACTED_LOG_PROB: log_probs}
        return rollout._replace(steps=rollout.steps._replace(notes=notes))

    def take(self, rollout: Rollout, steps: int, progress: float) -> Iterator[Rollout]:
        rows = as_rows(rollout, self._dtype)
        for pending, own in zip(self._pending, rows.T, strict=True):
            # The latest row comes again in the next rollout. While a player waits for its turn, padding follows it.
            latest = max(np.count_nonzero(own["valid"]) - 1, 0) if self.spaces.kind == "turns" else -1
            self._add(pending, own[:latest])
        if np.count_nonzero(self._rows(self._finished)["usable"]) < self.settings.batch_size:
            return
        count = len(self._finished) // self._dtype.itemsize
        packed = self._rows(self._finished + bytes((self._padded(count) - count) * self._dtype.itemsize))[:, None]
        self._finished = bytearray()
        memory = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._blank_memory)
        yield Rollout(as_steps(packed, self.spaces), packed["action"][:-1], memory)

    def snapshot(self, chunks: ChunkStore) -> Arrays:
        buffers = [*self._pending, self._finished]
        return {
            "rows": np.frombuffer(b"".join(buffers), np.uint8),
            "ends": np.cumsum([len(x) for x in buffers]),
            "row_bytes": np.array(self._dtype.itemsize),
        }

    def restore(self, snapshot: Mapping[str, np.ndarray], chunks: ChunkStore) -> None:
        size = int(snapshot.get("row_bytes", self._unstamped_bytes))  # format 1 had no log-probabilities
        rows = self._rows(bytearray(len(snapshot["rows"]) // size * self._dtype.itemsize))
        raw(rows)[:, :size] = snapshot["rows"].reshape(-1, size)
        buffers = np.split(raw(rows), snapshot["ends"][:-1] // size)
        *self._pending, self._finished = (bytearray(x.tobytes()) for x in buffers)

    def _acted_log_probs(self, weights: Weights, rollout: Rollout) -> Array:
        policy, seen = self.actor.policy(weights), as_seen(rollout)

        def advance(memory: Tree, row: tuple[Step, Array]) -> tuple[Tree, Array]:
            step, action = row
            memory, distribution, _ = policy.predict(memory, step)
            return memory, distribution.log_prob(action)

        steps = jax.tree.map(lambda x: x[:-1], seen.steps)
        return jax.lax.scan(advance, seen.memory, (steps, seen.actions))[1]

    @functools.cached_property
    def _blank_memory(self) -> Tree:
        return self.example().memory

    def _add(self, pending: bytearray, rows: np.ndarray) -> None:
        """A row from which no transition leads on ends an episode, whether it is `last` or a fault followed."""
        start, size = 0, self._dtype.itemsize
        for end in (np.flatnonzero(~rows["usable"]) + 1).tolist():
            pending += raw(rows[start:end]).tobytes()
            if len(pending) > size:
                self._finished += pending
            pending.clear()
            start = end
        pending += raw(rows[start:]).tobytes()
        if len(pending) > self.settings.longest_episode * size:
            self._finished += pending
            self._rows(self._finished)["usable"][-1] = False
            del pending[:-size]
            self._rows(pending)["first"] = True

    def _rows(self, buffer: bytearray) -> np.ndarray:
        return np.frombuffer(buffer, self._dtype)

    def _padded(self, rows: int) -> int:
        """Few sizes, because each is compiled anew."""
        size = 2 * self.settings.batch_size + self.settings.envs
        while size < rows:
            size *= 2
        return size
