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


def spin(poller: "select.poll", seconds: float) -> bool:
    """Busy-waits for a byte, and returns whether one came. Waking a core takes longer than a cheap step."""
    deadline = time.perf_counter() + seconds
    while not poller.poll(0):
        if time.perf_counter() > deadline:
            return False
        os.sched_yield()
    return True
