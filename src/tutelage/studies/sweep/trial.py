"""One trial of a sweep, as Ray Tune runs it: an ordinary run that stops at each stage to be judged and kept."""

import os
import shutil
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from tutelage.core.errors import TutelageError, UsageError
from tutelage.runs.evaluate.evaluation import score
from tutelage.runs.train.callbacks import Report
from tutelage.runs.train.training import train
from tutelage.studies.sweep.search_space import SweepPlan
from tutelage.util import redaction

FAILURE = "failure"
WORST = -1e30


@dataclass(frozen=True)
class TrialConfig:
    """What all the trials of a sweep share."""

    plan: SweepPlan
    stage_steps: int
    steps: int
    directory: Path
    """Where the user's code is, on every node."""
    home: str | None
    """The user's home directory, if Ray was given another."""


def run_trial(point: dict[str, Any], shared: TrialConfig) -> None:
    """Trains at one point. Ray writes any exception into the sweep's folder, so it gets one without private values."""
    with redaction.scope():
        try:
            return _train_in_stages(point, shared)
        except Exception:
            report = redaction.redacted(traceback.format_exc())
    raise RuntimeError(report)


def _train_in_stages(point: dict[str, Any], shared: TrialConfig) -> None:
    if shared.home:
        os.environ["HOME"] = shared.home
    if shared.directory.is_dir():
        os.chdir(shared.directory)
    file = shared.plan.file
    settings = shared.plan.settings_at(point)
    settings |= {
        "steps": shared.steps,  # a preset's may depend on the point
        "eval_every": shared.stage_steps,
        "best_by": file.best_by,
        "seed": point.get("seed", settings.get("seed", 0)),
    }
    callbacks = settings.get("callback", [])
    callbacks = [callbacks] if isinstance(callbacks, str) else callbacks
    settings["callback"] = [*callbacks, stop_when_evaluated]
    settings.setdefault("workers", file.cores)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        if checkpoint := tune.get_checkpoint():
            checkpoint.to_directory(scratch)
        steps = 0
        while steps < shared.steps:
            try:
                run = train(file.agent, file.env, out=folder, progress=False, **settings)
            except TutelageError as error:  # these settings are at fault, and would be again
                tune.report({"score": WORST, "stage": file.stages, "steps": steps, FAILURE: str(error)})
                return
            steps = run.steps
            stage = min(steps // shared.stage_steps, file.stages)
            shutil.rmtree(folder / "policies", ignore_errors=True)
            metrics = {"score": score_of(run.metrics, file.best_by), "stage": stage, "steps": steps}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(scratch))


def stop_when_evaluated(report: Report) -> None:
    if "eval/return" in report.metrics:
        report.stop()


def score_of(rows: list[dict[str, float]], best_by: str) -> float:
    """Returns the score of the latest evaluation, negated if lower is better."""
    latest = next((row for row in reversed(rows) if "eval/return" in row), {})
    metrics = {name.removeprefix("eval/"): value for name, value in latest.items() if name.startswith("eval/")}
    try:
        return score(metrics, best_by)
    except UsageError:
        return WORST
