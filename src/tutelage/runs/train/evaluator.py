"""The periodic evaluation: it keeps the best policy, and films on request."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence

from tutelage.collect.factory import Environment
from tutelage.collect.source import Collector, Harvest
from tutelage.core.errors import TutelageError, UsageError
from tutelage.runs.config.config import Config
from tutelage.runs.config.roles import learning_groups
from tutelage.runs.evaluate.evaluation import Evaluation, episode_cap, evaluation_of, play, score
from tutelage.runs.evaluate.imagining import Seer
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import Snapshot
from tutelage.runs.store import tensor_file
from tutelage.runs.store.folder import RunFolder, numbered_path
from tutelage.util.files import FORMAT, DamagedFileError, write_atomically

logger = logging.getLogger(__name__)

MOST_FAILURES = 3
SEED = 1_000_000
"""Apart from the seeds of `eval`, whose episodes must not be those that chose the best policy."""

ShowProgress = Callable[[int, int, int], None]
"""Takes an evaluation's finished episodes, all its episodes, and its steps so far."""


class Examiner:
    def __init__(self, config: Config, environment: Environment, snapshot: Snapshot) -> None:
        self._config = config
        self._environment = environment
        self._cast = snapshot.cast(greedy=True)
        self._cap = episode_cap(environment.traits, config.run.eval_max_steps)
        self._groups = {"eval": self._cast}
        if config.run.eval_sample:
            self._groups["eval_sampled"] = snapshot.cast(greedy=False)
        self._collectors: dict[str, Collector] = {}
        learnt = {name: snapshot.groups[name] for name in learning_groups(config.roles)}
        self._seers = [Seer(name, trained) for name, trained in learnt.items() if Seer.suits(trained)][:1]
        self._warned = False
        self._failures = 0
        self._camera = None
        if config.run.video:
            from tutelage.runs.evaluate.filming import Camera

            self._camera = Camera.set_up(environment, config.run.eval_max_steps, self._cast)

    def check_best_by(self, snapshot: Snapshot) -> None:
        """Finds a misspelt key before training, at the cost of one evaluation."""
        if self._config.run.best_by.removeprefix("min:") not in ("return", "length", "success_rate"):
            score(self._evaluate("eval", snapshot, (), lambda *_: None).metrics(), self._config.run.best_by)

    def evaluate(self, snapshot: Snapshot, known_counts: Sequence[str], show: ShowProgress) -> dict[str, Evaluation]:
        """By the group of metrics that each goes under, or nothing if an episode failed at every try.

        That may be this one policy's bad luck, so only several such evaluations in a row stop the run.
        """
        try:
            results = {group: self._evaluate(group, snapshot, known_counts, show) for group in self._groups}
        except TutelageError as error:
            self.close()
            self._failures += 1
            if self._failures >= MOST_FAILURES:
                raise
            logger.warning("The evaluation at step %d is left out. %s", snapshot.step, error)
            return {}
        self._failures = 0
        return results

    def _evaluate(self, group: str, snapshot: Snapshot, known_counts: Sequence[str], show: ShowProgress) -> Evaluation:
        episodes = self._config.run.eval_episodes
        if group not in self._collectors:
            name = f"{self._environment.recipe.env} in evaluation"
            copies = min(episodes, self._config.learning.envs)
            self._collectors[group] = self._environment.collector(self._groups[group], copies, name, self._cap)
        harvests = _shown(play(self._collectors[group], snapshot.weights(), SEED, episodes), episodes, show)
        for seer in self._seers if group == "eval" else ():
            harvests = seer.through(harvests)
        result = evaluation_of(harvests, snapshot.step, self._environment.dt, known_counts)
        if result.capped and not self._warned:
            self._warned = True
            logger.warning("Evaluation cut %d episodes at %d steps (see --eval-max-steps).", result.capped, self._cap)
        return result

    def keep(self, result: Evaluation, snapshot: Snapshot, folder: RunFolder) -> None:
        """Stores the returns, the policy if it is the best so far, and its video if one is wanted."""
        returns = {"format": FORMAT, "step": snapshot.step, "seed": SEED, "returns": result.returns}
        write_atomically(folder.evaluation, json.dumps(returns).encode())
        with contextlib.suppress(UsageError):  # these episodes did not mention the key
            latest = score(result.metrics(), self._config.run.best_by)
            if latest >= _best_score(folder):
                policy_file.write(folder.best, snapshot, score=latest)
        if self._camera:
            out = numbered_path(folder.videos, snapshot.step, self._camera.suffix)
            copies = self._config.run.video_copies
            self._camera.shoot(snapshot.weights(), out, f"Step {snapshot.step:,}", SEED, copies, copies)

    def foresee(self, snapshot: Snapshot, folder: RunFolder) -> dict[str, float]:
        """Draws what a world model predicts for the episodes just evaluated, and returns its errors."""
        metrics: dict[str, float] = {}
        for seer in self._seers:
            forecast = seer.forecast(snapshot.groups[seer.group])
            if len(forecast.errors):
                forecast.draw(numbered_path(folder.imagined, snapshot.step, ".png"), f"Step {snapshot.step:,}")
            metrics |= forecast.metrics()
        return metrics

    def close(self) -> None:
        while self._collectors:
            self._collectors.popitem()[1].close()


def _shown(harvests: Iterator[Harvest], episodes: int, show: ShowProgress) -> Iterator[Harvest]:
    finished = steps = 0
    show(finished, episodes, steps)
    for harvest in harvests:
        finished += len(harvest.episodes.get("index", ()))
        steps += harvest.steps
        show(finished, episodes, steps)
        yield harvest


def _best_score(folder: RunFolder) -> float:
    """From the file itself, which may be newer than the checkpoint that the run resumed from."""
    try:
        return tensor_file.read(folder.best, "policy")[0]["score"]
    except (FileNotFoundError, DamagedFileError):
        return -float("inf")
