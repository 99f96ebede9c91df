"""Extras: named arrays that a step carries beside its observation, from where they arise through replay to a loss.

An agent or a guide declares what it needs in its attribute `extras`, and finds it in `Step.extras` by the same names.
An `EnvExtra` is read from the environment. Any other is made by whoever declared it, in `act` or in `annotate`.
"""

import functools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tutelage.core.errors import ContractError, UsageError


@dataclass(frozen=True, kw_only=True)
class Extra:
    """The declaration of an array that each step carries."""

    missing: ClassVar[float] = 0.0
    """What it holds in preloaded steps that lack it."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    replayed: bool = True
    """Whether it reaches the agent's batches. If not, only guides see it, in `annotate`."""
    is_reward: bool = False
    """Whether it is clipped when rewards are."""

    @property
    def size(self) -> int:
        """The number of entries in one step's array."""
        return math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class EnvExtra(Extra):
    """An extra that is read beside the environment, after each call to `reset` and `step`."""

    missing: ClassVar[float] = math.nan

    summed: bool = False
    """Whether it is summed over the steps of a repeated action. If not, the last one counts."""

    def read(self, env: Any, observation: Any, info: Mapping) -> Any:
        """Returns the extra's value for one player, from that player's observation and info."""
        raise NotImplementedError


@dataclass(frozen=True)
class InfoNumber(EnvExtra):
    """The extra that is the number under a key of `info`, or under "outer/inner" in a nested one."""

    key: str

    @property
    def default(self) -> float:
        """The value at a step whose `info` lacks the key: NaN, or 0 if the number is `summed`."""
        return 0.0 if self.summed else math.nan

    def read(self, env: Any, observation: Any, info: Mapping) -> Any:
        """Returns the number in `info`. Raises ContractError if the key holds anything else."""
        try:
            value = info[self.key] if self.key in info else functools.reduce(_entry, self.key.split("/"), info)
        except KeyError:
            return self.default
        if not (isinstance(value, numbers.Real | np.bool_) or getattr(value, "size", 0) == 1):
            raise ContractError(f"{self.key} in info must be one number, but is {value!r:.80}")
        return np.asarray(value).item()


def _entry(table: Any, key: str) -> Any:
    return (table if isinstance(table, Mapping) else {})[key]


Extras = Mapping[str, Extra]

PEERS = "peers"
"""In a game, the extra with the mean reward of a player's peers since the player's previous step."""
GAME_EXTRAS: Extras = {PEERS: Extra(replayed=False, is_reward=True)}

ACTED_LOG_PROB = "acted_log_prob"
"""The extra with the log-probability of a step's action under the weights that chose it, or 0 if that is unknown."""
ARRIVED_BY = "arrived_by"
"""The extra that tells a policy which action led to a step, where somebody else chose it."""


def merged_extras(*declarations: Extras) -> dict[str, Extra]:
    """Returns the union of declarations. Two may share a name only if they ask the environment for the same thing."""
    merged: dict[str, Extra] = {}
    for extras in declarations:
        for name, extra in extras.items():
            if name in merged and not (isinstance(extra, EnvExtra) and extra == merged[name]):
                raise UsageError(f"Two guides or agents declare an extra called {name}. Rename one of them.")
            merged[name] = extra
    return merged


def from_the_env(extras: Extras) -> dict[str, EnvExtra]:
    """Returns the extras that are read from the environment."""
    return {name: extra for name, extra in extras.items() if isinstance(extra, EnvExtra)}


def replayed(extras: Extras) -> dict[str, Extra]:
    """Returns the extras that reach the agent's batches."""
    return {name: extra for name, extra in extras.items() if extra.replayed}
