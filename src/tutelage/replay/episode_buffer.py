"""The buffer of agents that learn from whole episodes."""

import functools
from collections.abc import Mapping

import jax
import numpy as np

from tutelage.core.acting import Actor
from tutelage.core.extras import ACTED_LOG_PROB, Extras
from tutelage.core.rollout import Rollout, Tree
from tutelage.core.settings import EpisodeSettings
from tutelage.core.trees import Arrays
from tutelage.envs.workers.shared_buffer import as_steps
from tutelage.replay.buffer import Buffer, ChunkStore
from tutelage.replay.rows import as_rows, from_bytes, raw, row_dtype
from tutelage.util.spelling import option


class EpisodeBuffer(Buffer):
    """Holds each stream's rows until its episode is over, then hands finished ones over as one long stream.

    An episode that reaches `longest_episode` rows is cut there as if by a time limit, so the buffer is bounded.
    """

    settings: EpisodeSettings

    def __init__(self, actor: Actor, extras: Extras) -> None:
        super().__init__(actor, extras)
        self._pending = [bytearray() for _ in range(self.settings.envs)]
        self._finished = bytearray()
        self._latest_rewards: np.ndarray | None = None
        """The rewards of the rows that come again in the next rollout, as guides shaped them at first sight."""

    def example(self) -> Rollout:
        return self._shapes(self._padded(self.settings.batch_size) - 1, 1)

    def memory_needs(self, steps: int) -> dict[str, int]:
        rows = min(self.settings.envs * self.settings.longest_episode, steps) + self.settings.batch_size
        purpose = f"episodes (lower {option('longest_episode')})"
        return super().memory_needs(steps) | {purpose: 3 * rows * self._dtype.itemsize}

    def add(self, rollout: Rollout, steps: int) -> None:
        rows = as_rows(rollout, self._dtype)
        if self._latest_rewards is not None:
            rows["reward"][0] = self._latest_rewards
        self._latest_rewards = np.zeros(len(self._pending), np.float32)
        for stream, (pending, own) in enumerate(zip(self._pending, rows.T, strict=True)):
            # The latest row comes again in the next rollout. While a player waits for its turn, padding follows it.
            latest = max(np.count_nonzero(own["valid"]) - 1, 0) if self.spaces.has_gaps else -1
            self._add(pending, own[:latest])
            self._latest_rewards[stream] = own["reward"][latest]

    def due(self, progress: float) -> Rollout | None:
        if np.count_nonzero(self._rows(self._finished)["usable"]) < self.settings.batch_size:
            return None
        count = len(self._finished) // self._dtype.itemsize
        packed = self._rows(self._finished + bytes((self._padded(count) - count) * self._dtype.itemsize))[:, None]
        memory = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._blank_memory)
        return Rollout(as_steps(packed, self.spaces), packed["action"][:-1], memory)

    def learnt(self, errors: np.ndarray | None) -> None:
        self._finished = bytearray()

    def snapshot(self, chunks: ChunkStore) -> Arrays:
        buffers = [*self._pending, self._finished]
        rewards = {} if self._latest_rewards is None else {"latest_rewards": self._latest_rewards}
        rows = np.frombuffer(b"".join(buffers), np.uint8)
        ends = np.cumsum([len(buffer) for buffer in buffers])
        return rewards | {"rows": rows, "ends": ends, "row_bytes": np.array(self._dtype.itemsize)}

    def restore(self, snapshot: Mapping[str, np.ndarray], chunks: ChunkStore) -> None:
        format_1_extras = {name: extra for name, extra in self.extras.items() if name != ACTED_LOG_PROB}
        size = int(snapshot.get("row_bytes", row_dtype(self.spaces, format_1_extras).itemsize))
        rows = from_bytes(snapshot["rows"].reshape(-1, size), self._dtype)
        self._latest_rewards = snapshot.get("latest_rewards")
        buffers = np.split(raw(rows), snapshot["ends"][:-1] // size)
        *self._pending, self._finished = (bytearray(buffer.tobytes()) for buffer in buffers)

    @functools.cached_property
    def _blank_memory(self) -> Tree:
        return self.example().memory

    def _add(self, pending: bytearray, rows: np.ndarray) -> None:
        """Adds a stream's rows. One that starts no transition ends an episode: it is `last`, or a fault followed."""
        size = self._dtype.itemsize
        start = 0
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
        """Returns the length to pad some rows to. There are few such lengths, because each is compiled anew."""
        size = 2 * self.settings.batch_size + self.settings.envs
        while size < rows:
            size *= 2
        return size
