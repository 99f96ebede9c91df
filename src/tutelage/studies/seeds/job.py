"""One seed's process: `python -m tutelage.studies.seeds.job ERROR_FILE CORE...`. Its call is on standard input."""

import os
import pickle
import signal
import sys
import threading

from tutelage.core.errors import TutelageError
from tutelage.util.output import tolerant_output
from tutelage.util.resources import neighbours


@tolerant_output()
def main() -> int:
    error_file, *cores = map(int, sys.argv[1:])
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    message, neighbours.on_the_host, neighbours.on_the_card = pickle.load(sys.stdin.buffer)
    call = pickle.loads(message)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    from tutelage.runs.train.training import train

    try:
        train(progress=False, **call)
    except TutelageError as error:
        os.write(error_file, str(error).encode())
        return error.status
    return 0


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main())
