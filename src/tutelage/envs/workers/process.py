"""The parent's handle on a worker, in a process of its own or in this one."""

import contextlib
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tutelage.core.errors import UsageError
from tutelage.envs.faults import Fault
from tutelage.envs.workers.channel import MESSAGE, PARENT_SPIN_SECONDS, TICK, spin
from tutelage.envs.workers.main import call
from tutelage.envs.workers.shared_buffer import Heartbeat, Phase
from tutelage.envs.workers.supervision import Timeouts
from tutelage.util.compilation_cache import cache_variables
from tutelage.util.directories import OpenDirectory
from tutelage.util.spelling import option

MakeHandler = Callable[[Any], Any]
"""Makes the object whose methods the worker runs, from the shared memory."""

# Leads the worker's process group and kills all of it when its input closes, which the parent's death
# does too. That reaches a worker stuck in C code, and any simulator that the environment started.
GUARDIAN = ["/bin/sh", "-c", "trap '' INT TERM HUP USR1 USR2 XCPU; read line; kill -9 0"]
CLOSING_SECONDS = 5
POLL_MILLISECONDS = 100


class LocalWorker:
    """A worker in this process, where a debugger reaches it. It cannot outlive a crash or a hang."""

    alive = True

    def __init__(self, make_handler: MakeHandler, size: int) -> None:
        from tutelage.util.jax_settings import users_settings  # not above, where a Ray relay would import JAX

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
        self._setup = sendable(make_handler)
        self.timeouts = timeouts
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the worker)
        self._guardian = subprocess.Popen(GUARDIAN, stdin=subprocess.PIPE, stdout=2, process_group=0)
        ours, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.write(bytes(size))
            shared.flush()
            self.memory = mmap.mmap(shared.fileno(), size)
            self._heartbeat = Heartbeat(self.memory)
            self._heartbeat.mark(first_copy, Phase.STARTING, 0)
            files = [theirs.fileno(), shared.fileno(), self._stacks.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tutelage.envs.workers.main", *map(str, files)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=files,
                env=_environment(render),
                process_group=self._guardian.pid,
            )
        ours.setblocking(True)
        self._descriptor = ours.detach()
        self._channel = Connection(self._descriptor)
        self._poller = select.poll()
        self._poller.register(self._descriptor, select.POLLIN)
        self.alive = True

    def tick(self) -> None:
        self._send(TICK)

    def request(self, method: str, *arguments: Any) -> None:
        self._send(MESSAGE, (method, arguments))

    def reply(self) -> Any:
        """Returns the answer to the last tick or request, or the fault that ended the worker."""
        if not spin(self._poller, PARENT_SPIN_SECONDS) and (fault := self._wait()):
            return fault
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
                setup, self._setup = self._setup, b""
                self._channel.send_bytes(setup)
            os.write(self._descriptor, signal_byte)
            if message is not None:
                self._channel.send(message)
        except OSError:  # it has died, which `reply` reports
            return

    def _wait(self) -> Fault | None:
        """Waits for as long as each call into an environment keeps to its time.

        Time is counted in polls and not by the clock, which runs on while the job is stopped or the machine sleeps.
        """
        beat = self._heartbeat.read()
        waited = 0.0
        while not self._poller.poll(POLL_MILLISECONDS):
            waited += POLL_MILLISECONDS / 1000
            if self._process.poll() is not None:
                return self._died()
            if (latest := self._heartbeat.read()) != beat:
                self.timeouts.record(beat[1], waited)
                beat = latest
                waited = 0.0
            elif waited > self.timeouts.limit(beat[1]):
                self._process.send_signal(signal.SIGUSR1)
                time.sleep(0.1)
                return self._end(self.timeouts.expired(beat[1]), timed_out=True)
        self.timeouts.record(beat[1], waited)
        return None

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


def _environment(render: bool) -> dict[str, str]:
    # Workers already fill the cores, so their libraries get one thread each.
    defaults = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYGAME_HIDE_SUPPORT_PROMPT"], "1")
    defaults |= {"JAX_PLATFORMS": "cpu"} | cache_variables()
    if render:
        defaults |= {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            defaults["MUJOCO_GL"] = "egl"
    return defaults | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
