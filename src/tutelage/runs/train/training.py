"""Starting and resuming runs."""

import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tutelage.collect.source import Seeds
from tutelage.core.errors import TutelageError, UsageError
from tutelage.runs.config import trust as trust_list
from tutelage.runs.config.config import RunConfig
from tutelage.runs.config.request import Request
from tutelage.runs.config.resolve import RunSetup
from tutelage.runs.policy import policy_file
from tutelage.runs.run import Run
from tutelage.runs.store import checkpoints, provenance
from tutelage.runs.store.curve import LearningCurve
from tutelage.runs.store.folder import DEFAULT_PARENT, DeletedError, RunFolder, numbered
from tutelage.runs.store.metrics import MetricsLog, read_rows
from tutelage.runs.train.counters import Counters
from tutelage.runs.train.evaluator import PeriodicEvaluator
from tutelage.runs.train.loop import Loop
from tutelage.runs.train.players import RunPlayers
from tutelage.runs.train.progress import Display
from tutelage.util import interrupts, redaction
from tutelage.util.files import DamagedFileError, write_atomically
from tutelage.util.jax_setup.backend import configure, device_name, running_on
from tutelage.util.jax_setup.jax_settings import default_settings
from tutelage.util.output import tolerant_output
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)


@redaction.scope()
@default_settings()
@tolerant_output()
def train(
    agent: Any,
    env: Any,
    *,
    out: Path | str | None = None,
    config: Path | str | None = None,
    progress: bool = True,
    trust: bool = False,
    **settings: Any,
) -> Run:
    """Trains an agent on an environment, or resumes the same run if `out` already holds it.

    `agent` is a name such as "ppo", or your own class. `env` is an id, a `module:Name`, a class, or a
    function that makes an environment. `config` is a TOML file of settings, which `settings` override;
    `tutelage train AGENT --help` lists them.
    """
    configure()
    request = Request.to_train(agent, env, settings, config, trust)
    with ExitStack() as stack:
        folder = RunFolder(out) if out else None
        if folder and (stored := folder.occupant()):
            stack.enter_context(folder.lock())
            request = request.carrying_on(stored)
        setup = RunSetup.resolve(request)
        return _run(setup, folder or _waiting_folder(setup.config, stack), stack, progress, trust)


@redaction.scope()
@default_settings()
@tolerant_output()
def resume(run: Path | str, *, progress: bool = True, trust: bool = False, **settings: Any) -> Run:
    """Carries on from a run's last checkpoint. A larger `steps` extends it."""
    configure()
    folder = RunFolder(run)
    request = Request.to_resume(folder, settings, trust)
    with ExitStack() as stack:
        stack.enter_context(folder.lock())
        return _run(RunSetup.resolve(request), folder, stack, progress, trust)


