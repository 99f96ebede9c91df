"""A worker on a Ray cluster. An actor there holds an ordinary worker process, and passes its memory to and fro."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from tutelage.envs.faults import Fault
from tutelage.envs.workers.cluster import joined
from tutelage.envs.workers.process import CLOSING_SECONDS, MakeHandler, WorkerProcess, sendable
from tutelage.envs.workers.shared_buffer import Heartbeat, Phase
from tutelage.envs.workers.supervision import Timeouts

LOOK_SECONDS = 0.2


class Relay:
    def __init__(self, setup: bytes, paths: list[str], directory: Path, *arguments: Any) -> None:
        sys.path += [path for path in paths if path not in sys.path]
        if directory.is_dir():
            os.chdir(directory)
        self._arguments = arguments
        self._worker = WorkerProcess(cloudpickle.loads(setup), *arguments)

    def exchange(self, memory: bytes, call: tuple | None) -> tuple[Any, bytes, bool, Timeouts]:
        worker = self._worker
        worker.memory[Heartbeat.SIZE :] = memory
        worker.request(*call) if call else worker.tick()
        return worker.reply(), worker.memory[Heartbeat.SIZE :], worker.alive, self._arguments[2]

    def close(self) -> None:
        self._worker.close()


class RemoteWorker:
    """It reserves no CPU, so that evaluation's workers cannot wait for ever behind training's."""

    def __init__(
        self, make_handler: MakeHandler, size: int, first_copy: int, timeouts: Timeouts, render: bool, address: str
    ) -> None:
        self._ray = joined(address)
        self.memory, self.alive = bytearray(size), True
        self._first_copy, self._timeouts = first_copy, timeouts
        actor = self._ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Relay)
        paths = [path for path in sys.path if not path.startswith((sys.prefix, sys.base_prefix))]
        self._relay = actor.remote(
            sendable(make_handler), paths, Path.cwd(), size, first_copy, replace(timeouts), render
        )
        self._pending: Any = None

    def tick(self) -> None:
        self._pending = self._relay.exchange.remote(bytes(self.memory[Heartbeat.SIZE :]), None)

    def request(self, method: str, *arguments: Any) -> None:
        self._pending = self._relay.exchange.remote(bytes(self.memory[Heartbeat.SIZE :]), (method, *arguments))

    def reply(self) -> Any:
        """The relay keeps the time limits, and Ray notices a node that has gone."""
        try:
            while not self._ray.wait([self._pending], timeout=LOOK_SECONDS)[0]:
                pass  # signals are handled between the waits
            result, memory, self.alive, theirs = self._ray.get(self._pending)
        except self._ray.exceptions.RayError as error:
            self.alive = False
            return Fault(self._first_copy, Phase.WAITING, 0, "its Ray node or actor was lost", str(error))
        self.memory[Heartbeat.SIZE :] = memory
        self._timeouts.slowest = max(self._timeouts.slowest, theirs.slowest)
        self._timeouts.stretch = self._timeouts.stretch if self.alive else theirs.stretch
        return result

    def release(self) -> None:
        self._pending = self._relay.close.remote() if self.alive else None
        self.alive = False

    def close(self) -> None:
        if self.alive:
            self.release()
        if self._pending:
            self._ray.wait([self._pending], timeout=CLOSING_SECONDS + 1)
        self._ray.kill(self._relay)
