"""The terms that guides add to an agent's loss."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.distributions import Distribution
from tutelage.core.rollout import Step, Tree

Term = tuple[Array, dict[str, Array]]
"""A loss and some numbers to log, of which NaN means that there was nothing to measure."""

PolicyLoss = Callable[[Distribution, Step, Array, Array], Term]

Augment = Callable[[Step, Array], Step]
"""Changes a batch's steps at random, given a key, in compiled code and before the agent sees them."""

Encode = Callable[[dict[str, Array]], Array]
"""From observations to features by a target network's encoder, with no gradient."""


class FeatureLoss(Protocol):
    """It has weights of its own, which the agent optimises with its network's."""

    def init(self, features: int, key: Array) -> Tree: ...

    def __call__(self, weights: Any, features: Array, steps: Step, encode_slowly: Encode | None) -> Term: ...


class Guidance:
    """An agent calls this inside its loss. Losses go by the setting that asked for them."""

    def __init__(
        self, on_policy: Mapping[str, PolicyLoss] | None = None, on_features: Mapping[str, FeatureLoss] | None = None
    ) -> None:
        self._on_policy, self._on_features = dict(on_policy or {}), dict(on_features or {})
        self.unused = dict.fromkeys(self._on_policy, "with a policy head, such as ppo or sac")
        """The losses that the agent has not yet asked for, and the kind of agent that each needs."""
        self.unused |= dict.fromkeys(self._on_features, "that shares its features, such as dqn or sac")

    def init(self, features: int, key: Array) -> dict[str, Tree]:
        """The guides' weights, for a torso with this many features."""
        losses = enumerate(self._on_features.items(), 1000)
        return {name: loss.init(features, jax.random.fold_in(key, number)) for number, (name, loss) in losses}

    def on_policy(self, distribution: Distribution, steps: Step, valid: Array, progress: Array) -> Term:
        """For what the policy would do at these steps, where `valid` marks those at which it acted."""
        return self._sum({name: loss(distribution, steps, valid, progress) for name, loss in self._on_policy.items()})

    def on_features(
        self, weights: dict[str, Tree], features: Array, steps: Step, encode_slowly: Encode | None = None
    ) -> Term:
        """For the torso's features of consecutive steps."""
        losses = self._on_features.items()
        return self._sum({name: loss(weights[name], features, steps, encode_slowly) for name, loss in losses})

    def _sum(self, terms: dict[str, Term]) -> Term:
        total, metrics = jnp.zeros(()), dict[str, Array]()
        for name, (loss, numbers) in terms.items():
            self.unused.pop(name, None)
            total += loss
            metrics |= numbers
        return total, metrics
