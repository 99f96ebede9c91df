"""How a parent and a worker signal each other: one byte for a step, and pickled messages for the rest."""

import os
import select
import time

TICK = b"t"
"""From the parent: step every copy. From the worker: done, with nothing to report."""
MESSAGE = b"m"
"""A message follows."""

SPIN_SECONDS = 0.002


def spin(poller: "select.poll") -> bool:
    """Whether a byte comes very soon. Waking a core from sleep takes longer than a cheap environment's step."""
    deadline = time.perf_counter() + SPIN_SECONDS
    while not poller.poll(0):
        if time.perf_counter() > deadline:
            return False
        os.sched_yield()
    return True
