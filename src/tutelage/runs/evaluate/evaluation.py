"""Playing a fixed set of episodes, and what came of them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tutelage.collect.source import Collected, Seeds, Source, joined
from tutelage.core.acting import Weights
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.keys import Keys
from tutelage.runs.store.folder import RunFolder
from tutelage.runs.store.metrics import read_rows
from tutelage.runs.train.counters import counts_among, episode_metrics
from tutelage.util import interrupts
from tutelage.util.spelling import option

ROWS_AT_A_TIME = 64


@dataclass(frozen=True)
class Evaluation:
    """The returns and other outcomes of a fixed set of episodes."""

    episodes: int
    returns: list[float]
    """The episodes' returns in order: episode i was reset with the seed plus i."""
    lengths: list[int]
    return_mean: float
    return_std: float
    length_mean: float
    success_rate: float | None
    """The share of episodes that ended with info's `is_success` or `success`, if the environment reports either."""
    info: dict[str, float]
    """Each number's last value in an episode, averaged over the episodes that mention it."""
    info_sum: dict[str, float]
    """Each number's sum over an episode, averaged over all episodes."""
    capped: int
    """Episodes that were cut at the step cap."""
    restarts: int
    step: int | None = None
    """The step of its run at which the policy was stored."""
    seconds_mean: float | None = None
    """The episodes' length in simulated time, if the environment keeps time."""
    player_returns: dict[str, list[float]] | None = None
    """With several players, each one's part of `returns`."""
    player_means: dict[str, float] | None = None
    task_success: dict[str, float] | None = None
    """The success rate of each task that came up."""
    rewards_differ: list[int] | None = None
    """When recorded actions are played again: the seeds of the episodes whose rewards are not the recorded ones."""
    costs: dict[str, float] | None = None
    """An LLM teacher's queries and tokens."""

    @classmethod
    def of(
        cls, played: Iterable[Collected], step: int | None = None, dt: float | None = None, counts: Iterable[str] = ()
    ) -> "Evaluation":
        """Returns the outcome of some play. The metrics in `counts` are reported as 0 if no episode mentions them."""
        collections = [collected._replace(rollouts={}) for collected in played]
        table = joined(collected.episodes for collected in collections)
        order = np.argsort(table["index"])
        columns = episode_metrics(table, counts)
        means = {name: float(np.nanmean(values[order])) for name, values in columns.items()}

        def group(prefix: str) -> dict[str, float]:
            return {name.removeprefix(prefix): mean for name, mean in means.items() if name.startswith(prefix)}

        return cls(
            episodes=len(order),
            returns=table["return"][order].tolist(),
            lengths=table["length"][order].astype(int).tolist(),
            return_mean=means["return"],
            return_std=float(table["return"][order].std()),
            length_mean=means["length"],
            success_rate=means.get("success_rate"),
            info=group("info/"),
            info_sum=group("info_sum/"),
            capped=int(table["capped"].sum()),
            restarts=sum(collected.restarts for collected in collections),
            step=step,
            seconds_mean=dt and dt * means["length"],
            player_returns={player: table[f"return/{player}"][order].tolist() for player in group("return/")} or None,
            player_means=group("return/") or None,
            task_success=group("success/") or None,
        )

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def metrics(self) -> dict[str, float]:
        metrics = {"return": self.return_mean, "return_std": self.return_std, "length": self.length_mean}
        optional = {"success_rate": self.success_rate, "seconds": self.seconds_mean, "capped": self.capped or None}
        metrics |= {name: value for name, value in optional.items() if value is not None}
        metrics |= {f"return/{player}": mean for player, mean in (self.player_means or {}).items()}
        metrics |= {f"success/{task}": rate for task, rate in (self.task_success or {}).items()}
        metrics |= {f"info/{name}": value for name, value in self.info.items()}
        return metrics | {f"info_sum/{name}": value for name, value in self.info_sum.items()}


def score(metrics: Mapping[str, float], best_by: str) -> float:
    """Returns the one of an evaluation's metrics that `best_by` names, negated if lower is better."""
    key = best_by.removeprefix("min:")
    known = {"success_rate": 0.0, **{name.removeprefix("info/"): x for name, x in metrics.items()}, **metrics}
    if key not in known:
        raise UsageError(
            f"{option('best_by')} cannot be {key}: evaluation does not report it.{suggestion(key, known)} "
            f"It reports {', '.join(metrics)}."
        )
    return known[key] if key == best_by else -known[key]


def logged_counts(run: RunFolder, env: str) -> list[str]:
    """Returns the counts (see `counts_among`) that a run has logged for this environment, in training or evaluation."""
    stored = run.stored()
    logged = {name for row in read_rows(run.metrics) for name in row}
    names = []
    if env == stored["env"]:
        names += [name.removeprefix("episode/") for name in logged]
    if env == (stored.get("eval_env") or stored["env"]):
        names += [name.removeprefix("eval/") for name in logged if name.startswith("eval/")]
    return counts_among(names)


def play(
    source: Source, weights: Mapping[str, Weights], seed: int, episodes: int, rows: int = ROWS_AT_A_TIME
) -> Iterator[Collected]:
    """Yields rollouts until the episodes are done. Each copy has a fixed share, so short ones are not favoured."""
    source.start(Seeds(seed, episodes))
    keys = Keys(seed, "play")
    for start in itertools.count(0, rows):
        with interrupts.allowed():
            collected = source.collect(weights, keys.take(start, rows))
        source.commit()
        yield collected
        episodes -= len(collected.episodes.get("index", ()))
        if episodes == 0:
            return
