"""What it takes to bring a Gymnasium environment back into the middle of an episode.

Environments cannot be saved: pickling a MuJoCo one silently resets its physics. But an episode's seed
and actions lead to the same place again, and a checksum of each row shows whether they did.
"""

from collections.abc import Mapping

import numpy as np

LONGEST_EPISODE = 30_000
"""Rows kept for one episode. A longer one starts anew when the run resumes."""


class Journal:
    """For each copy, an entry for each row of its current episode: the action before it, and its checksum."""

    def __init__(self, copies: int, action_size: int) -> None:
        self._width = action_size + 1
        self._entries = [bytearray() for _ in range(copies)]
        self._lengths = np.zeros(copies, np.int64)

    def add(self, actions: np.ndarray, records: np.ndarray) -> None:
        """Takes T rows of actions and the T rows of records that followed them."""
        entries = np.concatenate([actions.view(np.uint32), records["checksum"][..., None]], -1)
        ended = records["last"] | ~records["valid"]
        breaks = np.arange(1, len(records) + 1)[:, None] * ended
        starts = np.maximum(breaks, np.arange(len(records))[:, None] * records["first"]).max(0)
        anew = (ended | records["first"]).any(0)
        self._lengths = np.where(anew, 0, self._lengths) + len(records) - starts
        for copy, kept in enumerate(self._entries):
            if anew[copy] or self._lengths[copy] > LONGEST_EPISODE:
                kept.clear()
            if self._lengths[copy] <= LONGEST_EPISODE:
                kept += entries[starts[copy] :, copy].tobytes()

    def episodes(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The actions and checksums of each episode under way that was kept."""
        tables = {copy: self._table(kept) for copy, kept in enumerate(self._entries) if kept}
        return {copy: (table[1:, :-1].view(np.float32), table[:, -1]) for copy, table in tables.items()}

    def too_long(self) -> list[int]:
        return np.flatnonzero(self._lengths > LONGEST_EPISODE).tolist()

    def snapshot(self) -> dict[str, np.ndarray]:
        return {"lengths": self._lengths.copy(), "entries": self._table(b"".join(self._entries))}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._lengths = snapshot["lengths"].copy()
        ends = np.cumsum(np.where(self._lengths > LONGEST_EPISODE, 0, self._lengths))
        self._entries = [bytearray(table.tobytes()) for table in np.split(snapshot["entries"], ends[:-1])]

    def _table(self, entries: bytes | bytearray) -> np.ndarray:
        return np.frombuffer(bytes(entries), np.uint32).reshape(-1, self._width)
