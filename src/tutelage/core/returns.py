"""Returns and advantages, over arrays shaped (time, stream)."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.rollout import Transitions

LARGEST_IMPORTANCE = 4.0


def generalized_advantages(moves: Transitions, values: Array, gamma: float, lambda_: float) -> Array:
    """Returns generalised advantage estimates, GAE (Schulman et al., 2016), from T transitions and T+1 values.

    The trace stops at an episode's end, while a truncation still bootstraps from its final observation.
    """
    td_errors = moves.reward + gamma * jnp.where(moves.terminal, 0.0, values[1:]) - values[:-1]

    def accumulate(next_advantage: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        td_error, terminal, valid = row  # relabelling can end an episode whose rows go on
        advantage = jnp.where(valid, td_error + gamma * lambda_ * jnp.where(terminal, 0.0, next_advantage), 0.0)
        return advantage, advantage

    rows = (td_errors, moves.terminal, moves.valid)
    return jax.lax.scan(accumulate, jnp.zeros_like(values[0]), rows, reverse=True)[1]


def lambda_returns(rewards: Array, discounts: Array, later_values: Array, lambda_: float) -> Array:
    """Returns TD(lambda) returns (Sutton, 1988), from each step's own discount and the value of its next state."""

    def accumulate(next_return: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, discount, value = row
        total = reward + discount * ((1 - lambda_) * value + lambda_ * next_return)
        return total, total

    return jax.lax.scan(accumulate, later_values[-1], (rewards, discounts, later_values), reverse=True)[1]


def importance_weights(log_probs: Array, acted_log_probs: Array, valid: Array) -> Array:
    """Returns each return's importance sampling weight, for when earlier weights chose some of the actions behind it.

    That is how much likelier the action and the rest of its episode have become (Precup et al., 2000).
    The weight is capped, or one old episode could drown a batch (Ionides, 2008).
    """
    log_ratios = jnp.where(valid & (acted_log_probs != 0), log_probs - acted_log_probs, 0.0)
    to_the_end = lambda_returns(log_ratios, valid, jnp.zeros_like(log_ratios), lambda_=1.0)
    return jnp.exp(jnp.minimum(to_the_end, math.log(LARGEST_IMPORTANCE)))


def n_step_returns(transitions: Transitions, n: int, gamma: float) -> tuple[Array, Array, Array]:
    """Returns the discounted sums of up to n rewards, the discounts to bootstrap with, and the numbers of rewards.

    The last n - 1 transitions have none. A sum stops early where its episode does.
    """
    length = len(transitions.valid) - n + 1
    going = jnp.ones_like(transitions.valid[:length])
    total, discount, count = jnp.zeros(going.shape), jnp.ones(going.shape), jnp.zeros(going.shape, jnp.int32)
    for ahead in range(n):
        reward, terminal, valid = (field[ahead : ahead + length] for field in transitions)
        going &= valid
        total += going * discount * reward
        discount *= jnp.where(going, gamma * ~terminal, 1.0)
        count += going
        going &= ~terminal
    return total, discount, count


def running_returns(transitions: Transitions, initial: Array, gamma: float) -> Array:
    """Returns the sum of each episode's rewards up to every row, the older ones discounted, for reward scaling."""

    def accumulate(earlier: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, valid = row
        total = jnp.where(valid, gamma * earlier + reward, 0.0)
        return total, total

    return jax.lax.scan(accumulate, initial, (transitions.reward, transitions.valid))[1]
