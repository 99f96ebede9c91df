"""How long an environment's calls take, and whether it computes or waits meanwhile."""

import math
import time

import numpy as np

LEAST_BUSY_SHARE = 0.01


class CallTimer:
    """A context that notes the wall time and the processor time of each call made in it."""

    def __init__(self) -> None:
        self.calls: list[tuple[float, float]] = []

    def __enter__(self) -> None:
        self._started = time.perf_counter(), time.process_time()

    def __exit__(self, *_: object) -> None:
        self.calls.append((time.perf_counter() - self._started[0], time.process_time() - self._started[1]))


def pace(steps: CallTimer, resets: CallTimer) -> tuple[float, float]:
    """Returns the typical seconds of a step with its share of a reset, and the share of those spent computing."""
    if not steps.calls:
        return math.inf, 1.0
    typical = np.median(steps.calls, 0)
    if resets.calls:
        typical += np.min(resets.calls, 0) * len(resets.calls) / len(steps.calls)
    wall, processor = typical.tolist()
    return wall, min(max(processor / wall, LEAST_BUSY_SHARE), 1.0)
