"""`tutelage sweep`: a search for settings on Ray Tune, and a check of the best on fresh seeds."""

import json
import os
import secrets
import sys
import zlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import tomli_w

from tutelage.core.errors import TutelageError, UsageError, needing
from tutelage.envs.workers.cluster import ray_at
from tutelage.runs.config import trust
from tutelage.runs.config.arguments import stands_for, storable, written
from tutelage.runs.config.config import ARGUMENT_TABLES
from tutelage.runs.config.data_files import leaves, named_in
from tutelage.runs.config.harmless import ArgumentScreen
from tutelage.runs.config.request import Request
from tutelage.runs.config.resolve import RunSetup
from tutelage.runs.store.folder import DEFAULT_PARENT, RunFolder
from tutelage.studies.settings import SweepFile
from tutelage.studies.statistics import Estimate, estimate
from tutelage.studies.sweep.search_space import SweepPlan
from tutelage.util import redaction
from tutelage.util.code import Code
from tutelage.util.files import FORMAT, require_known_format, write_atomically
from tutelage.util.jax_setup.backend import running_on
from tutelage.util.spelling import option

CHECK_SEED_OFFSET = 1000
NODE_FAILURES = 10


@dataclass(frozen=True)
class SweepResult:
    """The best settings that a sweep found, and their scores in the search and on fresh seeds."""

    config: Path
    """The best settings, for `tutelage train --config`."""
    chosen: dict[str, Any]
    search_score: float
    """The best trial's score, which is biased, since it is the best of many."""
    check_scores: list[float]
    check: Estimate
    trials: list[dict[str, Any]]


