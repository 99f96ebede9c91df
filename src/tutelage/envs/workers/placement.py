"""Where an environment's copies run: in this process, in others, or on a Ray cluster."""

from typing import Any, NamedTuple

from tutelage.envs.workers.process import LocalWorker, MakeHandler, WorkerProcess
from tutelage.envs.workers.remote import RemoteWorker
from tutelage.envs.workers.supervision import Timeouts
from tutelage.util.resources import usable_cores

MOST_AUTOMATIC_WORKERS = 8


class WorkerPlacement(NamedTuple):
    """How many workers to start, and the address of any Ray cluster to start them on."""

    workers: int | None
    """Their number: None for one to a core, and 0 for none but this process."""
    address: str = ""

    def count(self, copies: int) -> int:
        wanted = min(len(usable_cores()), MOST_AUTOMATIC_WORKERS) if self.workers is None else self.workers
        return min(max(wanted, 1), copies)

    def start(self, make_handler: MakeHandler, size: int, first_copy: int, timeouts: Timeouts, render: bool) -> Any:
        if self.address:
            return RemoteWorker(make_handler, size, first_copy, timeouts, render, self.address)
        if self.workers == 0:
            return LocalWorker(make_handler, size)
        return WorkerProcess(make_handler, size, first_copy, timeouts, render)
