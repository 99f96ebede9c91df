"""A run as users hold it, and evaluating and watching any policy."""

import copy
import logging
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tutelage.core.errors import UsageError
from tutelage.core.roles import UNEVEN
from tutelage.runs.config.command_settings import (
    ChartSettings,
    EvalSettings,
    ImagineSettings,
    OwnEnvSettings,
    PlaySettings,
    WatchSettings,
)
from tutelage.runs.config.config import RunConfig
from tutelage.runs.config.roles import policy_code
from tutelage.runs.evaluate.diagnosis import Diagnosis, diagnoses
from tutelage.runs.evaluate.evaluation import Evaluation, logged_counts, play
from tutelage.runs.evaluate.recording import Recording
from tutelage.runs.evaluate.setup import EvalSetup, RunEnvironment
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.exporting import export
from tutelage.runs.policy.policy import Policy
from tutelage.runs.store.folder import RunFolder
from tutelage.runs.store.metrics import read_rows
from tutelage.util import redaction
from tutelage.util.code import Code
from tutelage.util.files import require_output
from tutelage.util.jax_setup.backend import on_cpu, running_on
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)


class Imagined(NamedTuple):
    """The files that `imagine` wrote, and the world model's errors."""

    sheet: Path
    video: Path | None
    """The video, if the observation has an image."""
    errors: list[float]
    """Mean squared errors at 1, 2, ... steps ahead."""
    baseline: list[float]
    """The errors of repeating the last observation that the model saw."""


class Run:
    """A run's folder. One that `train` returned also remembers the Python objects that it was given."""

    def __init__(self, path: Path | str, live: RunConfig | None = None) -> None:
        self._folder = RunFolder(path)
        self._folder.stored()
        self._live = live
        self.path = self._folder.path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self._folder.name

    def __repr__(self) -> str:
        return f"Run({self._folder.name!r})"

    @property
    def config(self) -> dict[str, Any]:
        return self._folder.stored()

    @property
    def metrics(self) -> list[dict[str, float]]:
        return read_rows(self._folder.metrics)

    @property
    def steps(self) -> int:
        return int(self._latest("step"))

    @property
    def seconds(self) -> float:
        """Time spent in the training loop, over all resumes."""
        return self._latest("time/seconds")

    @property
    def restarts(self) -> int:
        return int(self._latest("restarts"))

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """What went badly, each with the thing to try. A healthy run has none."""
        return diagnoses(self.metrics, self.config)

    def policy(
        self,
        *,
        player: str | None = None,
        best: bool = False,
        at: int | None = None,
        seed: int | None = None,
        trust: bool = False,
    ) -> Policy:
        """Loads the latest policy, the `best` one, or the one nearest to the step `at`."""
        live = self._live.live_codes if self._live else ()
        with on_cpu():
            return Policy(policy_file.read(policy_file.locate(self.path, best, at), trust, live), seed, player)

    @redaction.scope()
    def make_env(self, **options: Any) -> Any:
        """Returns a new copy of the environment as the policy knows it, with its wrappers and preprocessing."""
        with running_on("cpu"):
            return _set_up(self, OwnEnvSettings, options).factory.env_config.make()

    def evaluate(self, **options: Any) -> Evaluation:
        """Plays episodes with the policy. Takes the options of `tutelage eval`."""
        return evaluate(self, **options)

    def watch(self, **options: Any) -> Path | None:
        """Records a video of the policy. Takes the options of `tutelage watch`."""
        return watch(self, **options)

    def chart(self, **options: Any) -> Path:
        """Charts the policy's value and action. Takes the options of `tutelage chart`."""
        return chart(self, **options)

    def imagine(self, **options: Any) -> Imagined:
        """Shows what the world model predicts. Takes the options of `tutelage imagine`."""
        return imagine(self, **options)

    def export(self, **options: Any) -> Path:
        """Writes the policy as ONNX. Takes the options of `tutelage export`."""
        return export(self.path, live=self._live.live_codes if self._live else (), **options)

    def _latest(self, name: str) -> float:
        rows = self.metrics
        return rows[-1][name] if rows else 0


@redaction.scope()
def evaluate(policy: Any, **options: Any) -> Evaluation:
    """Plays episodes with a run, a policy file, "random", "scripted", "teacher", "cem", a recording or a function.

    Takes the options of `tutelage eval`, such as `episodes`, `seed`, `env` and `env_args`.
    """
    with running_on("cpu"):
        setup = _set_up(policy, EvalSettings, options)
        settings, factory = setup.settings, setup.factory
        if settings.record:
            require_output(settings.record, option("record"), (".npz",))
        recording = Recording(factory.specs.only(option("record"))) if settings.record or setup.recorded else None
        cap = factory.env_info.episode_cap(settings.eval_max_steps)
        copies = min(setup.copies, settings.episodes)
        with closing(factory.source(setup.policy_mapping, copies, factory.env_config.env.name, cap)) as source:
            collections = play(source, setup.policies.weights(), settings.seed, settings.episodes)
            if recording:
                collections = recording.through(collections)
            known_counts = logged_counts(setup.folder, settings.env.name) if setup.folder else []
            result = Evaluation.of(collections, setup.step, factory.dt, known_counts)
    if actor := setup.teacher_actor:
        result = replace(result, costs=actor.teacher.totals(actor.calls) or None)
    if result.capped:
        setting = option("eval_max_steps")
        logger.warning("%d of %d episodes were cut at %d steps (see %s).", result.capped, result.episodes, cap, setting)
    if recording and setup.recorded:
        result = replace(result, rewards_differ=setup.recorded.differing(recording.arrays(), settings.seed))
    if recording and settings.record:
        recording.save(settings.record.expanduser(), settings.seed, factory)
    return result


