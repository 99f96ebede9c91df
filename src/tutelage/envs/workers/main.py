"""A worker process: `python -m tutelage.envs.workers.main CHANNEL MEMORY STACKS`, with three open files."""

import faulthandler
import gc
import mmap
import os
import pickle
import select
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import tutelage.envs.workers.vector_envs  # noqa: F401  (while the parent is still starting)
from tutelage.envs.faults import Fault
from tutelage.envs.workers.channel import MESSAGE, TICK, WORKER_SPIN_SECONDS, Spinner
from tutelage.envs.workers.shared_buffer import Heartbeat, Phase
from tutelage.util import interrupts
from tutelage.util.output import discard_unread_output, tolerant_output


def call(handler: Any, heartbeat: Heartbeat, method: str, arguments: tuple) -> Any:
    """Returns the result of one of the handler's methods, or the fault that it raised."""
    try:
        return getattr(handler, method)(*arguments)
    except (Exception, SystemExit) as error:
        return Fault.caught(error, heartbeat)


def serve(channel: Connection, memory_file: int) -> None:
    """Answers the parent's ticks and requests until it closes the channel."""
    try:
        directory, variables, path, setup = channel.recv()
    except EOFError:  # it was started in advance, and not needed
        return
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = path
    memory = mmap.mmap(memory_file, 0)
    handler = pickle.loads(setup)(memory)
    heartbeat = Heartbeat(memory)
    descriptor = channel.fileno()
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    spinner = Spinner(WORKER_SPIN_SECONDS)
    while True:
        spinner.spin(poller)
        request = os.read(descriptor, 1)
        if not request:
            handler.close()
            return
        result = handler.tick() if request == TICK else call(handler, heartbeat, *channel.recv())
        heartbeat.mark(heartbeat.read()[0], Phase.WAITING, 0)
        if request == TICK and not result:
            os.write(descriptor, TICK)
        else:
            discard_unread_output()  # this may be a fault of a simulator that printed, and it is about to start again
            os.write(descriptor, MESSAGE)
            channel.send(result)


def main() -> None:
    channel, memory, stacks = map(int, sys.argv[1:])
    for descriptor in (channel, memory, stacks):
        os.set_inheritable(descriptor, False)
    gc.freeze()  # the libraries' objects, which would otherwise be gone through at the exit
    faulthandler.enable(stacks, all_threads=False)
    discard_unread_output()
    try:
        # Schedulers signal every process of a job, and it is the parent that decides when to stop.
        with interrupts.disregarded(), tolerant_output():
            faulthandler.register(signal.SIGUSR1, stacks, all_threads=False)
            serve(Connection(channel), memory)
    except ConnectionError:  # the parent has gone
        return
    except Exception:
        os.write(stacks, traceback.format_exc().encode())
        os._exit(1)


if __name__ == "__main__":
    main()
