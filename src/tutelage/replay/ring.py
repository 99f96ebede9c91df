"""The store behind replay: a ring of rows for each stream, with each observation in it once."""

import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.core.trees import Arrays
from tutelage.replay.buffer import ChunkStore
from tutelage.replay.rows import count_ages, from_bytes, raw

logger = logging.getLogger(__name__)

CHUNK_BYTES = 2**24
WRITERS = 3
"""The threads that write chunks, so that some are copied and hashed while another waits for the disk."""


class Ring:
    """A ring buffer of rows, indexed by place: `time * streams + stream`. Time counts up, and wraps on reading.

    The `margin` oldest rows are marked invalid, so that no window runs from the newest rows into them.
    """

    def __init__(self, dtype: np.dtype, size: int, streams: int, margin: int) -> None:
        self.streams = streams
        self.margin = margin
        self.length = -(-size // streams) + margin + 1
        self.rows = np.zeros((self.length, streams), dtype)
        self.flat = self.rows.reshape(-1)
        self.head = 0
        """The time of the newest row, which has no action yet and is written again with the next rollout."""
        self._bytes = raw(self.flat)
        self._chunks: list[tuple[int, int]] = []

    @property
    def oldest(self) -> int:
        return max(self.head + 1 + self.margin - self.length, 0)

    def append(self, rows: np.ndarray) -> np.ndarray:
        """Writes rows shaped (time, stream), the first over the newest. Returns the times that changed, wrapped."""
        newest = self.rows[self.head % self.length]
        count_ages(rows, newest["age"])
        rows["reward"][0] = newest["reward"]  # guides shape a step's reward once, when they first see it
        times = np.arange(self.head, self.head + len(rows) + self.margin) % self.length
        raw(self.rows)[times[: len(rows)]] = raw(rows)
        self.head += len(rows) - 1
        self._close_margin(times[len(rows) :])
        return times

    def take(self, places: np.ndarray) -> np.ndarray:
        return self._bytes.take(places % len(self.flat), 0).view(self.flat.dtype)[..., 0]

    def field(self, name: str, places: np.ndarray) -> np.ndarray:
        return self.flat[name][places % len(self.flat)]

    def rows_left(self, places: np.ndarray) -> np.ndarray:
        """Returns how many stored rows follow each place in its episode, by bisection on the ages."""
        ages = self.field("age", places)
        room = (self.head - places // self.streams) % self.length
        left = np.zeros_like(places)
        for power in reversed(range(int(room.max()).bit_length())):
            further = left + 2**power
            ahead = places + further * self.streams
            same = (further <= room) & (self.field("age", ahead) == ages + further) & self.field("valid", ahead)
            left = np.where(same, further, left)
        return left

    def snapshot(self, chunks: ChunkStore) -> Arrays:
        """Returns the ring's state, after writing the rows that no earlier chunk has."""
        kept_from = max(self.head + 1 - self.length, 0)
        self._chunks = [span for span in self._chunks if span[1] > kept_from]
        for span in self._chunks:
            chunks.keep(_name(*span))
        stride = max(CHUNK_BYTES // (self.streams * self.flat.itemsize), 1)
        starts = range(self._chunks[-1][1] if self._chunks else kept_from, self.head, stride)

        def write(start: int) -> tuple[int, int]:
            end = min(start + stride, self.head)
            chunks.write(_name(start, end), {"rows": raw(self.rows).take(np.arange(start, end) % self.length, 0)})
            return start, end

        with ThreadPoolExecutor(WRITERS) as pool:
            self._chunks += pool.map(write, starts)
        newest = raw(self.rows)[self.head % self.length].copy()
        spans = np.array(self._chunks, np.int64).reshape(-1, 2)
        return {"head": np.array(self.head), "chunks": spans, "newest": newest}

    def restore(self, snapshot: Mapping[str, np.ndarray], chunks: ChunkStore) -> None:
        self.head = int(snapshot["head"])
        self._chunks = [(start, end) for start, end in snapshot["chunks"].tolist()]
        lost = 0
        for start, end in self._chunks:
            arrays = chunks.read(_name(start, end))
            raw(self.rows)[np.arange(start, end) % self.length] = 0 if arrays is None else arrays["rows"]
            if arrays is None:
                self.rows["usable"][(start - 1) % self.length] = False
                lost += (end - start) * self.streams
        raw(self.rows)[self.head % self.length] = snapshot["newest"]
        self._close_margin(np.arange(self.head + 1, self.head + 1 + self.margin) % self.length)
        if lost:
            logger.warning("%d steps of the stored replay are missing or damaged, and are left out.", lost)

    def _close_margin(self, times: np.ndarray) -> None:
        self.rows["valid"][times] = self.rows["usable"][times] = False


def _name(start: int, end: int) -> str:
    return f"{start:012d}-{end:012d}"


def stored_rows(snapshot: Mapping[str, np.ndarray], chunks: ChunkStore, dtype: np.dtype, size: int) -> np.ndarray:
    """Returns the newest `size` rows of a saved ring, its streams one after another."""
    blocks = []
    for start, end in snapshot["chunks"].tolist():
        arrays = chunks.read(_name(start, end))
        if arrays is None:
            raise UsageError("part of its replay is missing or damaged")
        blocks.append(arrays["rows"])
    rows = from_bytes(np.concatenate([*blocks, snapshot["newest"][None]]), dtype)
    rows = rows[-(size // rows.shape[1]) :]
    rows["first"][0] = True
    rows["first"][1:] |= ~rows["valid"][:-1]
    return np.ascontiguousarray(raw(rows).swapaxes(0, 1)).view(dtype).ravel()
