"""Returns and advantages, over arrays shaped (time, stream)."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.rollout import Transitions

LARGEST_IMPORTANCE = 4.0


def generalized_advantages(moves: Transitions, values: Array, gamma: float, lambda_: float) -> Array:
    """Generalised advantage estimates (Schulman et al., 2016) from T transitions and T+1 values.

    The row after an episode's end is no transition, so the trace stops there, while an ending that
    is not terminal still bootstraps from its final observation.
    """
    errors = moves.reward + gamma * jnp.where(moves.terminal, 0.0, values[1:]) - values[:-1]

    def accumulate(later: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        error, terminal, valid = row  # relabelling can end an episode whose rows go on
        advantage = jnp.where(valid, error + gamma * lambda_ * jnp.where(terminal, 0.0, later), 0.0)
        return advantage, advantage

    rows = (errors, moves.terminal, moves.valid)
    return jax.lax.scan(accumulate, jnp.zeros_like(values[0]), rows, reverse=True)[1]


def lambda_returns(rewards: Array, discounts: Array, later_values: Array, lambda_: float) -> Array:
    """Sutton's (1988), for steps that each have their own discount. The last ends in its value alone."""

    def accumulate(later: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, discount, value = row
        return (reward + discount * ((1 - lambda_) * value + lambda_ * later),) * 2

    return jax.lax.scan(accumulate, later_values[-1], (rewards, discounts, later_values), reverse=True)[1]


def importance_weights(log_probs: Array, acted_log_probs: Array, valid: Array) -> Array:
    """How much each return counts for the present policy, if earlier weights chose some of the actions behind it.

    That is how much likelier the action and the rest of its episode have become (Precup et al., 2000).
    The weight is capped, or one old episode could drown a batch (Ionides, 2008).
    """
    log_ratios = jnp.where(valid & (acted_log_probs != 0), log_probs - acted_log_probs, 0.0)
    to_the_end = lambda_returns(log_ratios, valid, jnp.zeros_like(log_ratios), lambda_=1.0)
    return jnp.exp(jnp.minimum(to_the_end, math.log(LARGEST_IMPORTANCE)))


def n_step_returns(moves: Transitions, n: int, gamma: float) -> tuple[Array, Array, Array]:
    """For all but the last n - 1 transitions: the discounted sum of up to n rewards, the discount of the
    value that follows them, and how many there were. A sum stops early where its episode does.
    """
    length = len(moves.valid) - n + 1
    going = jnp.ones_like(moves.valid[:length])
    total, discount, taken = jnp.zeros(going.shape), jnp.ones(going.shape), jnp.zeros(going.shape, jnp.int32)
    for ahead in range(n):
        reward, terminal, valid = (field[ahead : ahead + length] for field in moves)
        going &= valid
        total += going * discount * reward
        discount *= jnp.where(going, gamma * ~terminal, 1.0)
        taken += going
        going &= ~terminal
    return total, discount, taken


def running_returns(moves: Transitions, so_far: Array, gamma: float) -> Array:
    """Each episode's rewards up to every row, the older ones discounted. They show the returns' scale."""

    def accumulate(earlier: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, valid = row
        total = jnp.where(valid, gamma * earlier + reward, 0.0)
        return total, total

    return jax.lax.scan(accumulate, so_far, (moves.reward, moves.valid))[1]
