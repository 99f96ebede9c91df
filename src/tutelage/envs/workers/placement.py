"""Where an environment's copies run: in this process, in others, or on a Ray cluster."""

import math
from typing import Any, NamedTuple

from tutelage.envs.workers.process import LocalWorker, MakeHandler, WorkerProcess
from tutelage.envs.workers.remote import RemoteWorker
from tutelage.envs.workers.supervision import Timeouts
from tutelage.util.resources import usable_cores

MOST_AUTOMATIC_WORKERS = 8
LEAST_WORK_SECONDS = 150e-6


class WorkerPlacement(NamedTuple):
    """How many workers to start, and the address of any Ray cluster to start them on."""

    workers: int | None
    """Their number: None for enough to keep the cores busy, and 0 for none but this process."""
    address: str = ""
    step_seconds: float = math.inf
    """What one step of one copy was seen to take, with its share of a reset."""
    busy_share: float = 1.0
    """How much of that time it kept a core busy. The rest is spent waiting, as for a simulator over a socket."""

    def count(self, copies: int) -> int:
        """Returns the number of workers. By default, each has enough to do to be worth its signals."""
        wanted = self.workers
        if wanted is None:
            worthwhile = copies * self.step_seconds / LEAST_WORK_SECONDS
            affordable = len(usable_cores()) * max(int(1 / self.busy_share), 1)
            wanted = int(min(affordable, MOST_AUTOMATIC_WORKERS, worthwhile))
        return min(max(wanted, 1), copies)

    def start(self, make_handler: MakeHandler, size: int, first_copy: int, timeouts: Timeouts, render: bool) -> Any:
        if self.address:
            return RemoteWorker(make_handler, size, first_copy, timeouts, render, self.address)
        if self.workers == 0:
            return LocalWorker(make_handler, size)
        return WorkerProcess(make_handler, size, first_copy, timeouts, render)
