"""Starting and resuming runs."""

import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tutelage.agents import load_agent, settings_class
from tutelage.collect.source import Seeds
from tutelage.core.errors import TutelageError, UsageError
from tutelage.core.settings import flag, reject_unknown, ungrouped
from tutelage.runs.config import arguments, data_files
from tutelage.runs.config import trust as trust_list
from tutelage.runs.config.command_settings import role_tables
from tutelage.runs.config.config import ARGUMENT_TABLES, RunConfig, recalled, recalled_arguments
from tutelage.runs.config.data_files import DataFile
from tutelage.runs.config.harmless import Screen
from tutelage.runs.config.resolve import Setup, check_settings
from tutelage.runs.config.run_settings import CHANGEABLE, RunSettings, automatic_lengths
from tutelage.runs.config.toml_file import read_settings
from tutelage.runs.policy import policy_file
from tutelage.runs.run import Run
from tutelage.runs.store import checkpoints, config_migrations, provenance
from tutelage.runs.store.folder import DEFAULT_PARENT, DeletedError, RunFolder, numbered
from tutelage.runs.store.metrics import MetricsLog, read_rows
from tutelage.runs.train.counters import Counters
from tutelage.runs.train.evaluator import PeriodicEvaluator
from tutelage.runs.train.loop import Loop
from tutelage.runs.train.players import RunPlayers
from tutelage.runs.train.progress import Display
from tutelage.util import interrupts, redaction
from tutelage.util.backend import configure, device_name, running_on
from tutelage.util.code import Code
from tutelage.util.files import DamagedFileError, write_atomically
from tutelage.util.jax_settings import default_settings
from tutelage.util.output import tolerant_output

logger = logging.getLogger(__name__)

FIXED_AT_THE_START = ("schedule_steps", "eval_every", "log_every", "warmup_steps")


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
    agent, env = Code.given(agent), Code.given(env)
    given = given_settings(agent, config, trust, settings)
    check_settings(agent, given)
    with ExitStack() as stack:
        folder = RunFolder(out) if out else None
        if folder and (stored := folder.occupant()):
            stack.enter_context(folder.lock())
            given = stacked(_fixed_at_the_start(stored, agent), given)
        setup = set_up(agent, env, given)
        return _run(setup, folder or _waiting_folder(setup.config, stack), stack, progress, trust)


def _fixed_at_the_start(stored: dict[str, Any], agent: Code) -> dict[str, Any]:
    """What a run that is there keeps, although the defaults of this call would be others."""
    fixed = {name: stored[name] for name in FIXED_AT_THE_START if name in stored}
    known = {*RunSettings.model_fields, *settings_class(load_agent(agent)).model_fields}
    return {name: value for name, value in (config_migrations.inherited(stored) | fixed).items() if name in known}


def given_settings(agent: Code, config: Path | str | None, trust: bool, settings: dict[str, Any]) -> dict[str, Any]:
    settings = ungrouped(settings)
    from_file = _from_file(Path(config), agent, trust, settings) if config else {}
    implied = settings_class(load_agent(agent)).implied(settings)
    return stacked({name: value for name, value in from_file.items() if name not in implied}, settings)


@redaction.scope()
@default_settings()
@tolerant_output()
def resume(run: Path | str, *, progress: bool = True, trust: bool = False, **settings: Any) -> Run:
    """Carries on from a run's last checkpoint. A larger `steps` extends it."""
    configure()
    folder, settings = RunFolder(run), ungrouped(settings)
    stored = folder.stored()
    agent = recalled(stored, trust)["agent"]
    model = settings_class(load_agent(agent))
    reject_unknown(settings, RunSettings, model)
    if fixed := settings.keys() - CHANGEABLE:
        raise UsageError(f"{flag(min(fixed))} cannot change within a run. Start a new one with --init-from {run}.")
    values = recalled(stored, trust, RunSettings, model)
    files = []
    for name in values.keys() & set(ARGUMENT_TABLES):
        values[name], named = recalled_arguments(values[name], stored.get("project", ""), folder.path)
        files += named
    if any(not code.storable for code in values.get("callback", ())) and "callback" not in settings:
        logger.warning("The run had a callback with no importable name, and resumes without it.")
        values["callback"] = tuple(code for code in values["callback"] if code.storable)
    agent, env = values.pop("agent"), values.pop("env")
    with ExitStack() as stack:
        stack.enter_context(folder.lock())
        setup = set_up(agent, env, _overridden(values, settings) | settings, files)
        return _run(setup, folder, stack, progress, trust)


def set_up(agent: Code, env: Code, given: dict[str, Any], files: Sequence[DataFile] | None = None) -> Setup:
    """Resolves a run, with its private values hidden before the environment can quote them.

    `files` are those of a stored run. A new one's are looked for in the working directory.
    """
    asked = check_settings(agent, given)
    envs = [*filter(None, [env, asked.eval_env])]
    arguments.hide([asked.env_args, asked.eval_env_args], [*envs, *asked.wrapper], Screen(*envs))
    files = files_given(env, asked) if files is None else files
    setup = Setup.resolve(agent, env, given)
    return replace(setup, config=replace(setup.config, files=files))


def files_given(env: Code, asked: RunSettings) -> list[DataFile]:
    envs = [*filter(None, [env, asked.eval_env])]
    screen = Screen(*envs)
    named = data_files.named_in(data_files.leaves([asked.env_args, asked.eval_env_args]), screen)
    captured = data_files.named_in(arguments.captured(code for code in envs if not code.storable), screen)
    return [*named, *(file for file in captured if file.path.is_file())]


