"""The terms that guides add to an agent's loss."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.distributions import Distribution
from tutelage.core.rollout import Step, Tree

Term = tuple[Array, dict[str, Array]]
"""A loss and its metrics, of which NaN means that there was nothing to measure."""

PolicyLoss = Callable[[Distribution, Step, Array, Array], Term]

Augment = Callable[[Step, Array], Step]
"""Data augmentation: changes a batch's steps at random, in compiled code and before the agent sees them."""

Encode = Callable[[dict[str, Array]], Array]
"""A target network's encoder, from observations to features, with no gradient."""


class FeatureLoss(Protocol):
    """An auxiliary loss on the torso's features. Its own weights are optimised with the agent's network."""

    def init(self, features: int, key: Array) -> Tree:
        """Returns the loss's initial weights, for a torso with this many features."""

    def __call__(self, weights: Any, features: Array, steps: Step, target_encoder: Encode | None) -> Term: ...


class Guidance:
    """The guides' losses, which an agent adds to its own. Each is named after the setting that asked for it."""

    def __init__(
        self, on_policy: Mapping[str, PolicyLoss] | None = None, on_features: Mapping[str, FeatureLoss] | None = None
    ) -> None:
        self._on_policy = dict(on_policy or {})
        self._on_features = dict(on_features or {})
        self.unused = dict.fromkeys(self._on_policy, "with a policy head, such as ppo or sac")
        """The losses that the agent has not yet asked for, and the kind of agent that each needs."""
        self.unused |= dict.fromkeys(self._on_features, "that shares its features, such as dqn or sac")

    def init(self, features: int, key: Array) -> dict[str, Tree]:
        """Returns the guides' initial weights, for a torso with this many features."""
        losses = enumerate(self._on_features.items(), 1000)
        return {name: loss.init(features, jax.random.fold_in(key, number)) for number, (name, loss) in losses}

    def on_policy(self, distribution: Distribution, steps: Step, valid: Array, progress: Array) -> Term:
        """Returns the guides' loss on the policy's distribution at these steps. `valid` marks where it acted."""
        return self._sum({name: loss(distribution, steps, valid, progress) for name, loss in self._on_policy.items()})

    def on_features(
        self, weights: dict[str, Tree], features: Array, steps: Step, target_encoder: Encode | None = None
    ) -> Term:
        """Returns the guides' loss on the torso's features of consecutive steps, shaped (time, stream, feature)."""
        losses = self._on_features.items()
        return self._sum({name: loss(weights[name], features, steps, target_encoder) for name, loss in losses})

    def _sum(self, terms: dict[str, Term]) -> Term:
        total = jnp.zeros(())
        metrics: dict[str, Array] = {}
        for name, (loss, guide_metrics) in terms.items():
            self.unused.pop(name, None)
            total += loss
            metrics |= guide_metrics
        return total, metrics
