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

RUN, FAILURE = "run", "failure"
WORST = -1e30


@dataclass(frozen=True)
class TrialConfig:
    plan: SweepPlan
    stage_steps: int
    steps: int
    directory: Path
    """Where the user's code is, on every node."""
    home: str | None
    """The user's own, if Ray was given another."""


def run_trial(point: dict[str, Any], brief: TrialConfig) -> None:
    """Ray writes any exception into the sweep's folder, so it gets one without private values."""
    with redaction.scope():
        try:
            return _train_in_stages(point, brief)
        except Exception:
            report = redaction.redacted(traceback.format_exc())
    raise RuntimeError(report)


def _train_in_stages(point: dict[str, Any], brief: TrialConfig) -> None:
    if brief.home:
        os.environ["HOME"] = brief.home
    if brief.directory.is_dir():
        os.chdir(brief.directory)
    file, settings = brief.plan.file, brief.plan.settings_at(point)
    settings |= {
        "steps": brief.steps,  # a preset's may depend on the point
        "eval_every": brief.stage_steps,
        "best_by": file.best_by,
        "seed": point.get("seed", settings.get("seed", 0)),
    }
    callbacks = settings.get("callback", [])
    settings["callback"] = [*([callbacks] if isinstance(callbacks, str) else callbacks), stop_when_evaluated]
    settings.setdefault("workers", file.cores)
    with tempfile.TemporaryDirectory() as scratch:
        folder, steps = Path(scratch, RUN), 0
        if kept := tune.get_checkpoint():
            kept.to_directory(scratch)
        while steps < brief.steps:
            try:
                run = train(file.agent, file.env, out=folder, progress=False, **settings)
            except TutelageError as error:  # these settings are at fault, and would be again
                tune.report({"score": WORST, "stage": file.stages, "steps": steps, FAILURE: str(error)})
                return
            steps, stage = run.steps, min(run.steps // brief.stage_steps, file.stages)
            shutil.rmtree(folder / "policies", ignore_errors=True)
            metrics = {"score": score_of(run.metrics, file.best_by), "stage": stage, "steps": steps}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(scratch))


def stop_when_evaluated(report: Report) -> None:
    if "eval/return" in report.metrics:
        report.stop()


def score_of(rows: list[dict[str, float]], best_by: str) -> float:
    """Of the latest evaluation, and negated if lower is better."""
    latest = [row for row in rows if "eval/return" in row][-1:]
    metrics = {name.removeprefix("eval/"): x for row in latest for name, x in row.items() if name.startswith("eval/")}
    try:
        return score(metrics, best_by)
    except UsageError:
        return WORST
