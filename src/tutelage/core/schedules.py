"""Values that change as a run goes on. `progress` is the steps so far over `schedule_steps`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.rollout import Tree
from tutelage.core.statistics import LOSSES


def linear(start: float, end: float, progress: Array) -> Array:
    """Returns the value of a linear schedule from `start` to `end`, where it stays when the run is extended."""
    return start + (end - start) * jnp.clip(progress, 0.0, 1.0)


def every(
    period: int, count: Array, update: Callable[[Tree], tuple[Tree, dict[str, Array]]], carry: Tree
) -> tuple[Tree, dict[str, Array]]:
    """Applies `update` if `count` is a multiple of `period`. Its metrics come back such that their means are right."""
    if period == 1:
        return update(carry)
    update = jax.jit(update)  # so that it is traced once, though used twice
    skipped = dict.fromkeys(jax.eval_shape(update, carry)[1], jnp.float32(jnp.nan))
    is_due = count % period == 0
    carry, metrics = jax.lax.cond(is_due, update, lambda carry: (carry, skipped), carry)
    # NaN is left out of a mean, but in a loss it means divergence.
    losses = [name for name in metrics if name.startswith(LOSSES)]
    return carry, metrics | {name: jnp.where(is_due, period * metrics[name], 0.0) for name in losses}