def evaluate_as_in(run: Run | RunFolder, policy: Any, trust: bool, **options: Any) -> Evaluation:
    """Plays a policy in the environment of a run's own evaluations, with that run's fixed players."""
    folder = RunFolder(run.path)
    tables = folder.stored().get("roles", {})
    live = run._live if isinstance(run, Run) else None
    kept = RunEnvironment(folder, live, trust).as_evaluated()
    fixed: dict[str, Any] = {name: run.path for name, table in tables.items() if "policy" in table}
    if live:
        players = {name: live.roles[name].plays for name in fixed}
        fixed |= {name: code for name, code in players.items() if isinstance(code, Code) and code.target is not None}
    if policy_file.is_stored(policy_code(policy)):  # it keeps its own pace and words, and nothing else of its run's
        kept = {name: value for name, value in kept.items() if name not in ("action_repeat", "text_encoder")}
        file = policy_file.locate(policy)
        if isinstance(policy, Run):  # it may hold the class of its agent or network
            policy = copy.copy(policy)
            policy.path = file
        else:
            policy = file
    return evaluate(policy, trust=trust, roles=fixed, **kept | options)


@redaction.scope()
def watch(policy: Any, **options: Any) -> Path | None:
    """Records a video of any policy that `evaluate` takes, and returns the file. Takes `tutelage watch`'s options."""
    from tutelage.runs.evaluate.filming import VideoRecorder

    with running_on("cpu"):
        setup = _set_up(policy, WatchSettings, options)
        settings = setup.settings
        out = settings.out
        if out and settings.live:
            raise UsageError(f"Give either {option('out')} or {option('live')}, not both.")
        if out:
            require_output(out, option("out"), (".mp4", ".gif", ".png"))
        recorder = VideoRecorder.set_up(setup.factory, settings.eval_max_steps, setup.policy_mapping)
        if not out and not settings.live:
            stem = Path(setup.folder.name, "videos", "watch") if setup.folder else re.sub(r"[^\w.]+", "-", setup.title)
            out = Path(f"{stem}{recorder.suffix}")
        episodes = settings.episodes or settings.copies
        weights = setup.policies.weights()
        recorder.record(weights, out and out.expanduser(), setup.title, settings.seed, episodes, settings.copies)
    return out


@redaction.scope()
def chart(run: Any, **options: Any) -> Path:
    """Draws a trained policy's value and action over a small state space or a `blend`, and returns the file."""
    from tutelage.runs.evaluate.charting import chart_blend, chart_policy

    with running_on("cpu"):
        setup = _set_up(run, ChartSettings, options)
        setup.factory.specs.only("A chart")
        if setup.step is None:
            raise UsageError(f"A chart shows a trained policy, which {run} is not.")
        out = setup.settings.out or Path(setup.folder.name if setup.folder else "", "chart.png")
        require_output(out, option("out"), (".png",))
        if setup.settings.blend:
            chart_blend(setup.policies.of(None), setup.factory, setup.settings, out.expanduser(), setup.title)
        else:
            chart_policy(Policy(setup.policies), setup.factory, out.expanduser(), setup.title)
    return out


@redaction.scope()
def imagine(run: Any, **options: Any) -> Imagined:
    """Shows what a world model predicts from the actions alone. Takes the options of `tutelage imagine`."""
    from tutelage.runs.evaluate.imagining import OpenLoopPredictor

    with running_on("cpu"):
        setup = _set_up(run, ImagineSettings, options)
        settings, factory = setup.settings, setup.factory
        models = {name: trained for name, trained in setup.policies.groups.items() if OpenLoopPredictor.suits(trained)}
        if factory.has_gaps:
            raise UsageError(f"A world model cannot be shown in {UNEVEN}.")
        if not models:
            raise UsageError(f"{setup.name} has no world model to imagine with. Train dreamer or planet.")
        sheet = settings.out or Path(setup.folder.name if setup.folder else "", "imagine.png")
        require_output(sheet, option("out"), (".png",))
        group = min(models)
        predictor = OpenLoopPredictor(group, models[group], settings.context, settings.horizon)
        copies = min(setup.copies, settings.episodes)
        cap = (settings.context + settings.horizon) * factory.env_config.action_repeat
        with closing(factory.source(setup.policy_mapping, copies, factory.env_config.env.name, cap)) as source:
            collections = play(source, setup.policies.weights(), settings.seed, settings.episodes, rows=8)
            Evaluation.of(predictor.through(collections))
        forecast = predictor.forecast(models[group])
    if not len(forecast.errors):
        context = f"{settings.context} steps of {option('context')}"
        raise UsageError(f"No episode went on past the {context}, so none was predicted.")
    forecast.draw(sheet.expanduser(), setup.title)
    video = sheet.with_suffix(".mp4") if models[group].agent.spaces.has_images else None
    if video:
        forecast.film(video.expanduser(), factory.env_info.fps / factory.env_config.action_repeat)
    return Imagined(sheet, video, forecast.errors.tolist(), forecast.baseline.tolist())


def _set_up(policy: Any, model: type[PlaySettings], options: dict[str, Any]) -> EvalSetup:
    if isinstance(policy, Run):
        return EvalSetup.set_up(policy.path, model, options, policy._live)
    return EvalSetup.set_up(policy, model, options)