def _run(setup: Setup, folder: RunFolder | None, stack: ExitStack, progress: bool, trust: bool) -> Run:
    """Everything that can refuse the run comes before anything is written. Without a folder, it makes a new one."""
    config, settings = setup.config, setup.config.run
    if folder:
        _require_same_run(folder, config)
    is_new = not (folder and numbered(folder.checkpoints))
    if folder and not is_new:
        with suppress(FileNotFoundError, DamagedFileError):  # the checkpoint can do without it
            setup = setup.as_trained(policy_file.spaces_by_role(folder.policy))
    for shortcoming in setup.shortcomings():
        logger.warning("%s", shortcoming)
    stack.enter_context(running_on(setup.device, settings.compile))
    run_players = RunPlayers.gather(config, setup.factory, stack, None if is_new else folder, trust)
    source = setup.factory.source(run_players.policy_mapping(), config.learning.envs, config.env.name)
    stack.enter_context(closing(source))
    run_players.compile()  # while the workers start
    if is_new:
        run_players.give_head_start()
    evaluator = None
    if settings.eval_every:
        evaluator = stack.enter_context(closing(PeriodicEvaluator(config, setup.eval_factory, run_players.policies(0))))
        if is_new:
            evaluator.check_best_by(run_players.policies(0))
    source.start(Seeds.for_training(settings.seed))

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
        display.say(f"{folder} has already taken {counters.steps:,} steps. A larger --steps extends it.")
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
    _draw_curve(folder, config)
    return Run(folder.name, config)


def _require_same_run(folder: RunFolder, config: RunConfig) -> None:
    stored = folder.occupant()
    if stored and (differences := config.differences(stored)):
        raise UsageError(
            f"{folder} holds a different run: {'; '.join(differences)}. "
            f"Choose another --out, or carry that run on with: {folder.resume_command}"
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
        logger.warning("Your trust list cannot be written (%s), so opening this run will need --trust.", error)
    with folder.writing():
        folder.remove_partial_files()
        if counters.steps < config.run.steps:
            write_atomically(folder.config, config.as_toml())
            provenance.record(folder, counters.steps, stamp)
        return MetricsLog(folder.metrics, rows)


def _draw_curve(folder: RunFolder, config: RunConfig) -> None:
    from tutelage.media.plots import learning_curve, save_figure

    folder.write(lambda: save_figure(learning_curve(read_rows(folder.metrics), config.title), folder.curve))


def _from_file(path: Path, agent: Code, trust: bool, settings: dict[str, Any]) -> dict[str, Any]:
    values = read_settings(path.expanduser())
    project = str(values.get("project", ""))
    model = settings_class(load_agent(agent))
    # A file that came with a run may be someone else's, and it must not be the one to say whether it did.
    if "format" in values or any(path.expanduser().parent.glob("*.safetensors")):
        values = recalled(values, trust, RunSettings, model)
        if "steps" in settings and isinstance(length := values.get("schedule_steps"), int):
            values = _without(values, automatic_lengths(length).items().__contains__)
        values = _overridden(values, settings)
    for name in values.keys() & set(ARGUMENT_TABLES):
        if isinstance(values[name], dict):
            kept = {key: x for key, x in values[name].items() if key not in settings.get(name, ())}
            values[name], _ = recalled_arguments(kept, project, path.expanduser().absolute().parent)
    values = {name: value for name, value in values.items() if name not in ("agent", "env")}
    if "seeds" in values:
        raise UsageError(f"seeds is not a setting of one run (in {path}). Give the flag --seeds.")
    reject_unknown(values, RunSettings, model, where=f" (in {path})")
    return values


def _without(values: dict[str, Any], unwanted: Callable[[tuple[str, Any]], bool]) -> dict[str, Any]:
    """Leaves some settings out, also from the roles' tables."""
    kept = dict(itertools.filterfalse(unwanted, values.items()))
    return (
        kept | {"roles": {name: _without(table, unwanted) for name, table in kept["roles"].items()}}
        if "roles" in kept
        else kept
    )


def _overridden(stored: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A run's role tables also hold mere defaults, so a setting that is given anew goes for all roles."""
    return _without(stored, lambda entry: entry[0] in settings.keys() - {*ARGUMENT_TABLES, "roles"})


def stacked(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    tables = [name for name in ARGUMENT_TABLES if all(isinstance(side.get(name), dict) for side in (lower, upper))]
    both = lower | upper | {name: lower[name] | upper[name] for name in tables}
    below, above = (role_tables(side.get("roles")) for side in (lower, upper))
    if isinstance(below, dict) and isinstance(above, dict):
        merged = {name: below.get(name, {}) | table for name, table in above.items()}
        # A fixed policy has no settings, so it neither takes those below it nor lies under any.
        both["roles"] = below | {name: above[name] if "policy" in table else table for name, table in merged.items()}
    return both


def _default_folders(config: RunConfig) -> Iterator[RunFolder]:
    stem = re.sub(r"[^\w.]+", "-", config.title.replace(" on ", "-")).strip("-")
    return (RunFolder(DEFAULT_PARENT / (f"{stem}-{n}" if n > 1 else stem)) for n in itertools.count(1))


def _waiting_folder(config: RunConfig, stack: ExitStack) -> RunFolder | None:
    """An unfinished run of the very same command and code, which nobody is training."""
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
