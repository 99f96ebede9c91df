"""The `tutelage` command: choosing a subcommand, and turning its outcome into output and an exit status."""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata

from tutelage.core.errors import TutelageError, UsageError, suggestion
from tutelage.util.gc_paused import gc_paused
from tutelage.util.output import tolerant_output
from tutelage.util.processes import spare_processes
from tutelage.util.spelling import on_the_command_line

HELP = """\
usage: tutelage COMMAND ...

Trains reinforcement-learning agents on any Gymnasium or PettingZoo environment.

commands:
  train AGENT ENV          train an agent, or resume the same run
  resume RUN               carry on from a run's last checkpoint
  eval RUN                 play fresh episodes and report the return
  watch RUN                film the policy
  chart RUN                draw its value and action over a small state space
  imagine RUN              show what its model of the world predicts
  report RUN...            compare runs on one page
  sweep FILE               search for good settings
  export RUN               write the policy as ONNX
  check ENV                say what is wrong with an environment, and which agents fit it
  demos ENV                film a scripted policy into folders of clips
  reward train CLIPS       train a classifier on clips, for --video-reward
  reward transfer FROM TO  learn to redraw frames in the clips' look
  list                     list the agents and built-in worlds

`tutelage COMMAND --help` lists a command's options. To begin:

  tutelage train ppo CartPole-v1 --steps 100k
  tutelage watch
"""
TRAINING_COMMANDS = ("train", "resume", "sweep", "reward train", "reward transfer")
WORKERS = {"train": 4, "resume": 4, "eval": 2, "watch": 3, "check": 2}
"""The fewest worker processes that each command uses: for the probe, each set of copies, and the learning curve."""


@tolerant_output()
@on_the_command_line()
def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Without arguments, it reads the process's own."""
    is_the_program = arguments is None
    name, *arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(f"tutelage {metadata.version('tutelage')}\n" if name == "--version" else HELP, end="")
        return 0
    with spare_processes(_workers_needed(name, arguments) if is_the_program else 0):
        return _run(name, arguments, is_the_program)


def _workers_needed(name: str, arguments: Sequence[str]) -> int:
    """Guesses how many worker processes a command will start at least. A wrong guess costs only time."""
    otherwise = ("tutelage/", "--help", "--seeds", "--address", "--workers")
    return 0 if any(word.startswith(otherwise) for word in arguments) else WORKERS.get(name, 0)


def _run(name: str, arguments: list[str], is_the_program: bool) -> int:
    try:
        with gc_paused():
            from tutelage.cli.commands import COMMANDS

        if group := [f"tutelage {command}" for command in COMMANDS if command.startswith(f"{name} ")]:
            if not arguments or f"{name} {arguments[0]}" not in COMMANDS:
                raise UsageError(f"Say which: {' or '.join(group)}.")
            name = f"{name} {arguments.pop(0)}"
        if name not in COMMANDS:
            raise UsageError(f"There is no command {name}.{suggestion(name, COMMANDS)} See tutelage --help.")
        if is_the_program and name not in TRAINING_COMMANDS:
            os.environ.setdefault("JAX_PLATFORMS", "cpu")  # or JAX would take memory on any GPU, and seconds to do so
        with gc_paused():
            options = COMMANDS[name].make_parser(arguments).parse(arguments)
        as_json = options.pop("json")
        with _output_to_stderr() if as_json else contextlib.nullcontext():
            result = COMMANDS[name].run(**options)
    except TutelageError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.status
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: {error.filename}: {error.strerror}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(json.dumps(result.data) if as_json else result.text, flush=True)
    return result.status


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Redirects standard output by its file descriptor, so that an environment's C code is redirected too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
