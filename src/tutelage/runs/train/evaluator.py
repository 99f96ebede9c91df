"""The periodic evaluation: it keeps the best policy, and records videos on request."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import Collected, Source
from tutelage.core.errors import TutelageError, UsageError
from tutelage.envs.scripts import RANDOM
from tutelage.runs.config.config import RunConfig
from tutelage.runs.config.roles import learning_groups
from tutelage.runs.evaluate.evaluation import Evaluation, play, score
from tutelage.runs.evaluate.imagining import OpenLoopPredictor
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import PolicySet
from tutelage.runs.store import tensor_file
from tutelage.runs.store.folder import RunFolder, numbered_path
from tutelage.runs.store.metrics import Row
from tutelage.runs.train.comparisons import Comparisons
from tutelage.util.code import Code
from tutelage.util.files import FORMAT, DamagedFileError, write_atomically
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

MOST_FAILURES = 3
SEED = 1_000_000
"""The first seed. It is apart from those of `eval`, whose episodes must not be those that chose the best policy."""

ShowProgress = Callable[[int, int, int], None]
"""Takes an evaluation's finished episodes, all its episodes, and its steps so far."""


class PeriodicEvaluator:
    """Evaluates a run's policies on the same episodes each time."""

    def __init__(self, config: RunConfig, factory: EnvFactory, policies: PolicySet) -> None:
        self._config = config
        self._factory = factory
        self._cap = factory.env_info.episode_cap(config.run.eval_max_steps)
        random_play = PolicySet(scripts=dict.fromkeys(factory.specs.players, Code(RANDOM)))
        self._groups = {
            "eval": policies.policy_mapping(greedy=True),
            "eval_sampled": policies.policy_mapping(greedy=False),
            "eval_random": random_play.policy_mapping(greedy=False),
        }
        self._comparisons = Comparisons(config, factory, policies)
        self._sources: dict[str, Source] = {}
        models = [name for name in learning_groups(config.roles) if OpenLoopPredictor.suits(policies.groups[name])]
        self._predictor = OpenLoopPredictor(models[0], policies.groups[models[0]]) if models else None
        self._warned = False
        self._failures = 0
        self._recorder = None
        if config.run.video:
            from tutelage.runs.evaluate.filming import VideoRecorder

            self._recorder = VideoRecorder.set_up(factory, config.run.eval_max_steps, self._groups["eval"])

    def check_best_by(self, policies: PolicySet) -> None:
        """Finds a misspelt key before training, at the cost of one evaluation."""
        if self._config.run.best_by.removeprefix("min:") not in ("return", "length", "success_rate"):
            score(self._evaluate(policies, (), lambda *_: None, "eval").metrics(), self._config.run.best_by)

    def evaluate(
        self, policies: PolicySet, known_counts: Sequence[str], show: ShowProgress, rows: Sequence[Row]
    ) -> dict[str, Evaluation]:
        """Returns the evaluations by their group of metrics, or none if an episode failed at every try.

        That may be this one policy's bad luck, so only several such evaluations in a row stop the run.
        """
        try:
            results = self._comparisons.made(partial(self._evaluate, policies, known_counts, show), policies.step, rows)
        except TutelageError as error:
            self.close()
            self._failures += 1
            if self._failures >= MOST_FAILURES:
                raise
            logger.warning("The evaluation at step %d is left out. %s", policies.step, error)
            return {}
        self._failures = 0
        return results

    def _evaluate(
        self, policies: PolicySet, known_counts: Sequence[str], show: ShowProgress, group: str, count: int | None = None
    ) -> Evaluation:
        episodes = count or self._config.run.eval_episodes
        if group not in self._sources:
            name = f"{self._factory.env_config.env} in evaluation"
            copies = min(self._config.run.eval_episodes, self._config.copies)
            self._sources[group] = self._factory.source(self._groups[group], copies, name, self._cap)
        collections = _shown(play(self._sources[group], policies.weights(), SEED, episodes), episodes, show)
        if self._predictor and group == "eval" and not count:
            collections = self._predictor.through(collections)
        result = Evaluation.of(collections, policies.step, self._factory.dt, known_counts)
        if group == "eval_random":  # it is played just once
            self._sources.pop(group).close()
        elif result.capped and not self._warned:
            self._warned = True
            setting = option("eval_max_steps")
            logger.warning("Evaluation cut %d episodes at %d steps (see %s).", result.capped, self._cap, setting)
        return result

    def keep(self, result: Evaluation, policies: PolicySet, folder: RunFolder) -> None:
        """Stores the returns, the policy if it is the best so far, and its video if one is wanted."""
        returns = {"format": FORMAT, "step": policies.step, "seed": SEED, "returns": result.returns}
        write_atomically(folder.evaluation, json.dumps(returns).encode())
        with contextlib.suppress(UsageError):  # these episodes did not mention the key
            latest = score(result.metrics(), self._config.run.best_by)
            if latest >= _best_score(folder):
                policy_file.write(folder.best, policies, score=latest)
        if self._recorder:
            out = numbered_path(folder.videos, policies.step, self._recorder.suffix)
            copies = self._config.run.video_copies
            recorder = replace(self._recorder, policy_mapping=policies.policy_mapping(greedy=not policies.samples))
            recorder.record(policies.weights(), out, f"Step {policies.step:,}", SEED, copies, copies)

    def imagine(self, policies: PolicySet, folder: RunFolder) -> dict[str, float]:
        """Draws what a world model predicts for the episodes just evaluated, and returns its errors."""
        if not self._predictor:
            return {}
        forecast = self._predictor.forecast(policies.groups[self._predictor.group])
        if len(forecast.errors):
            forecast.draw(numbered_path(folder.imagined, policies.step, ".png"), f"Step {policies.step:,}")
        return forecast.metrics()

    def close(self) -> None:
        while self._sources:
            self._sources.popitem()[1].close()


def _shown(collections: Iterator[Collected], episodes: int, show: ShowProgress) -> Iterator[Collected]:
    finished = steps = 0
    show(finished, episodes, steps)
    for collected in collections:
        finished += len(collected.episodes.get("index", ()))
        steps += collected.steps
        show(finished, episodes, steps)
        yield collected


def _best_score(folder: RunFolder) -> float:
    """Returns the score in the best policy's file, which may be newer than the checkpoint that the run resumed from."""
    try:
        return tensor_file.read(folder.best, "policy")[0]["score"]
    except (FileNotFoundError, DamagedFileError):
        return -float("inf")
