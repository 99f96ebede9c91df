"""Why a run went badly, and the one thing to try. Everything is read from its metrics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tutelage.runs.store.history import earliest, tenths
from tutelage.runs.store.metrics import RETURN, Row
from tutelage.runs.train.counters import REWARD_PER_STEP
from tutelage.util.spelling import option

LENGTH = "episode/length"
LARGE, NOTABLE = 0.25, 0.1
"""Shares of all the progress that a run has made."""
SHORT_RUN = 100_000


class Diagnosis(NamedTuple):
    """Something that went badly in a run."""

    name: str
    """no_reward, ending_pays, no_better_than_random, greedy_is_worse, fallen or still_improving."""
    finding: str
    advice: str

    def __str__(self) -> str:
        return f"{self.finding} {self.advice}"


def diagnoses(rows: Sequence[Row], config: Mapping[str, Any]) -> list[Diagnosis]:
    """Returns what is wrong with a run, which for a healthy one is nothing. A cause leaves its symptoms unsaid."""
    is_game = any(name.startswith("return/") for row in rows for name in row)
    if is_game or not tenths(rows, REWARD_PER_STEP):  # the sum of opponents' rewards says nothing of their skill
        return []
    if found := _no_reward(rows):
        return [found]
    if not tenths(rows, RETURN):
        return []
    if found := _ending_pays(rows):
        return [found]
    run = _Scores(rows, config)
    trend = run.fallen() or run.still_improving() or run.no_better_than_random()
    return [found for found in (run.greedy_is_worse(), trend) if found]


def _no_reward(rows: Sequence[Row]) -> Diagnosis | None:
    advice = f"Add a reward for progress towards the goal, or show the way with {option('teacher')}."
    if not any(row.get(REWARD_PER_STEP) for row in rows):
        return Diagnosis("no_reward", "No reward was ever seen, so there was nothing to learn from.", advice)
    if rows[-1].get("novelty/finds") == 0:
        return Diagnosis("no_reward", "No reward was ever seen, other than a cost for each step or action.", advice)
    return None


def _ending_pays(rows: Sequence[Row]) -> Diagnosis | None:
    """Episodes get shorter, and their steps cost more. Where the cost stays, only a success rate can tell."""
    before, now = earliest(rows, LENGTH), tenths(rows, LENGTH)[-1].mean
    before = max(before, tenths(rows, LENGTH)[0].mean)
    costs = tenths(rows, REWARD_PER_STEP)
    if not (now < before / 2 and max(costs[0].mean, costs[-1].mean) < 0):
        return None
    successes = tenths(rows, "episode/success_rate")
    is_failure = successes[-1].mean < 0.1 if successes else costs[-1].mean < (1 + LARGE) * costs[0].mean
    if not is_failure:
        return None
    finding = (
        f"Ending early pays: each step costs {-costs[-1].mean:.3g}, and the agent has learnt to cut its episodes "
        f"from {before:.0f} steps to {now:.0f}."
    )
    return Diagnosis(
        "ending_pays", finding, "If those endings are failures, make them cost more than the steps spared."
    )


class _Scores:
    """A run's returns in training and in evaluation."""

    def __init__(self, rows: Sequence[Row], config: Mapping[str, Any]) -> None:
        self.config = config
        self.steps = int(rows[-1]["step"])
        self.training = tenths(rows, RETURN)
        self.evaluations = [row for row in rows if "eval/return" in row]
        self.scores = [row["eval/return"] for row in self.evaluations]
        start = min(earliest(rows, RETURN), self.training[0].mean)
        self.progress = max(*self.scores, *(tenth.mean for tenth in self.training)) - start

    def fallen(self) -> Diagnosis | None:
        if len(self.scores) < 2:
            return None
        best = self.evaluations[self.scores.index(max(self.scores))]
        last = self.evaluations[-1]
        if not self._exceeds(best, "eval", last, "eval", errors=3):
            return None
        finding = f"It has fallen from its best: {max(self.scores):.4g} at step {best['step']:,.0f}"
        advice = f"Use the best policy, with {option('best', True)}."
        return Diagnosis("fallen", f"{finding}, and {self.scores[-1]:.4g} now.", advice)

    def still_improving(self) -> Diagnosis | None:
        earlier, last = self.training[-3], self.training[-1]
        gain = last.mean - earlier.mean
        if gain <= max(NOTABLE * self.progress, 3 * math.hypot(last.error, earlier.error)):
            return None
        # Less exploration raises the training return too, though the greedy policy may long have been at its best.
        if self.scores and self.scores[-1] <= max(self.scores[:-2] or self.scores[:-1] or [-math.inf]):
            return None
        finding = (
            f"It was still improving: its return rose from {earlier.mean:.4g} to {last.mean:.4g} in the last fifth."
        )
        return Diagnosis("still_improving", finding, f"Train a new run with {self._longer()}.")

    def no_better_than_random(self) -> Diagnosis | None:
        last = self.evaluations[-1] if self.evaluations else {}
        if "eval_random/return" not in last:
            return None
        if self.scores[-1] - last["eval_random/return"] > self._error(last, "eval", last, "eval_random"):
            return None
        finding = f"It is no better than random play: {self.scores[-1]:.4g} against {last['eval_random/return']:.4g}."
        looks_back = self.config.get("memory", "none") != "none" or self.config.get("frame_stack", 1) > 1
        advice = f"Train a new run with {self._longer()}."
        if self.steps >= SHORT_RUN and not looks_back:
            advice = f"One observation may not tell enough, so try {option('frame_stack', 4)}."
        return Diagnosis("no_better_than_random", finding, advice)

    def greedy_is_worse(self) -> Diagnosis | None:
        last = self.evaluations[-1] if self.evaluations else {}
        greedy = "eval_greedy" if "eval_greedy/return" in last else "eval"
        if "eval_sampled/return" not in last or not self._exceeds(last, "eval_sampled", last, greedy, errors=2):
            return None
        scores = f"{last[f'{greedy}/return']:.4g} against {last['eval_sampled/return']:.4g}"
        advice = f"Act with {option('sample', True)}."
        if greedy != "eval":
            advice = f"It gets stuck in loops, so the stored policy samples unless you give {option('sample', False)}."
        return Diagnosis("greedy_is_worse", f"The greedy policy is much worse than the sampled one: {scores}.", advice)

    def _exceeds(self, row: Row, group: str, other_row: Row, other_group: str, errors: float) -> bool:
        gap = row[f"{group}/return"] - other_row[f"{other_group}/return"]
        return gap > max(LARGE * self.progress, errors * self._error(row, group, other_row, other_group))

    def _error(self, row: Row, group: str, other_row: Row, other_group: str) -> float:
        """Returns the standard error of the difference between two evaluations."""
        deviation = math.hypot(row[f"{group}/return_std"], other_row[f"{other_group}/return_std"])
        return deviation / math.sqrt(self.config.get("eval_episodes", 1))

    def _longer(self) -> str:
        return option("steps", 3 * self.config.get("steps", self.steps))