@redaction.scope()
def sweep(file: Path | str, *, out: Path | str | None = None, address: str = "", progress: bool = True) -> SweepResult:
    """Searches what a TOML file describes. Repeating the call resumes it. `address` joins a Ray cluster."""
    path = Path(file).expanduser()
    plan = SweepPlan.read(path)
    folder = RunFolder(out or DEFAULT_PARENT / f"sweep-{path.stem}")
    home = None if address else os.environ.get("HOME")
    with needing("sweep", "tutelage sweep"), ExitStack() as stack:
        ray = stack.enter_context(ray_at(address))  # before JAX starts, as it forks
        from tutelage.studies.sweep.trial import WORST, TrialConfig

        if not any(node["Resources"].get("CPU", 0) >= plan.file.cores for node in ray.nodes()):
            raise UsageError(f"{path} asks for {plan.file.cores} cores a trial, but no node has that many.")
        with running_on("cpu"):
            request = Request.to_train(plan.file.agent, plan.file.env, plan.settings_at(plan.first_point(path)))
            run = RunSetup.resolve(request).config.run
        stack.enter_context(folder.lock())
        _claim(folder, plan)
        shared = TrialConfig(plan, max(run.steps // plan.file.stages, 1), run.steps, Path.cwd(), home)
        trials = _run_trials(folder.path, "search", shared, _space(plan), _search_options(plan.file), progress)
        finished = [trial for trial in trials if trial["steps"] >= run.steps and "failure" not in trial]
        if not finished:
            raise TutelageError(f"No trial finished. {trials[0].get('failure', '')}")
        best = max(finished, key=lambda trial: trial["score"])
        if best["score"] == WORST:
            raise UsageError(f"No trial reported {plan.file.best_by}, so none is the best. Choose another best_by.")
        config = folder.path / "best.toml"
        write_atomically(config, tomli_w.dumps(_public(plan.settings_at(best["point"]), plan)).encode())
        seeds = [run.seed + CHECK_SEED_OFFSET + number for number in range(plan.file.check_seeds)]
        name = f"check-{zlib.crc32(repr(sorted(best['point'].items())).encode()):08x}"
        checks = _run_trials(folder.path, name, shared, best["point"] | {"seed": {"grid_search": seeds}}, {}, progress)
    if failed := [check["failure"] for check in checks if "failure" in check]:
        raise TutelageError(f"The best settings, in {config}, failed on a fresh seed. {failed[0]}")
    if any(check["score"] == WORST for check in checks):
        raise TutelageError(f"The best settings, in {config}, did not report {plan.file.best_by} on a fresh seed.")
    sign = plan.file.sign
    scores = sign * np.array([check["score"] for check in checks])
    listed = [{"settings": plan.chosen_at(trial["point"]), "steps": trial["steps"]} for trial in trials]
    for entry, trial in zip(listed, trials, strict=True):
        if "failure" in trial:
            entry["failure"] = trial["failure"]
        elif trial.get("score", WORST) > WORST:
            entry["score"] = sign * trial["score"]
    write_atomically(folder.path / "trials.json", json.dumps(_public(listed, plan), indent=1).encode())
    mean = estimate(lambda values: values.mean(-1), scores)
    return SweepResult(config, plan.chosen_at(best["point"]), sign * best["score"], scores.tolist(), mean, listed)


def _claim(folder: RunFolder, plan: SweepPlan) -> None:
    """Marks a folder as this sweep's, or checks that it is."""
    path = folder.path / "sweep.json"
    remedy = f"Choose another {option('out')}."
    if not path.is_file():
        if others := [other.name for other in folder.path.iterdir() if not other.name.startswith(".")]:
            raise UsageError(f"{folder} holds files that are not a sweep's, such as {others[0]}. {remedy}")
        name = f"sweep:{secrets.token_hex(16)}"
        trust.note([Code(name, Path("/"))])
        content = {"format": FORMAT, "name": name, "file": _public(plan.file.model_dump(), plan)}
        return write_atomically(path, json.dumps(content, indent=1).encode())
    stored = json.loads(path.read_bytes())
    require_known_format(stored.get("format"), path)
    if not stands_for(stored["file"], plan.file.model_dump()):
        raise UsageError(f"{folder} holds a sweep of another file. {remedy}")
    # Ray keeps its state as pickles, so a sweep is resumed only if its random name is on this user's trust list.
    if not trust.recall(trust.project_of([Code(stored["name"], Path("/"))]), stored["name"], False).directory:
        raise UsageError(f"You did not start the sweep in {folder}, and resuming it would run its pickles as code.")


def _public(value: Any, plan: SweepPlan) -> Any:
    """Returns settings as the sweep's files hold them, with the environment's arguments as a run would store them."""
    if isinstance(value, list):
        return [_public(item, plan) for item in value]
    if not isinstance(value, dict):
        return written(value)
    screen = ArgumentScreen(Code.given(plan.file.env))
    public = {}
    for key, item in value.items():
        table, _, name = key.partition(".")
        if table.lower().replace("-", "_").removesuffix("s") + "s" in ARGUMENT_TABLES:
            public[key] = storable(item, name, screen, named_in(leaves(item, name), screen))
        else:
            public[key] = _public(item, plan)
    return public


def _space(plan: SweepPlan) -> dict[str, Any]:
    from ray import tune

    def domain(options: Any) -> Any:
        if isinstance(options, list):
            indices = list(range(len(options)))
            return tune.grid_search(indices) if plan.file.search == "grid" else tune.choice(indices)
        ((kind, (low, high)),) = options.items()
        if kind == "integer":
            return tune.randint(low, high + 1)
        return tune.loguniform(low, high) if kind == "log" else tune.uniform(low, high)

    return {name: domain(options) for name, options in plan.space.items()}


def _search_options(file: SweepFile) -> dict[str, Any]:
    import ray
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search import BasicVariantGenerator

    options: dict[str, Any] = {"num_samples": 1 if file.search == "grid" else file.trials}
    if file.search == "optuna":
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        options["search_alg"] = OptunaSearch(seed=0)
        # Trials that Ray asks for before any has ended would all be random ones.
        options["max_concurrent_trials"] = max(int(ray.cluster_resources()["CPU"]) // file.cores, 1)
    else:
        options["search_alg"] = BasicVariantGenerator(random_state=0)
    if file.early_stopping and file.stages > 2:
        options["scheduler"] = ASHAScheduler("stage", max_t=file.stages + 1, grace_period=2, reduction_factor=2)
    return options


def _run_trials(
    folder: Path, name: str, shared: Any, space: dict[str, Any], options: dict[str, Any], progress: bool
) -> list[dict[str, Any]]:
    """Runs or resumes an experiment on Ray Tune, and returns each trial's point and last report."""
    from ray import tune

    from tutelage.studies.sweep.trial import FAILURE, run_trial

    # Ray writes the reporter to disk with all that it refers to, so that must hold no secret.
    shown = SweepPlan(SweepFile.model_construct(), {}, _public(shared.plan.space, shared.plan))
    sign = shared.plan.file.sign

    class Reporter(tune.Callback):
        def on_trial_complete(self, iteration: int, trials: Sequence, trial: Any, **info: Any) -> None:
            result = trial.last_result
            outcome = result.get(FAILURE) or f"{sign * result['score']:.5g} after {result['steps']:,} steps"
            chosen = shown.chosen_at(trial.config)
            print(f"{name.partition('-')[0]} {trials.index(trial) + 1}: {outcome} with {chosen}", file=sys.stderr)

    trainable = tune.with_resources(tune.with_parameters(run_trial, shared=shared), {"cpu": shared.plan.file.cores})
    if tune.Tuner.can_restore(folder / name) and any((folder / name).glob("experiment_state*.json")):
        tuner = tune.Tuner.restore(str(folder / name), trainable, resume_errored=True, param_space=space)
    else:
        run_config = tune.RunConfig(
            name,
            str(folder),
            failure_config=tune.FailureConfig(NODE_FAILURES),
            checkpoint_config=tune.CheckpointConfig(num_to_keep=2),
            callbacks=[Reporter()] if progress else [],
            verbose=0,
        )
        options = options | {"trial_dirname_creator": lambda trial: trial.trial_id}
        config = tune.TuneConfig(metric="score", mode="max", **options)
        tuner = tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run_config)
    trials = []
    for result in cast(Iterable, tuner.fit()):
        last = {key: value for key, value in (result.metrics or {}).items() if key in ("score", "steps", FAILURE)}
        if result.error:
            last[FAILURE] = str(result.error).strip().splitlines()[-1]
        trials.append({"point": result.config, "steps": 0} | last)
    return trials
