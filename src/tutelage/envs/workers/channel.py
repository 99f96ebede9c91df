"""How a parent and a worker signal each other: one byte for a step, and pickled messages for the rest."""

import select
import time

TICK = b"t"
"""The parent's order to step every copy, and the worker's answer when it has nothing to report."""
MESSAGE = b"m"
"""The sign that a pickled message follows."""

# A worker waits only as long as acting takes, or it would slow the parent's learning down.
PARENT_SPIN_SECONDS = 0.002
WORKER_SPIN_SECONDS = 0.0004
MOST_SKIPPED_SPINS = 1024


class Spinner:
    """Busy-waits for a byte, since waking a core from sleep takes longer than a cheap environment's step.

    On a busy machine the other side may be waiting for this very core, so spinning only delays it. After each spin in
    vain, twice as many waits therefore go straight to sleep. Yielding would be worse: it hands a whole time slice over.
    """

    def __init__(self, poller: "select.poll", seconds: float) -> None:
        self._poller = poller
        self._seconds = seconds
        self._pause = 0.0
        self._left_to_skip = 0

    def spin(self) -> bool:
        """Returns whether a byte has come."""
        if self._left_to_skip:
            self._left_to_skip -= 1
            return False
        deadline = time.perf_counter() + self._seconds
        while not self._poller.poll(0):
            if time.perf_counter() > deadline:
                self._left_to_skip = int(self._pause)
                self._pause = min(2 * self._pause + 1, MOST_SKIPPED_SPINS)
                return False
        self._pause *= 0.9
        return True
