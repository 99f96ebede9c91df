"""What a periodic evaluation plays besides the greedy policy, when the training returns give it a reason to.

A greedy policy can loop for ever where a sampled one would succeed, as when an action changes nothing. The policy that
users get by default is then the sampled one.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from tutelage.collect.factory import EnvFactory
from tutelage.core.errors import TutelageError
from tutelage.runs.config.config import RunConfig
from tutelage.runs.evaluate.evaluation import Evaluation
from tutelage.runs.policy.policy_set import PolicySet
from tutelage.runs.store.history import earliest, tenths
from tutelage.runs.store.metrics import RETURN, Row

GREEDY = "eval_greedy"
MOST_EPISODES = 100
SHARE_OF_STEPS = 0.02
"""Loops may be rare, so the last evaluation looks for them in as many episodes as this share of the run pays for."""
MARGIN = 0.05
"""The share of the run's progress by which the greedy policy must trail the training return."""


class Play(Protocol):
    def __call__(self, group: str, count: int | None = None) -> Evaluation:
        """Plays the policy of a group of metrics, by default for the usual number of episodes."""


class Comparisons:
    def __init__(self, config: RunConfig, factory: EnvFactory, policies: PolicySet) -> None:
        self._run = config.run
        self._is_game = factory.specs.is_game
        self._may_sample = not self._is_game and policies.of(None).samples_choices

    def made(self, play: Play, step: int, rows: Sequence[Row]) -> dict[str, Evaluation]:
        """Returns evaluations of the policy at some step by their group of metrics, given the run's metrics so far.

        The group eval is the policy as users get it. If that samples, there is also eval_greedy.
        """
        greedy = play("eval")
        results = {"eval": greedy}
        if self._run.eval_sample:
            results["eval_sampled"] = play("eval_sampled")
        training = tenths(rows, RETURN)
        if self._is_game or not training:
            return results

        is_last = step >= self._run.steps
        start, latest = earliest(rows, RETURN), training[-1].mean
        count = None
        if is_last and self._may_sample:
            affordable = min(int(SHARE_OF_STEPS * step / greedy.length_mean), MOST_EPISODES)
            if affordable > greedy.episodes:
                count, greedy = affordable, play("eval", affordable)
        if greedy.return_mean < latest - (0 if count else MARGIN * abs(latest - start)):
            if "eval_sampled" not in results:
                results["eval_sampled"] = play("eval_sampled")
            sampled = play("eval_sampled", count) if count else results["eval_sampled"]
            if self._may_sample and _loops(greedy, sampled):
                results |= {"eval": results["eval_sampled"], GREEDY: greedy}

        own = results["eval"]
        noise = own.return_std / math.sqrt(own.episodes) + training[0].error
        if is_last and own.return_mean <= max(start, training[0].mean) + 3 * noise:
            with suppress(TutelageError):  # random actions may crash a simulator that the policy does not
                results["eval_random"] = play("eval_random")
        return results


def _loops(greedy: Evaluation, sampled: Evaluation) -> bool:
    """Whether the greedy policy is the worse one, and more often plays on until its time is up."""
    longest = max(greedy.lengths + sampled.lengths)
    return greedy.return_mean < sampled.return_mean and greedy.lengths.count(longest) > sampled.lengths.count(longest)
