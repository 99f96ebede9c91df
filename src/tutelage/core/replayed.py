"""From windows of replayed steps to the transitions that an agent learns from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.returns import n_step_returns
from tutelage.core.rollout import Rollout, Step, Transitions, Tree, transitions
from tutelage.core.settings import ReplaySettings

ERRORS = "errors"
"""Under this key, `learn` returns the size of each window's error beside its metrics. It sets priorities."""


class Replayed(NamedTuple):
    """Arrays shaped (time, window, ...). Without memory a window has one transition to learn from."""

    steps: Step
    """The whole windows."""
    rows: slice
    """The rows of `steps` at which the transitions start."""
    later: Array
    """The row that each transition bootstraps from."""
    actions: Array
    reward: Array
    """The discounted sum of the rewards up to `later`."""
    discount: Array
    """What the value at `later` counts for: 0 after a true ending."""
    valid: Array
    weights: Array

    @classmethod
    def of(cls, windows: Rollout, settings: ReplaySettings, gamma: float) -> "Replayed":
        burn_in, length, ahead = settings.window
        rows = slice(burn_in, burn_in + length)
        moves = Transitions._make(field[burn_in:] for field in transitions(windows.steps))
        reward, discount, taken = n_step_returns(moves, ahead, gamma)
        later = jnp.arange(burn_in, burn_in + length)[:, None] + taken
        valid = moves.valid[:length]
        weights = valid * (1.0 if windows.weights is None else windows.weights)
        return cls(windows.steps, rows, later, windows.actions[rows], reward, discount, valid, weights)

    def now(self, whole: Tree) -> Tree:
        return jax.tree.map(lambda array: array[self.rows], whole)

    def then(self, whole: Tree) -> Tree:
        """Picks each transition's `later` row from arrays that cover the whole windows."""
        if len(self.steps.valid) == 2:
            return jax.tree.map(lambda array: array[1:], whole)
        return jax.tree.map(lambda array: array[self.later, jnp.arange(array.shape[1])], whole)

    def mean(self, values: Array) -> Array:
        """Over the valid transitions, weighted to undo prioritised sampling."""
        return (self.weights * values).sum() / jnp.maximum(self.valid.sum(), 1)

    def window_errors(self, errors: Array) -> Array:
        return (abs(errors) * self.valid).sum(0) / jnp.maximum(self.valid.sum(0), 1)
