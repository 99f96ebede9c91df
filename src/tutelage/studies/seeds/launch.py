"""Several seeds of one run, in a process each and with the cores, GPUs and memory shared out among them."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import cloudpickle
from rich.console import Console
from rich.progress import Progress

from tutelage.core.errors import CrowdedError, TutelageError, UsageError
from tutelage.core.settings import checked
from tutelage.runs.config.request import Request
from tutelage.runs.run import Run
from tutelage.runs.store.folder import DeletedError, RunFolder
from tutelage.runs.store.metrics import read_rows
from tutelage.runs.train.counters import REWARD_PER_STEP
from tutelage.studies.seeds.folder import default_folder
from tutelage.studies.seeds.lanes import Lane, lanes_for
from tutelage.studies.settings import SeedSettings
from tutelage.util import interrupts
from tutelage.util.output import tolerant_output
from tutelage.util.spelling import option

POLL_SECONDS, POLLS_PER_REDRAW = 0.05, 20


class SeedJob(NamedTuple):
    seed: int
    folder: RunFolder
    process: subprocess.Popen
    error_file: IO[bytes]
    lane_count: int
    """How many seeds were to train at once when it started."""


@tolerant_output()
def train_seeds(
    agent: Any,
    env: Any,
    *,
    seeds: int,
    out: Path | str | None = None,
    config: Path | str | None = None,
    progress: bool = True,
    trust: bool = False,
    **settings: Any,
) -> list[Run]:
    """Trains as `train` does, into the folders seed-0, seed-1... of `out`. Repeating the call resumes them all."""
    count = checked(SeedSettings, {"seeds": seeds}).seeds
    request = Request.to_train(agent, env, settings, config, trust)
    first = request.asked.run.seed
    parent = RunFolder(out or default_folder(request))
    if parent.config.exists() or parent.path.is_file():
        raise UsageError(f"{parent} is a single run or a file, but {option('seeds')} needs a folder for several runs.")
    call = {"agent": request.agent, "env": request.env, "trust": trust, **request.given}
    waiting = list(range(first, first + count))
    folders: dict[int, RunFolder] = {}
    lanes = lanes_for(count)
    jobs: dict[Lane, SeedJob] = {}
    display = Progress(console=Console(stderr=True), disable=not progress)
    bars = {seed: display.add_task(f"seed-{seed}", total=None) for seed in waiting}
    failures: list[str] = []
    polls = 0

    with interrupts.held(), display, ExitStack() as stack:
        stack.callback(_stop, jobs)
        while waiting or jobs:
            _follow(parent, folders.values())
            for lane, job in list(jobs.items()):
                has_ended = job.process.poll() is not None
                if progress and (has_ended or polls % POLLS_PER_REDRAW == 0):
                    with suppress(UsageError, FileNotFoundError):  # its folder has just moved or gone
                        _show(job.folder, display, bars[job.seed])
                if not has_ended:
                    continue
                del jobs[lane]
                if job.process.returncode != CrowdedError.status or job.lane_count == 1:
                    failures += _failures(job)
                    continue
                waiting = sorted([*waiting, job.seed])
                if len(lanes) == job.lane_count:  # the others that started with it say the same
                    lanes = lanes[: len(lanes) // 2]
            for lane in lanes:
                if waiting and lane not in jobs and len(jobs) < len(lanes):
                    seed = waiting.pop(0)
                    folders[seed] = RunFolder(Path(parent.name, f"seed-{seed}"))
                    jobs[lane] = _start(seed, folders[seed], call, lane, lanes, stack)
            with interrupts.allowed():
                time.sleep(POLL_SECONDS)
            polls += 1
    if failures:
        raise TutelageError("\n".join([*failures, "The others are done. The same command carries these on."]))
    return [Run(folder.name) for _, folder in sorted(folders.items())]


def _follow(parent: RunFolder, folders: Iterable[RunFolder]) -> None:
    """Keeps track of folders that are renamed, so that seeds which start later join the others."""
    parent.follow()
    for folder in folders:
        with suppress(DeletedError):  # that seed's process says so
            folder.follow()


def _start(
    seed: int, folder: RunFolder, call: dict[str, Any], lane: Lane, lanes: list[Lane], stack: ExitStack
) -> SeedJob:
    try:
        message = cloudpickle.dumps(call | {"out": folder.name, "seed": seed})
    except Exception as error:
        raise UsageError(f"The run cannot be sent to another process ({error}). Train one seed at a time.") from None
    error_file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "tutelage.studies.seeds.job", str(error_file.fileno()), *map(str, lane.cores)],
        stdin=subprocess.PIPE,
        stdout=2,
        pass_fds=[error_file.fileno()],
        env=os.environ | lane.variables | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)},
        process_group=0,
    )
    assert process.stdin
    stack.enter_context(process.stdin)
    on_the_card = sum(other.gpu == lane.gpu for other in lanes)
    pickle.dump((message, len(lanes) - 1, on_the_card - 1), process.stdin)
    process.stdin.flush()
    return SeedJob(seed, folder, process, error_file, len(lanes))


def _failures(job: SeedJob) -> list[str]:
    """Returns an ended job's failure, if any. Bad input is as bad for every seed, so it is raised to end them all."""
    job.error_file.seek(0)
    status, message = job.process.returncode, job.error_file.read().decode()
    job.error_file.close()
    if status == UsageError.status and message:
        raise UsageError(message)
    reason = message or f"its process ended with status {status}"
    return [f"{job.folder} failed: {reason}"] if status else []


def _stop(jobs: dict[Lane, SeedJob]) -> None:
    for job in jobs.values():
        job.process.send_signal(signal.SIGTERM)
    for job in jobs.values():
        job.process.wait()


def _show(folder: RunFolder, display: Progress, bar: Any) -> None:
    if rows := read_rows(folder.metrics):
        returns = [f"  return {row['episode/return']:.4g}" for row in rows if "episode/return" in row]
        rewards = [f"  reward/step {row[REWARD_PER_STEP]:.4g}" for row in rows if REWARD_PER_STEP in row]
        label = folder.path.name + "".join(returns[-1:] or rewards[-1:])
        display.update(bar, completed=rows[-1]["step"], total=folder.stored()["steps"], description=label)
