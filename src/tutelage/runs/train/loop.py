"""The one training loop.

source.collect() -> guides annotate -> source.commit() -> buffer -> the agent learns -> evaluate, log, save
"""

import dataclasses
import logging
import time
from collections.abc import Callable
from functools import partial

from tutelage.collect.source import Collected, Source
from tutelage.core.keys import Keys
from tutelage.core.trees import prefixed, under
from tutelage.runs.config.config import RunConfig
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import PolicySet
from tutelage.runs.store import checkpoints, migrations
from tutelage.runs.store.checkpoints import Checkpoint, Chunks
from tutelage.runs.store.folder import Result, RunFolder, WriteError, numbered, numbered_path
from tutelage.runs.store.metrics import MetricsLog
from tutelage.runs.train.callbacks import Report
from tutelage.runs.train.comparisons import GREEDY
from tutelage.runs.train.counters import Counters, counts_among
from tutelage.runs.train.evaluator import PeriodicEvaluator
from tutelage.runs.train.learner import AnnotatedRollout
from tutelage.runs.train.players import RunPlayers
from tutelage.runs.train.progress import Display
from tutelage.util import interrupts
from tutelage.util.jax_setup.jax_settings import users_settings

logger = logging.getLogger(__name__)

LONGEST_SERIES = 20


