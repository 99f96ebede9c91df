"""The terms that guides add to an agent's loss."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
from jax import Array

from tutelage.core.distributions import Distribution
from tutelage.core.rollout import Step

Term = tuple[Array, dict[str, Array]]
"""A loss and some numbers to log, of which NaN means that there was nothing to measure."""

PolicyLoss = Callable[[Distribution, Step, Array, Array], Term]


class Guidance:
    """An agent calls this inside its loss. Losses go by the option that asked for them."""

    def __init__(self, policy_losses: Mapping[str, PolicyLoss] | None = None) -> None:
        self._policy_losses = dict(policy_losses or {})
        self.ignored = dict.fromkeys(self._policy_losses, "a policy head, such as ppo or sac")
        """The losses that the agent has not yet asked for, and what each needs of it."""

    def on_policy(self, distribution: Distribution, steps: Step, valid: Array, progress: Array) -> Term:
        """For what the policy would do at these steps, where `valid` marks those at which it acted."""
        return self._sum(
            {name: loss(distribution, steps, valid, progress) for name, loss in self._policy_losses.items()}
        )

    def _sum(self, terms: dict[str, Term]) -> Term:
        total, metrics = jnp.zeros(()), dict[str, Array]()
        for name, (loss, numbers) in terms.items():
            self.ignored.pop(name, None)
            total += loss
            metrics |= numbers
        return total, metrics
