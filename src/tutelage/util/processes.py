"""Starting worker processes, also in advance, so that they import their libraries while the parent imports its own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, NamedTuple

from tutelage.util.jax_setup.compilation_cache import cache_variables

WORKER = "tutelage.envs.workers.main"
# Leads the worker's process group and kills all of it when its input closes, which the parent's death
# does too. That reaches a worker stuck in C code, and any simulator that the environment started.
GUARDIAN = ["/bin/sh", "-c", "trap '' INT TERM HUP USR1 USR2 XCPU; read line; kill -9 0"]


class IdleProcess(NamedTuple):
    """A worker's process that has not yet been told what to do. The files that it shares have no name."""

    process: subprocess.Popen
    guardian: subprocess.Popen
    channel: int
    memory: IO[bytes]
    stacks: IO[bytes]


_spares: list[IdleProcess] = []
_guardians: "weakref.WeakSet[subprocess.Popen]" = weakref.WeakSet()


def _let_go_of_guardians() -> None:
    """Closes their inputs in a forked child, which would keep them open after the parent's death."""
    for guardian in _guardians:
        if guardian.stdin:
            guardian.stdin.close()


os.register_at_fork(after_in_child=_let_go_of_guardians)


def take_process() -> IdleProcess:
    """Returns a process that was started in advance, or a new one."""
    return _spares.pop(0) if _spares else _start()


def has_spare_process() -> bool:
    return bool(_spares)


@contextlib.contextmanager
def spare_processes(count: int) -> Iterator[None]:
    """Has this many processes started in advance, and ends those that were not taken."""
    _spares.extend(_start() for _ in range(count - len(_spares)))
    try:
        yield
    finally:
        end_spare_processes()


def end_spare_processes() -> None:
    while _spares:
        process, guardian, channel, memory, stacks = _spares.pop()
        os.close(channel)
        os.killpg(guardian.pid, signal.SIGKILL)
        guardian.communicate()
        process.wait()
        memory.close()
        stacks.close()


def worker_variables(render: bool) -> dict[str, str]:
    """Returns a worker's environment variables."""
    # Workers already fill the cores, so their libraries get one thread each.
    defaults = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYGAME_HIDE_SUPPORT_PROMPT"], "1")
    defaults |= {"JAX_PLATFORMS": "cpu"} | cache_variables()
    if render:
        defaults |= {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            defaults["MUJOCO_GL"] = "egl"
    return defaults | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}


def _start() -> IdleProcess:
    memory, stacks = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115  (they outlive this call)
    guardian = subprocess.Popen(GUARDIAN, stdin=subprocess.PIPE, stdout=2, process_group=0)
    _guardians.add(guardian)
    ours, theirs = socket.socketpair()
    with theirs:
        files = [theirs.fileno(), memory.fileno(), stacks.fileno()]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER, *map(str, files)],
            stdin=subprocess.DEVNULL,
            stdout=2,
            pass_fds=files,
            env=worker_variables(render=False),
            process_group=guardian.pid,
        )
    ours.setblocking(True)
    return IdleProcess(process, guardian, ours.detach(), memory, stacks)