@dataclasses.dataclass
class Loop:
    """Takes turns of collecting and learning, and evaluates, logs and saves between them."""

    config: RunConfig
    folder: RunFolder
    source: Source
    run_players: RunPlayers
    evaluator: PeriodicEvaluator | None
    counters: Counters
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
            while self.counters.steps < self.config.run.steps and not self._stopped:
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
        """Writes a checkpoint, unless a turn is half done or an unfinished run is diverging."""
        diverging = any(learner.diverged for learner in self.run_players.learners.values())
        finished = self.counters.steps >= self.config.run.steps
        if not (self._between_turns and self.counters.steps) or (diverging and not finished):
            return
        self._write(self._write_checkpoint)
        self._saved_at = time.perf_counter()
        self._lap("save")

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, learner in self.run_players.learners.items():
            learner.restore(under(f"learners/{name}", checkpoint.arrays), Chunks(self.folder).of(name))
        self.source.restore(migrations.source(under("collector", checkpoint.arrays), self.source.snapshot()))
        self._lapped_at = self._saved_at = time.perf_counter()

    def _write_checkpoint(self) -> None:
        arrays = prefixed("collector", self.source.snapshot())
        chunks = Chunks(self.folder)
        for name, learner in self.run_players.learners.items():
            arrays |= prefixed(f"learners/{name}", learner.snapshot(chunks.of(name)))
        self.log.sync()
        checkpoint = Checkpoint({"tally": dataclasses.asdict(self.counters)}, arrays)
        checkpoints.save(self.folder, self.counters.steps, checkpoint, chunks)
        policy_file.write(self.folder.policy, self._policies())

    def _write(self, action: Callable[[], Result]) -> Result:
        """Calls `action`, which writes into the run's folder, wherever that is by now."""

        def in_the_present_folder() -> Result:
            if self.folder.path != self._path:
                for name, guide in self.run_players.guides():
                    guide.start(self.folder.guides / name)
                self._path = self.folder.path
                logger.warning("The run's folder has moved to %s, and training goes on there.", self.folder)
            return action()

        return self.folder.write(in_the_present_folder)

    def _turn(self) -> None:
        for learner in self.run_players.learners.values():
            learner.start_learning(self._progress)
        self._lap("learn")
        collected = self._collect()
        annotated = self._annotate(collected)
        self._between_turns = False  # until here, an interruption leaves the state of the turn before
        self.source.commit()
        self._learn(annotated, collected.steps)
        self.counters.count(collected)
        self._between_turns = True

    @property
    def _progress(self) -> float:
        return self.counters.steps / self.config.run.schedule_length

    def _collect(self) -> Collected:
        rows = self.config.main.settings.rollout_steps
        keys = self._keys.take(self.counters.turns * rows, rows)
        collected = self.source.collect(self.run_players.weights(self._progress), keys)
        self._lap("collect")
        self.counters.spend("collect", -collected.acting_seconds)
        self.counters.spend("act", collected.acting_seconds)
        if collected.episodes and not self.counters.episodes:
            self.run_players.warn_of_absent_info(collected.episodes)
        return collected

    def _annotate(self, collected: Collected) -> dict[str, AnnotatedRollout]:
        annotated = {}
        for name, learner in self.run_players.learners.items():
            annotate = partial(learner.annotate, collected.rollouts[name], self.counters.steps, self.counters.turns)
            # A guide may take long, and may keep files in the run.
            annotated[name] = self._write(interrupts.allowed()(annotate)) if learner.guides else annotate()
        self._lap("guide")
        return annotated

    def _learn(self, annotated: dict[str, AnnotatedRollout], steps: int) -> None:
        for name, learner in self.run_players.learners.items():
            for metrics in learner.learn(annotated[name], steps, self._progress):
                self.counters.average_in(self.run_players.labelled(metrics, name))
        self._lap("learn")

    def _report(self) -> None:
        """Evaluates and logs. Both are due by steps, never by the clock, so a resumed run repeats them exactly."""
        counters, settings = self.counters, self.config.run
        finished = counters.steps >= settings.steps

        def due(every: int | None, since: int) -> bool:
            return bool(every) and counters.steps > since and (finished or counters.crossed(every or 1, since))

        evaluating = self.evaluator is not None and due(settings.eval_every, counters.evaluated_at)
        if self.evaluator and evaluating:
            self._evaluate(self.evaluator)
        series_every = max(settings.schedule_length // 10, 1) * counters.series_stride
        if counters.crossed(series_every, max(counters.series, default=0)):
            self._extend_series()
        if due(settings.log_every, counters.logged_at) or (evaluating and counters.steps > counters.logged_at):
            self._write_row()
        self.display.update(counters.steps, final=finished or self._stopped)
        self._lap("log")

    def _evaluate(self, evaluator: PeriodicEvaluator) -> None:
        self.save()  # an evaluation may take long, and a run that resumes from here makes it again
        policies = self._policies()
        counters = self.counters
        is_the_same_env = self.config.run.eval_env in (None, "", self.config.env)
        known_counts = counters.eval_counts + (counters.counts if is_the_same_env else [])
        show = partial(self.display.evaluating, counters.steps)
        if results := evaluator.evaluate(policies, known_counts, show, self.log.returns):
            counters.samples = GREEDY in results
            self._write(lambda: evaluator.keep(results["eval"], self._policies(), self.folder))
            counters.average_in(self._write(lambda: evaluator.imagine(policies, self.folder)))
        for group, result in results.items():
            counters.eval_counts = counts_among([*counters.eval_counts, *result.metrics()])
            counters.average_in({f"{group}/{name}": value for name, value in result.metrics().items()})
            counters.restarts += result.restarts
        counters.evaluated_at = counters.steps
        self._lap("evaluate")

    def _extend_series(self) -> None:
        counters = self.counters
        counters.series.append(counters.steps)
        if len(counters.series) > LONGEST_SERIES:
            counters.series = counters.series[1::2]
            counters.series_stride *= 2
        self._write(self._write_series)

    def _write_series(self) -> None:
        policy_file.write(numbered_path(self.folder.policies, self.counters.steps), self._policies())
        for step, path in numbered(self.folder.policies).items():
            if step not in self.counters.series:
                path.unlink()

    def _write_row(self) -> None:
        row = self.counters.take_row()
        if self.dt:
            row["simulated_seconds"] = self.counters.steps * self.dt
        for _, guide in self.run_players.guides():
            row |= {name: row.get(name, 0) + count for name, count in guide.totals(self.counters.steps).items()}
        try:
            for callback in self._callbacks:
                self.folder.follow()
                report = Report(row, self.folder.path, self._policies())
                with users_settings():
                    callback(report)
                self._stopped |= report.stopped
        finally:
            with self.folder.writing():
                self.log.write(row)
        self.display.note(row)

    def _policies(self) -> PolicySet:
        return dataclasses.replace(self.run_players.policies(self.counters.steps), samples=self.counters.samples)

    def _lap(self, activity: str) -> None:
        now = time.perf_counter()
        self.counters.spend(activity, now - self._lapped_at)
        self._lapped_at = now
