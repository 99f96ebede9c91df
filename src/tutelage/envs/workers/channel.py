"""How a parent and a worker signal each other: one byte for a step, and pickled messages for the rest."""

import os
import select
import time

TICK = b"t"
"""From the parent: step every copy. From the worker: done, with nothing to report."""
MESSAGE = b"m"
"""A message follows."""

# A worker waits only as long as acting takes, or it would slow the parent's learning down.
PARENT_SPIN_SECONDS = 0.002
WORKER_SPIN_SECONDS = 0.0004


def spin(poller: "select.poll", seconds: float) -> bool:
    """Whether a byte comes very soon. Waking a core from sleep takes longer than a cheap environment's step."""
    deadline = time.perf_counter() + seconds
    while not poller.poll(0):
        if time.perf_counter() > deadline:
            return False
        os.sched_yield()
    return True
