"""How a parent and a worker signal each other: one byte for a step, and pickled messages for the rest."""

import os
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

    Between polls it yields, in case the other side is waiting for this very core. On a busy machine that hands a whole
    time slice to another program, so after each spin in vain, twice as many waits go straight to sleep.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._pause = 0.0
        self._left_to_skip = 0

    def spin(self, poller: "select.poll") -> bool:
        """Returns whether a byte has come."""
        if self._left_to_skip:
            self._left_to_skip -= 1
            return False
        deadline = time.perf_counter() + self._seconds
        while not poller.poll(0):
            os.sched_yield()
            if time.perf_counter() > deadline:
                self._left_to_skip = int(self._pause)
                self._pause = min(2 * self._pause + 1, MOST_SKIPPED_SPINS)
                return False
        self._pause *= 0.9
        return True
