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
    """Their number: None for up to one to a core, and 0 for none but this process."""
    address: str = ""
    step_seconds: float = math.inf
    """What one step of one copy was seen to take."""

    def count(self, copies: int) -> int:
        """Returns the number of workers. By default, each has enough to do to be worth its signals."""
        wanted = self.workers
        if wanted is None:
            worthwhile = copies * self.step_seconds / LEAST_WORK_SECONDS
            wanted = int(min(len(usable_cores()), MOST_AUTOMATIC_WORKERS, worthwhile))
        return min(max(wanted, 1), copies)

    def start(self, make_handler: MakeHandler, size: int, first_copy: int, timeouts: Timeouts, render: bool) -> Any:
        if self.address:
            return RemoteWorker(make_handler, size, first_copy, timeouts, render, self.address)
        if self.workers == 0:
            return LocalWorker(make_handler, size)
        return WorkerProcess(make_handler, size, first_copy, timeouts, render)
