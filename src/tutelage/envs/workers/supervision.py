"""How long to wait for an environment, and when to give up on it."""

import logging
import time
from dataclasses import dataclass
from typing import NamedTuple

from tutelage.core.errors import TutelageError, UsageError
from tutelage.envs.faults import Fault
from tutelage.envs.workers.shared_buffer import Phase
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

START_SECONDS = 180.0
SHORTEST_STEP_SECONDS = 20.0
LONGEST_BACK_OFF_SECONDS = 30.0
HEALTHY_ROWS = 100
_STARTING = (Phase.STARTING, Phase.CONSTRUCTION, Phase.FIRST_RESET, Phase.FIRST_STEP, Phase.RENDER)


@dataclass
class Timeouts:
    """Time limits, for each call into an environment, and the number of tries."""

    step_timeout: float | None = None
    start_timeout: float | None = None
    max_restarts: int = 10
    slowest: float = 0.0
    """The longest that a reset or step has taken."""
    stretch: float = 1.0
    """A factor on the limits that the user did not set. A time-out doubles it, in case the call was just slow."""

    def limit(self, phase: Phase) -> float:
        if phase not in _STARTING:
            return self.step_timeout or self.stretch * max(SHORTEST_STEP_SECONDS, 10 * self.slowest)
        usual = max(10 * self.step_timeout, 10.0) if self.step_timeout else START_SECONDS
        return self.start_timeout or self.stretch * usual

    def record(self, phase: Phase, seconds: float) -> None:
        if phase not in (Phase.STARTING, Phase.CONSTRUCTION):
            self.slowest = max(self.slowest, seconds)

    def expired(self, phase: Phase) -> str:
        """Counts a time-out and describes it."""
        setting = option("start_timeout" if phase in _STARTING else "step_timeout")
        description = f"it hung: no answer within {self.limit(phase):g} s (see {setting})"
        self.stretch = min(2 * self.stretch, 8.0)
        return description


class _Streak(NamedTuple):
    length: int
    latest: Fault
    row: int
    time: float


class Supervisor:
    """Reports faults, and stops the run when one copy fails again and again without getting anywhere."""

    def __init__(self, name: str, timeouts: Timeouts, endless_progress: bool) -> None:
        self.name = name
        self.timeouts = timeouts
        self.endless_progress = endless_progress
        """Whether many good rows count as getting somewhere. An evaluation needs whole episodes."""
        self._have_worked: set[int] = set()
        self.streaks: dict[int, _Streak] = {}
        self._shown: set[tuple] = set()

    def finished_episode(self, copy: int) -> None:
        self._have_worked.add(copy)
        if self.streaks.pop(copy, None):
            self.timeouts.stretch = 1.0

    def failed(self, fault: Fault, row: int, advice: str = "") -> float:
        """Counts a fault at the source's `row`. Returns the seconds to wait before trying again."""
        streak = self.streaks.get(fault.copy)
        if row - (streak.row if streak else 0) >= HEALTHY_ROWS:
            self._have_worked.add(fault.copy)
            same_place = streak and fault.step and fault.step == streak.latest.step
            if self.endless_progress and not same_place:
                streak = None
        count = streak.length + 1 if streak else 1
        now = time.monotonic()
        self.streaks[fault.copy] = _Streak(count, fault, row, now)

        has_worked = fault.copy in self._have_worked
        tries = self.timeouts.max_restarts + 1
        if fault.timed_out and not has_worked:
            tries = min(tries, 2)
        if count >= tries:
            times = f" {count} times in a row, last" if count > 1 else ""
            message = f"Copy {fault.copy} of {self.name} failed{times} {fault.place}: {_sentence(fault)}{advice}"
            raise (UsageError if fault.bad_input else TutelageError)(f"{message}\n{fault.stack}".rstrip())
        self._report(fault)

        # Counting from the copy's previous fault lets the waits of copies that fail together overlap.
        back_off = min(0.004 * 2.5 ** min(count, 20), LONGEST_BACK_OFF_SECONDS if has_worked else 0.1)
        return max(streak.time + back_off - now, 0.0) if streak else 0.0

    def _report(self, fault: Fault) -> None:
        frames = tuple(line for line in fault.stack.splitlines() if "File" in line)
        kind = (fault.cause.partition(":")[0], frames)
        stack = "" if kind in self._shown else fault.stack
        if stack:
            self._shown.add(kind)
        message = f"Copy {fault.copy} of {self.name} failed {fault.place}: {_sentence(fault)} Starting it again."
        logger.warning("%s", f"{message}\n{stack}".rstrip())


def _sentence(fault: Fault) -> str:
    return fault.cause if fault.cause.endswith((".", "?")) else f"{fault.cause}."
