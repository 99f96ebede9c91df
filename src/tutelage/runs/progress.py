"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import datetime
import sys
import time
from collections import deque
from collections.abc import Mapping

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_UPDATES = 0.25


class Display:
    def __init__(self, total: int, shown: bool) -> None:
        self._total = total
        self._shown = shown
        self._scores: dict[str, float] = {}
        self._recent: deque[tuple[float, int]] = deque(maxlen=120)
        self._printed_at = time.monotonic()
        self._bar: Progress | None = None
        if shown and sys.stderr.isatty():
            columns = (BarColumn(20), TextColumn("{task.description}", markup=False))
            self._bar = Progress(
                *columns,
                console=Console(stderr=True),
                refresh_per_second=4,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._task = self._bar.add_task("starting", total=total)

    def __enter__(self) -> "Display":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, message: str) -> None:
        if self._shown:
            print(message, file=sys.stderr)

    def note(self, row: Mapping[str, float]) -> None:
        for label, name in (("return", "episode/return"), ("eval", "eval/return")):
            if name in row:
                self._scores[label] = row[name]

    def update(self, steps: int, final: bool = False) -> None:
        now = time.monotonic()
        if not final and self._recent and now - self._recent[-1][0] < SECONDS_BETWEEN_UPDATES:
            return
        self._recent.append((now, steps))
        if self._bar:
            self._bar.update(self._task, completed=steps, description=self._line(steps, now))
        elif final or now - self._printed_at >= SECONDS_BETWEEN_LINES:
            self._printed_at = now
            self.say(self._line(steps, now))

    def _line(self, steps: int, now: float) -> str:
        parts = [f"{_short(steps)}/{_short(self._total)}"]
        parts += [f"{label} {score:.4g}" for label, score in sorted(self._scores.items(), reverse=True)]
        then, before = self._recent[0]
        if steps > before:
            rate = (steps - before) / (now - then)
            left = datetime.timedelta(seconds=round(min(max(self._total - steps, 0) / rate, 1e10)))
            parts += [f"{_short(rate)} steps/s", f"{left} left"]
        return "  ".join(parts)


def _short(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= 0.9995 * size:
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}"