def _run(setup: RunSetup, folder: RunFolder | None, stack: ExitStack, progress: bool, trust: bool) -> Run:
    """Trains in `folder`, or else in a new one. Everything that can refuse the run comes before anything is written."""
    config, settings = setup.config, setup.config.run
    if folder:
        _require_same_run(folder, config)
    is_new = not (folder and numbered(folder.checkpoints))
    header = None
    if folder and not is_new:
        with suppress(FileNotFoundError, DamagedFileError):  # the checkpoint can do without it
            header = policy_file.contents(folder.policy)[0]
    if header:
        if header["reward_digest"] != setup.factory.env_info.reward_digest:
            classifier = settings.video_reward
            raise UsageError(f"{folder} was rewarded by another {classifier} than is there now. Put it back.")
        setup = setup.as_trained(policy_file.spaces_by_role(header))
    for shortcoming in setup.shortcomings():
        logger.warning("%s", shortcoming)
    stack.enter_context(running_on(setup.device, settings.compile))
    run_players = RunPlayers.gather(config, setup.factory, stack, None if is_new else folder, trust)
    if header:  # the stored steps have room for no other extras
        run_players = replace(run_players, env_extras=tuple(header["env_extras"]))
    source = stack.enter_context(closing(run_players.source()))
    run_players.compile()  # while the workers start
    if is_new:
        run_players.warm_start()
    evaluator = None
    if settings.eval_every:
        evaluator = stack.enter_context(closing(PeriodicEvaluator(config, setup.eval_factory, run_players.policies(0))))
        if is_new:
            evaluator.check_best_by(run_players.policies(0))
    source.start(Seeds.for_training(settings.seed))
    curve = stack.enter_context(closing(LearningCurve(config.title)))

    folder = folder or next(folder for folder in _default_folders(config) if folder.claim())
    stack.enter_context(folder.lock())
    _require_same_run(folder, config)
    checkpoint = checkpoints.latest(folder)
    counters = Counters(**checkpoint.header["tally"]) if checkpoint else Counters()
    log = _open_folder(folder, run_players, counters)
    with folder.writing():
        for name, guide in run_players.guides():
            guide.start(folder.guides / name)
    display = Display(settings.steps, progress)
    loop = Loop(config, folder, source, run_players, evaluator, counters, log, display, setup.factory.dt)
    if counters.steps >= settings.steps:
        display.say(f"{folder} has already taken {counters.steps:,} steps. A larger {option('steps')} extends it.")
    else:
        display.say(f"Resuming {folder} at step {counters.steps:,}." if checkpoint else f"Training in {folder}.")
        if (device := device_name()) != "cpu":
            display.say(f"It runs on the {device}.")
    try:
        with interrupts.held(), display:
            if checkpoint:
                loop.restore(checkpoint)
            loop.run()
    except DeletedError:  # any checkpoints there are another run's
        raise
    except (KeyboardInterrupt, SystemExit, TutelageError):
        if saved := numbered(folder.checkpoints):
            display.say(f"The run is saved at step {max(saved):,}. To carry on: {folder.resume_command}")
        raise
    finally:
        log.close()
    curve.draw(folder)
    return Run(folder.name, config)


def _require_same_run(folder: RunFolder, config: RunConfig) -> None:
    stored = folder.occupant()
    if stored and (differences := config.differences(stored)):
        raise UsageError(
            f"{folder} holds a different run: {'; '.join(differences)}. "
            f"Choose another {option('out')}, or carry that run on with: {folder.resume_command}"
        )


def _open_folder(folder: RunFolder, run_players: RunPlayers, counters: Counters) -> MetricsLog:
    config = run_players.config
    rows = [row for row in read_rows(folder.metrics) if row["step"] <= counters.logged_at]
    stamp = provenance.stamp(config.codes, config.files)
    stamp["packages"]["the device"] = device_name()
    if counters.steps and (changes := provenance.changes(folder, stamp)):
        logger.warning("Since this run last trained, %s.", "; ".join(changes))
    try:
        trust_list.note(config.trusted)
        trust_list.note(run_players.policies(0).codes)
    except OSError as error:
        setting = option("trust", True)
        logger.warning("Your trust list cannot be written (%s), so opening this run will need %s.", error, setting)
    with folder.writing():
        folder.remove_partial_files()
        if counters.steps < config.run.steps:
            write_atomically(folder.config, config.as_toml())
            provenance.record(folder, counters.steps, stamp)
        return MetricsLog(folder.metrics, rows)


def _default_folders(config: RunConfig) -> Iterator[RunFolder]:
    stem = re.sub(r"[^\w.]+", "-", config.title.replace(" on ", "-")).strip("-")
    return (RunFolder(DEFAULT_PARENT / (f"{stem}-{n}" if n > 1 else stem)) for n in itertools.count(1))


def _waiting_folder(config: RunConfig, stack: ExitStack) -> RunFolder | None:
    """Returns an unfinished run of the very same command and code, which nobody is training."""
    if not all(code.storable for code in config.codes):
        return None
    for folder in itertools.takewhile(lambda folder: folder.path.exists(), _default_folders(config)):
        with suppress(UsageError):
            stored = folder.stored()
            same = not config.differences(stored) and stored.get("steps") == config.run.steps
            unfinished = not checkpoints.is_finished(folder, config.run.steps, bool(config.run.eval_every))
            if same and unfinished and not provenance.changes(folder, provenance.stamp(config.codes, config.files)):
                stack.enter_context(folder.lock())
                return folder
    return None
