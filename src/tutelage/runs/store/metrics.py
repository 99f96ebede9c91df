"""Rows of metrics, in metrics.jsonl and as TensorBoard events."""

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from tutelage.util.files import FORMAT, require_known_format, write_atomically

Row = dict[str, float]
RETURN = "episode/return"
EVENTS = "events.out.tfevents."


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    rows = []
    for line in path.read_bytes().splitlines():
        try:
            row = json.loads(line)
        except ValueError:  # cut short by a crash
            continue
        require_known_format(row.pop("format", None), path)
        rows.append(row)
    return rows


class MetricsLog:
    """The writer of metrics. It starts from a checkpoint's rows, so a resumed run neither repeats nor skips one."""

    def __init__(self, path: Path, rows: list[Row]) -> None:
        write_atomically(path, b"".join(map(_line, rows)))
        self.returns = [{RETURN: row[RETURN]} for row in rows if RETURN in row]
        """The rows so far in which an episode ended, with their return alone."""
        self._lines = path.open("ab")
        # A TensorBoard that is open stalls if the file that it reads goes away, and moves on only to a later name.
        stamps = [file.name.split(".")[-2] for file in path.parent.glob(f"{EVENTS}*.tutelage")]
        earlier = [int(stamp) for stamp in stamps if stamp.isdecimal()]
        stamp = max(time.time_ns(), max(earlier, default=0) + 1)
        self._event_file = (path.parent / f"{EVENTS}{stamp}.tutelage").open("wb")
        self._events = RecordWriter(self._event_file)
        self._events.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        self._origin = time.time() - (rows[-1].get("time/seconds", 0) if rows else 0)
        if earlier:
            self._drop_events_after(int(rows[-1]["step"]) if rows else 0)
        else:
            for row in rows:
                self._add_event(row)
        self._events.flush()

    def write(self, row: Mapping[str, float]) -> None:
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        if RETURN in row:
            self.returns.append({RETURN: row[RETURN]})
        self._lines.write(_line(row))
        self._lines.flush()
        self._add_event(row)
        self._events.flush()

    def sync(self) -> None:
        os.fsync(self._lines.fileno())
        os.fsync(self._event_file.fileno())

    def close(self) -> None:
        for file in (self._lines, self._events):
            with contextlib.suppress(OSError):  # every row was flushed, so any failure has been reported
                file.close()

    def _drop_events_after(self, step: int) -> None:
        """Tells TensorBoard that the run starts again here. It passes over the first such event, so there are two."""
        start = Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        for _ in range(2):
            self._events.write(start.SerializeToString())

    def _add_event(self, row: Mapping[str, float]) -> None:
        event = Event(wall_time=self._origin + row.get("time/seconds", 0), step=int(row["step"]))
        for name in sorted(row.keys() - {"step"}):
            event.summary.value.add(tag=name, simple_value=row[name])
        self._events.write(event.SerializeToString())


def _line(row: Mapping[str, float]) -> bytes:
    return json.dumps({**row, "format": FORMAT}).encode() + b"\n"
