"""From windows of replayed steps to the transitions that an agent learns from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.returns import n_step_returns
from tutelage.core.rollout import Rollout, Step, Transitions, Tree, transitions
from tutelage.core.settings import ReplaySettings

ERRORS = "errors"
"""The key under which `learn` returns each window's absolute TD error beside its metrics. It sets priorities."""


class Replayed(NamedTuple):
    """A batch of n-step transitions from replay, shaped (time, window, ...). Without memory a window has just one."""

    steps: Step
    """The whole windows."""
    rows: slice
    """The rows of `steps` at which the transitions start."""
    next_rows: Array
    """The row that each transition bootstraps from."""
    actions: Array
    reward: Array
    """The discounted sum of the rewards up to the next row."""
    discount: Array
    """The discount of the value at the next row: 0 after a terminal state."""
    valid: Array
    weights: Array

    @classmethod
    def of(cls, windows: Rollout, settings: ReplaySettings, gamma: float) -> "Replayed":
        """Returns the n-step transitions in windows of steps, leaving out the burn-in."""
        burn_in, length, n_step = settings.window
        rows = slice(burn_in, burn_in + length)
        transition = Transitions._make(field[burn_in:] for field in transitions(windows.steps))
        reward, discount, lengths = n_step_returns(transition, n_step, gamma)
        next_rows = jnp.arange(burn_in, burn_in + length)[:, None] + lengths
        valid = transition.valid[:length]
        weights = valid * (1.0 if windows.weights is None else windows.weights)
        return cls(windows.steps, rows, next_rows, windows.actions[rows], reward, discount, valid, weights)

    def now(self, whole: Tree) -> Tree:
        """Picks each transition's first row from arrays that cover the whole windows."""
        return jax.tree.map(lambda array: array[self.rows], whole)

    def then(self, whole: Tree) -> Tree:
        """Picks the row that each transition bootstraps from, from arrays that cover the whole windows."""
        if len(self.steps.valid) == 2:
            return jax.tree.map(lambda array: array[1:], whole)
        return jax.tree.map(lambda array: array[self.next_rows, jnp.arange(array.shape[1])], whole)

    def mean(self, values: Array) -> Array:
        """Returns the mean over the valid transitions, with the importance weights of prioritised replay."""
        return (self.weights * values).sum() / jnp.maximum(self.valid.sum(), 1)

    def window_errors(self, errors: Array) -> Array:
        """Returns each window's mean absolute error, from errors shaped (time, window)."""
        return (abs(errors) * self.valid).sum(0) / jnp.maximum(self.valid.sum(0), 1)
