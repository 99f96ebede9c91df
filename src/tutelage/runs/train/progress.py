"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import datetime
import sys
import time
from collections import deque
from collections.abc import Mapping

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tutelage.runs.train.counters import REWARD_PER_STEP, seems_endless

SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_UPDATES = 0.25


class Display:
    """Shows a run's steps, latest returns and speed."""

    def __init__(self, total: int, shown: bool) -> None:
        self._total = total
        self._shown = shown
        self._scores: dict[str, float] = {}
        self._return_at = 0.0
        self._recent: deque[tuple[float, int]] = deque(maxlen=120)
        self._printed_at = time.monotonic()
        self._bar: Progress | None = None
        if shown and sys.stderr.isatty():
            columns = (BarColumn(20), TextColumn("{task.description}", markup=False))
            console = Console(stderr=True)
            self._bar = Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=sys.stdout.isatty())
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
        if "episode/return" in row:
            self._return_at = row["step"]
        if REWARD_PER_STEP in row and seems_endless(self._return_at, row["step"]):
            self._scores["reward/step"] = row[REWARD_PER_STEP]
        else:
            self._scores.pop("reward/step", None)

    def update(self, steps: int, final: bool = False) -> None:
        now = time.monotonic()
        if not final and self._recent and now - self._recent[-1][0] < SECONDS_BETWEEN_UPDATES:
            return
        self._recent.append((now, steps))
        self._show(steps, self._pace(steps, now), final)

    def evaluating(self, steps: int, finished: int, episodes: int, steps_played: int) -> None:
        """Shows how far the evaluation at `steps` has come."""
        self._show(steps, [f"evaluating: {finished}/{episodes} episodes, {_short(steps_played)} steps"])

    def _show(self, steps: int, details: list[str], final: bool = False) -> None:
        scores = [f"{label} {score:.4g}" for label, score in sorted(self._scores.items(), reverse=True)]
        line = "  ".join([f"{_short(steps)}/{_short(self._total)}", *scores, *details])
        if self._bar:
            self._bar.update(self._task, completed=steps, description=line)
        elif final or time.monotonic() - self._printed_at >= SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            self.say(line)

    def _pace(self, steps: int, now: float) -> list[str]:
        then, before = self._recent[0]
        if steps <= before:
            return []
        rate = (steps - before) / (now - then)
        left = datetime.timedelta(seconds=round(min(max(self._total - steps, 0) / rate, 1e10)))
        return [f"{_short(rate)} steps/s", f"{left} left"]


def _short(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= 0.9995 * size:
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}"
