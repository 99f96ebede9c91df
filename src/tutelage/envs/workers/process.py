"""The parent's handle on a worker, in a process of its own or in this one."""

import contextlib
import mmap
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tutelage.core.errors import UsageError
from tutelage.envs.faults import Fault
from tutelage.envs.workers.channel import MESSAGE, PARENT_SPIN_SECONDS, TICK, Spinner
from tutelage.envs.workers.main import call
from tutelage.envs.workers.shared_buffer import Heartbeat, Phase
from tutelage.envs.workers.supervision import Timeouts
from tutelage.util.directories import OpenDirectory
from tutelage.util.processes import take_process, worker_variables
from tutelage.util.spelling import option

MakeHandler = Callable[[Any], Any]
"""Makes the object whose methods the worker runs, from the shared memory."""

CLOSING_SECONDS = 5
POLL_MILLISECONDS = 100


class LocalWorker:
    """A worker in this process, where a debugger reaches it. It cannot outlive a crash or a hang."""

    alive = True

    def __init__(self, make_handler: MakeHandler, size: int) -> None:
        from tutelage.util.jax_setup.jax_settings import users_settings  # not above, where a Ray relay would import JAX

        self.memory = bytearray(size)
        self._users_settings = users_settings
        self._outside = OpenDirectory()
        self._inside: OpenDirectory | None = None
        self._handler = self._call(make_handler, self.memory)
        self._result: Any = None

    def tick(self) -> None:
        self._result = self._call(self._handler.tick)

    def request(self, method: str, *arguments: Any) -> None:
        self._result = self._call(call, self._handler, Heartbeat(self.memory), method, arguments)

    @staticmethod
    def answered(workers: Sequence["LocalWorker"], seconds: float | None) -> list["LocalWorker"]:
        return list(workers)

    def reply(self) -> Any:
        return self._result

    def release(self) -> None:
        self.close()

    def close(self) -> None:
        self._call(self._handler.close)

    def _call(self, function: Callable, *arguments: Any) -> Any:
        """Calls a function with the environments' own working directory and the user's JAX settings."""
        if not self._outside.is_at("."):
            self._outside = OpenDirectory()
        try:
            if self._inside:
                self._inside.enter()
            with self._users_settings():
                return function(*arguments)
        finally:
            self._inside = None if self._outside.is_at(".") else OpenDirectory()
            if self._inside:
                self._outside.enter()


class WorkerProcess:
    """A worker in its own process. The shared files have no name, so nothing is left behind however the parent ends."""

    def __init__(self, make_handler: MakeHandler, size: int, first_copy: int, timeouts: Timeouts, render: bool) -> None:
        # A process that was started in advance takes on this one's surroundings as they are now.
        self._setup: tuple | None = (os.getcwd(), worker_variables(render), list(sys.path), sendable(make_handler))  # noqa: PTH109
        self.timeouts = timeouts
        self._process, self._guardian, self._descriptor, shared, self._stacks = take_process()
        with shared:
            shared.write(bytes(size))
            shared.flush()
            self.memory = mmap.mmap(shared.fileno(), size)
        self._heartbeat = Heartbeat(self.memory)
        self._heartbeat.mark(first_copy, Phase.STARTING, 0)
        self._channel = Connection(self._descriptor)
        self._poller = select.poll()
        self._poller.register(self._descriptor, select.POLLIN)
        self._spinner = Spinner(PARENT_SPIN_SECONDS)
        self._watched: tuple | None = None
        """The heartbeat when the worker was last looked at, during the present call."""
        self._waited = 0.0
        self._fault: Fault | None = None
        self.spins = True
        """Whether a wait for its reply may keep a core busy."""
        self.alive = True

    def tick(self) -> None:
        self._send(TICK)

    def request(self, method: str, *arguments: Any) -> None:
        self._send(MESSAGE, (method, arguments))

    @staticmethod
    def answered(workers: Sequence["WorkerProcess"], seconds: float | None) -> list["WorkerProcess"]:
        """Waits for some of these workers to have a reply, and returns them. With `seconds`, it may return none."""
        poller = select.poll()
        for worker in workers:
            poller.register(worker._descriptor, select.POLLIN)
        if workers[0].spins:
            workers[0]._spinner.spin(poller)
        while not (events := dict(poller.poll(POLL_MILLISECONDS if seconds is None else 1000 * seconds))):
            if seconds is not None:
                return []
            if failed := [worker for worker in workers if worker._has_failed()]:
                return failed
        return [worker for worker in workers if worker._descriptor in events]

    def reply(self) -> Any:
        """Returns the answer to the last tick or request, or the fault that ended the worker."""
        if not self._fault and not (self.spins and self._spinner.spin(self._poller)):
            while not self._poller.poll(POLL_MILLISECONDS) and not self._has_failed():
                pass
        if self._fault:
            return self._fault
        if self._watched:
            self.timeouts.record(self._watched[1], self._waited)
            self._watched = None
        try:
            signal_byte = os.read(self._descriptor, 1)
            if signal_byte:
                return () if signal_byte == TICK else self._channel.recv()
        except (EOFError, OSError):
            pass
        return self._died()

    def release(self) -> None:
        """Tells the worker to close its environments and end."""
        self._channel.close()

    def close(self, grace: float = CLOSING_SECONDS) -> None:
        self.release()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        if self.alive:
            self.alive = False
            os.killpg(self._guardian.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._guardian.communicate()
        self._stacks.close()

    def _send(self, signal_byte: bytes, message: Any = None) -> None:
        try:
            if self._setup:
                setup, self._setup = self._setup, None
                self._channel.send(setup)
            os.write(self._descriptor, signal_byte)
            if message is not None:
                self._channel.send(message)
        except OSError:  # it has died, which `reply` reports
            return

    def _has_failed(self) -> bool:
        """Notes a poll in vain. Returns whether the worker has died, or a call into an environment has run out of time.

        Time is counted in polls and not by the clock, which runs on while the job is stopped or the machine sleeps.
        """
        beat = self._heartbeat.read()
        if self._process.poll() is not None:
            self._fault = self._died()
        elif beat != self._watched:
            if self._watched:
                self.timeouts.record(self._watched[1], self._waited)
            self._watched, self._waited = beat, 0.0
        self._waited += POLL_MILLISECONDS / 1000
        if not self._fault and self._waited > self.timeouts.limit(beat[1]):
            self._process.send_signal(signal.SIGUSR1)
            time.sleep(0.1)
            self._fault = self._end(self.timeouts.expired(beat[1]), timed_out=True)
        return self._fault is not None

    def _died(self) -> Fault:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self._process.returncode or 0
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        return self._end(f"its worker process {how}")

    def _end(self, cause: str, timed_out: bool = False) -> Fault:
        self._stacks.seek(0)
        stack = self._stacks.read().decode(errors="replace").partition("\nExtension modules:")[0]
        self.close(grace=0)
        return Fault(*self._heartbeat.read(), cause, stack, timed_out=timed_out)


def sendable(make_handler: MakeHandler) -> bytes:
    try:
        return cloudpickle.dumps(make_handler)
    except Exception as error:
        raise UsageError(
            f"The environment cannot be sent to a worker process ({error}). Create what it needs inside "
            f"its constructor or factory, or use {option('workers', 0)}."
        ) from None
