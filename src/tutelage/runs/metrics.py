"""Rows of metrics, in metrics.jsonl and as TensorBoard events."""

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tutelage.core.files import FORMAT, require_known_format, write_atomically

Row = dict[str, float]
EVENTS = "events.out.tfevents."


def read_rows(path: Path) -> list[Row]:
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            row = json.loads(line)
        except ValueError:  # cut short by a crash
            continue
        require_known_format(row.pop("format", None), path)
        rows.append(row)
    return rows


class MetricsLog:
    """Starts from the rows that a checkpoint had, so that a resumed run neither repeats nor skips one."""

    def __init__(self, path: Path, rows: list[Row]) -> None:
        write_atomically(path, b"".join(map(_line, rows)))
        for stale in path.parent.glob(f"{EVENTS}*.tutelage"):
            stale.unlink()
        self._lines = path.open("ab")
        self._events = RecordWriter((path.parent / f"{EVENTS}{time.time_ns()}.tutelage").open("wb"))
        self._events.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        self._origin = time.time() - (rows[-1].get("time/seconds", 0) if rows else 0)
        for row in rows:
            self._add_event(row)
        self._events.flush()

    def write(self, row: Mapping[str, float]) -> None:
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        self._lines.write(_line(row))
        self._lines.flush()
        self._add_event(row)
        self._events.flush()

    def sync(self) -> None:
        os.fsync(self._lines.fileno())

    def close(self) -> None:
        for file in (self._lines, self._events):
            with contextlib.suppress(OSError):  # every row was flushed, so any failure has been reported
                file.close()

    def _add_event(self, row: Mapping[str, float]) -> None:
        event = Event(wall_time=self._origin + row.get("time/seconds", 0), step=int(row["step"]))
        for name in sorted(row.keys() - {"step"}):
            event.summary.value.add(tag=name, simple_value=row[name])
        self._events.write(event.SerializeToString())


def _line(row: Mapping[str, float]) -> bytes:
    return json.dumps({**row, "format": FORMAT}).encode() + b"\n"
