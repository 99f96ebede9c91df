"""A supervised copy of an environment that is kept for calls to its other methods."""

import functools
import time
from collections.abc import Callable
from typing import Any

from tutelage.envs.config import Recipe
from tutelage.envs.faults import Fault
from tutelage.envs.workers.placement import Site
from tutelage.envs.workers.process import MakeHost
from tutelage.envs.workers.shared_buffer import Heartbeat
from tutelage.envs.workers.supervision import Patience, Supervisor
from tutelage.util import interrupts


class Service:
    """Runs a host's methods in a worker, which is replaced when it fails. `host` takes memory and a recipe."""

    def __init__(self, host: Callable[..., Any], recipe: Recipe, patience: Patience, site: Site, name: str) -> None:
        make_host: MakeHost = functools.partial(host, recipe=recipe)
        self._start = functools.partial(site.start, make_host, Heartbeat.SIZE, 0, patience, recipe.render)
        self._supervisor = Supervisor(name, patience, endless_progress=False)
        self._worker: Any = None

    def attempt(self, method: str, *arguments: Any) -> Any:
        """The method's result, or its fault."""
        if self._worker is None or not self._worker.alive:
            self._worker = self._start()
        self._worker.request(method, *arguments)
        return self._worker.reply()

    def call(self, method: str, *arguments: Any) -> Any:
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
