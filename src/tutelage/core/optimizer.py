"""One gradient step: clipping, the optimiser and the learning-rate schedule."""

from typing import TypeVar

import jax
import optax
from jax import Array

from tutelage.core.rollout import Tree
from tutelage.core.schedules import linear
from tutelage.core.settings import AgentSettings

EPSILON = 1e-5
LARGEST_JOINED = 2**14

Weights = TypeVar("Weights")


class Optimizer:
    """Adam or RMSProp, with gradient clipping by global norm and a linear learning-rate schedule."""

    def __init__(self, settings: AgentSettings, speed: float = 1.0, decay: float | None = None) -> None:
        """`speed` multiplies the learning rate, and `decay` is that of the mean squared gradient."""
        self.settings = settings
        self.speed = speed
        clip = optax.clip_by_global_norm(settings.max_grad_norm) if settings.max_grad_norm else optax.identity()
        if settings.optimizer == "adam":
            scale = optax.scale_by_adam(b2=decay or 0.999, eps=EPSILON)
        else:
            scale = optax.scale_by_rms(decay or 0.99, eps=EPSILON, eps_in_sqrt=False, bias_correction=True)
        self._chain = optax.chain(clip, scale)

    def init(self, weights: Tree) -> optax.OptState:
        """Returns the optimiser's initial state for these weights."""
        return self._transform(weights).init(weights)

    def learning_rate(self, progress: Array) -> Array:
        """Returns the learning rate at this point of the schedule."""
        return self.speed * self.settings.learning_rate * linear(1.0, self.settings.learning_rate_end, progress)

    def step(
        self, weights: Weights, gradients: Weights, state: optax.OptState, progress: Array
    ) -> tuple[Weights, optax.OptState]:
        """Returns the weights and the optimiser's state after one step of gradient descent.

        A module with a method `constrained` is then replaced by what that returns.
        """
        directions, state = self._transform(weights).update(gradients, state)
        rate = self.learning_rate(progress)
        weights = jax.tree.map(lambda weight, direction: weight - rate * direction, weights, directions)
        return jax.tree.map(_constrained, weights, is_leaf=lambda node: hasattr(node, "constrained")), state

    @staticmethod
    def steps(state: optax.OptState) -> Array:
        """Returns the number of steps that led to this state."""
        return optax.tree_utils.tree_get(state, "count")

    def _transform(self, weights: Tree) -> optax.GradientTransformation:
        """Joins a small network's arrays, to save the overhead for each. For a large one, joining costs more."""
        small = sum(array.size for array in jax.tree.leaves(weights)) <= LARGEST_JOINED
        return optax.flatten(self._chain) if small else self._chain


def _constrained(node: Tree) -> Tree:
    return node.constrained() if hasattr(node, "constrained") else node
