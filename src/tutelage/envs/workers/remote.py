"""A worker on a Ray cluster. An actor there holds an ordinary worker process, and passes its memory to and fro."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from tutelage.envs.faults import Fault
from tutelage.envs.workers.cluster import joined
from tutelage.envs.workers.process import CLOSING_SECONDS, MakeHandler, WorkerProcess, sendable
from tutelage.envs.workers.shared_buffer import Heartbeat, Phase
from tutelage.envs.workers.supervision import Timeouts

POLL_SECONDS = 0.2


class Relay:
    """The Ray actor that holds a worker process."""

    def __init__(self, setup: bytes, paths: list[str], directory: Path, *arguments: Any) -> None:
        sys.path += [path for path in paths if path not in sys.path]
        if directory.is_dir():
            os.chdir(directory)
        self._worker = WorkerProcess(cloudpickle.loads(setup), *arguments)

    def exchange(self, memory: bytes, call: tuple | None) -> tuple[Any, bytes, bool, Timeouts]:
        worker = self._worker
        worker.memory[Heartbeat.SIZE :] = memory
        if call:
            worker.request(*call)
        else:
            worker.tick()
        return worker.reply(), worker.memory[Heartbeat.SIZE :], worker.alive, worker.timeouts

    def close(self) -> None:
        self._worker.close()


class RemoteWorker:
    """The parent's handle on a relay. It reserves no CPU, or evaluation could wait for ever behind training."""

    def __init__(
        self, make_handler: MakeHandler, size: int, first_copy: int, timeouts: Timeouts, render: bool, address: str
    ) -> None:
        self._ray = joined(address)
        self.memory = bytearray(size)
        self.alive = True
        self._first_copy = first_copy
        self._timeouts = timeouts
        actor = self._ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Relay)
        paths = [path for path in sys.path if not path.startswith((sys.prefix, sys.base_prefix))]
        setup = sendable(make_handler)
        self._relay = actor.remote(setup, paths, Path.cwd(), size, first_copy, replace(timeouts), render)
        self._pending: Any = None

    def tick(self) -> None:
        self._pending = self._relay.exchange.remote(bytes(self.memory[Heartbeat.SIZE :]), None)

    def request(self, method: str, *arguments: Any) -> None:
        self._pending = self._relay.exchange.remote(bytes(self.memory[Heartbeat.SIZE :]), (method, *arguments))

    @staticmethod
    def answered(workers: Sequence["RemoteWorker"], seconds: float | None) -> list["RemoteWorker"]:
        """Waits for some of these workers to have a reply, and returns them. With `seconds`, it may return none."""
        pending = [worker._pending for worker in workers]
        while not (ready := workers[0]._ray.wait(pending, timeout=seconds or POLL_SECONDS)[0]) and seconds is None:
            pass  # signals are handled between the waits
        return [worker for worker in workers if worker._pending in ready]

    def reply(self) -> Any:
        """Returns the answer, or a fault. The relay enforces the time-outs, and Ray notices a node that has gone."""
        try:
            self.answered([self], None)
            result, memory, self.alive, relay_timeouts = self._ray.get(self._pending)
        except self._ray.exceptions.RayError as error:
            self.alive = False
            return Fault(self._first_copy, Phase.WAITING, 0, "its Ray node or actor was lost", str(error))
        self.memory[Heartbeat.SIZE :] = memory
        self._timeouts.slowest = max(self._timeouts.slowest, relay_timeouts.slowest)
        if not self.alive:
            self._timeouts.stretch = relay_timeouts.stretch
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
