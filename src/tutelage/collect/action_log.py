"""What it takes to bring a Gymnasium environment back into the middle of an episode.

Environments cannot be saved: pickling a MuJoCo one silently resets its physics. But an episode's seed
and actions lead to the same place again, and a checksum of each row shows whether they did.
"""

from collections.abc import Mapping

import numpy as np

LONGEST_EPISODE = 30_000
"""The most rows that are kept for one episode. A longer one starts anew when the run resumes."""
ROWS_AT_A_TIME = 128


class ActionLog:
    """A log of each copy's current episode, with an entry for each row: the action before it, and its checksum."""

    def __init__(self, copies: int, action_size: int) -> None:
        self._width = action_size + 1
        self._entries = [bytearray() for _ in range(copies)]
        self._lengths = np.zeros(copies, np.int64)
        self._pending: list[tuple[np.ndarray, ...]] = []

    def add(self, actions: np.ndarray, records: np.ndarray) -> None:
        """Logs T rows of actions and the T rows of records that followed them."""
        ended = records["last"] | ~records["valid"]
        self._pending.append((actions, records["checksum"].copy(), ended, records["first"].copy()))
        if len(self._pending) * len(actions) >= ROWS_AT_A_TIME:
            self._flush()

    def _flush(self) -> None:
        if not self._pending:
            return
        actions, checksums, ended, first = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending = []
        entries = np.concatenate([actions.view(np.uint32), checksums[..., None]], -1)
        rows = np.arange(len(entries))[:, None]
        starts = np.maximum((rows + 1) * ended, rows * first).max(0)
        anew = (ended | first).any(0)
        self._lengths = np.where(anew, 0, self._lengths) + len(entries) - starts
        for copy, kept in enumerate(self._entries):
            if anew[copy] or self._lengths[copy] > LONGEST_EPISODE:
                kept.clear()
            if self._lengths[copy] <= LONGEST_EPISODE:
                kept += entries[starts[copy] :, copy].tobytes()

    def episodes(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Returns, after `restore`, the actions and checksums of each episode under way that was kept."""
        tables = {copy: self._table(kept) for copy, kept in enumerate(self._entries) if kept}
        return {copy: (table[1:, :-1].view(np.float32), table[:, -1]) for copy, table in tables.items()}

    def too_long(self) -> list[int]:
        return np.flatnonzero(self._lengths > LONGEST_EPISODE).tolist()

    def snapshot(self) -> dict[str, np.ndarray]:
        self._flush()
        return {"lengths": self._lengths.copy(), "entries": self._table(b"".join(self._entries))}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._lengths = snapshot["lengths"].copy()
        ends = np.cumsum(np.where(self._lengths > LONGEST_EPISODE, 0, self._lengths))
        self._entries = [bytearray(table.tobytes()) for table in np.split(snapshot["entries"], ends[:-1])]

    def _table(self, entries: bytes | bytearray) -> np.ndarray:
        return np.frombuffer(bytes(entries), np.uint32).reshape(-1, self._width)
