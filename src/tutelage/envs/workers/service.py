"""A supervised copy of an environment that is kept for calls to its other methods."""

import functools
import time
from collections.abc import Callable
from typing import Any

from tutelage.envs.config import EnvConfig
from tutelage.envs.faults import Fault
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.shared_buffer import Heartbeat
from tutelage.envs.workers.supervision import Supervisor, Timeouts
from tutelage.util import interrupts


class Service:
    """Runs a handler's methods in a worker that is replaced when it fails. `handler` takes memory and `env_config`."""

    def __init__(
        self, handler: Callable, env_config: EnvConfig, timeouts: Timeouts, placement: WorkerPlacement, name: str
    ) -> None:
        make_handler = functools.partial(handler, env_config=env_config)
        self._start = functools.partial(placement.start, make_handler, Heartbeat.SIZE, 0, timeouts, env_config.render)
        self._supervisor = Supervisor(name, timeouts, endless_progress=False)
        self._worker: Any = None

    def attempt(self, method: str, *arguments: Any) -> Any:
        """Calls a method once, and returns its result or its fault."""
        if self._worker is None or not self._worker.alive:
            self._worker = self._start()
        self._worker.request(method, *arguments)
        return self._worker.reply()

    def call(self, method: str, *arguments: Any) -> Any:
        """Returns a method's result, trying again after each fault."""
        while isinstance(result := self.attempt(method, *arguments), Fault):
            interrupts.deliver()  # a signal is otherwise held back through every retry
            self.recover(result)
        self._supervisor.finished_episode(0)
        return result

    def recover(self, fault: Fault) -> None:
        """Reports a fault and backs off, or raises if there have been too many."""
        time.sleep(self._supervisor.failed(fault, row=0))

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
