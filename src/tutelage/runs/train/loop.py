"""The one training loop: collect, annotate, learn, report, save."""

import dataclasses
import logging
import time
from collections.abc import Callable
from functools import partial

from tutelage.collect.source import Collector, Harvest
from tutelage.core.keys import Keys
from tutelage.core.trees import prefixed, under
from tutelage.runs.config.config import Config
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import Snapshot
from tutelage.runs.store import checkpoints
from tutelage.runs.store.checkpoints import Checkpoint, Chunks
from tutelage.runs.store.folder import Result, RunFolder, WriteError, numbered, numbered_path
from tutelage.runs.store.metrics import MetricsLog
from tutelage.runs.train.callbacks import Report
from tutelage.runs.train.counters import Tally, counts_among
from tutelage.runs.train.evaluator import Examiner
from tutelage.runs.train.players import Company
from tutelage.runs.train.progress import Display
from tutelage.util import interrupts
from tutelage.util.jax_settings import users_settings

logger = logging.getLogger(__name__)

LONGEST_SERIES = 20


@dataclasses.dataclass
class Loop:
    config: Config
    folder: RunFolder
    collector: Collector
    company: Company
    examiner: Examiner | None
    tally: Tally
    log: MetricsLog
    display: Display
    dt: float | None

    def __post_init__(self) -> None:
        self._keys = Keys(self.config.run.seed, "act")
        self._callbacks = [code.load() for code in self.config.run.callback]
        self._stopped = False
        self._between_turns = True
        self._path = self.folder.path
        self._lapped_at = self._saved_at = time.perf_counter()

    def run(self) -> None:
        """Trains to the end. Whatever ends it sooner, the last whole turn is saved if it can be."""
        try:
            self._report()  # an evaluation that was interrupted comes first
            while self.tally.steps < self.config.run.steps and not self._stopped:
                interrupts.deliver()
                self._turn()
                self._report()
                if time.perf_counter() - self._saved_at >= self.config.run.checkpoint_every:
                    self.save()
        except WriteError:
            raise
        except BaseException:
            self.save()
            raise
        self.save()

    def save(self) -> None:
        diverging = any(learner.diverged for learner in self.company.learners.values())
        finished = self.tally.steps >= self.config.run.steps
        if not (self._between_turns and self.tally.steps) or (diverging and not finished):
            return
        self._write(self._write_checkpoint)
        self._saved_at = time.perf_counter()
        self._lap("save")

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, learner in self.company.learners.items():
            learner.restore(under(f"learners/{name}", checkpoint.arrays), Chunks(self.folder).of(name))
        self.collector.restore(under("collector", checkpoint.arrays))
        self._lapped_at = self._saved_at = time.perf_counter()

    def _write_checkpoint(self) -> None:
        arrays, chunks = prefixed("collector", self.collector.snapshot()), Chunks(self.folder)
        for name, learner in self.company.learners.items():
            arrays |= prefixed(f"learners/{name}", learner.snapshot(chunks.of(name)))
        self.log.sync()
        checkpoint = Checkpoint({"tally": dataclasses.asdict(self.tally)}, arrays)
        checkpoints.save(self.folder, self.tally.steps, checkpoint, chunks)
        policy_file.write(self.folder.policy, self._snapshot())

    def _write(self, action: Callable[[], Result]) -> Result:
        """Calls `action`, which writes into the run's folder, wherever that is by now."""

        def in_the_present_folder() -> Result:
            if self.folder.path != self._path:
                for name, guide in self.company.guides():
                    guide.start(self.folder.guides / name)
                self._path = self.folder.path
                logger.warning("The run's folder has moved to %s, and training goes on there.", self.folder)
            return action()

        return self.folder.write(in_the_present_folder)

    def _turn(self) -> None:
        rows = self.config.learning.rollout_steps
        progress = self.tally.steps / self.config.run.schedule_length
        weights = self.company.weights(progress)
        annotated = {}

        def annotate(harvest: Harvest) -> None:
            self._lap("collect")
            for name, learner in self.company.learners.items():
                work = partial(learner.annotate, harvest.rollouts[name], self.tally.steps, self.tally.turns)
                annotated[name] = self._write(interrupts.allowed()(work))
            self._lap("guide")

        harvest = self.collector.collect(weights, self._keys.take(self.tally.turns * rows, rows), annotate)
        self._between_turns = False
        self.tally.spend("act", harvest.acting_seconds)
        self.tally.spend("collect", -harvest.acting_seconds)
        for name, learner in self.company.learners.items():
            for metrics in learner.learn(annotated[name], harvest.steps, progress):
                self.tally.average_in(self.company.labelled(metrics, name))
        self.tally.count(harvest)
        self._between_turns = True
        self._lap("learn")

    def _report(self) -> None:
        """Everything here is due by the count of steps, never by the clock, so a resumed run repeats it exactly."""
        tally, settings = self.tally, self.config.run
        finished = tally.steps >= settings.steps

        def due(every: int | None, since: int) -> bool:
            return bool(every) and tally.steps > since and (finished or tally.crossed(every or 1, since))

        evaluating = self.examiner is not None and due(settings.eval_every, tally.evaluated_at)
        if self.examiner and evaluating:
            self._evaluate(self.examiner)
        if tally.crossed(max(settings.schedule_length // 10, 1) * tally.series_stride, max(tally.series, default=0)):
            self._extend_series()
        if due(settings.log_every, tally.logged_at) or (evaluating and tally.steps > tally.logged_at):
            self._write_row()
        self.display.update(tally.steps, final=finished or self._stopped)
        self._lap("log")

    def _evaluate(self, examiner: Examiner) -> None:
        self.save()  # an evaluation may take long, and a run that resumes from here makes it again
        snapshot, tally = self._snapshot(), self.tally
        is_the_same_env = self.config.run.eval_env in (None, "", self.config.env)
        known_counts = tally.eval_counts + (tally.counts if is_the_same_env else [])
        results = examiner.evaluate(snapshot, known_counts, partial(self.display.evaluating, tally.steps))
        if results:
            self._write(lambda: examiner.keep(results["eval"], snapshot, self.folder))
            tally.average_in(self._write(lambda: examiner.foresee(snapshot, self.folder)))
        for group, result in results.items():
            tally.eval_counts = counts_among([*tally.eval_counts, *result.metrics()])
            tally.average_in({f"{group}/{name}": value for name, value in result.metrics().items()})
            tally.restarts += result.restarts
        tally.evaluated_at = tally.steps
        self._lap("evaluate")

    def _extend_series(self) -> None:
        tally = self.tally
        tally.series.append(tally.steps)
        if len(tally.series) > LONGEST_SERIES:
            tally.series, tally.series_stride = tally.series[1::2], 2 * tally.series_stride
        self._write(self._write_series)

    def _write_series(self) -> None:
        policy_file.write(numbered_path(self.folder.policies, self.tally.steps), self._snapshot())
        for step, path in numbered(self.folder.policies).items():
            if step not in self.tally.series:
                path.unlink()

    def _write_row(self) -> None:
        row = self.tally.take_row() | ({"simulated_seconds": self.tally.steps * self.dt} if self.dt else {})
        for _, guide in self.company.guides():
            row |= {name: row.get(name, 0) + count for name, count in guide.totals(self.tally.steps).items()}
        try:
            for callback in self._callbacks:
                self.folder.follow()
                report = Report(row, self.folder.path, self._snapshot())
                with users_settings():
                    callback(report)
                self._stopped |= report.stopped
        finally:
            with self.folder.writing():
                self.log.write(row)
        self.display.note(row)

    def _snapshot(self) -> Snapshot:
        return self.company.snapshot(self.tally.steps)

    def _lap(self, activity: str) -> None:
        now = time.perf_counter()
        self.tally.spend(activity, now - self._lapped_at)
        self._lapped_at = now
