"""Distributions over an agent's action vector: its discrete choices, then its continuous entries."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.actions import ActionSpace
from tutelage.core.rollout import Step

# Finite, so that a forbidden option's probability times its logarithm is 0 and not NaN.
FORBIDDEN = -1e9
FEWEST_ORDERED, MOST_ORDERED = 8, 1024
NEIGHBOURS_WEIGHT = 4.0


def one_hot(indices: Array, count: int) -> Array:
    """Returns indices, which may be floats as they are in an action, as boolean one-hot vectors shaped (..., count)."""
    return indices[..., None] == jnp.arange(count)


def apply_mask(scores: Array, mask: Array | None) -> Array:
    """Returns logits or Q-values shaped (..., option), with those that an action mask rules out set to FORBIDDEN."""
    return scores if mask is None else jnp.where(mask, scores, FORBIDDEN)


def choice_table(scores: Array, choices: tuple[int, ...], mask: Array | None) -> Array:
    """Returns flat logits as a table shaped (..., choice, option), with masked and missing options FORBIDDEN."""
    scores = apply_mask(scores, mask)
    widest = max(choices, default=1)
    if all(count == widest for count in choices):
        return scores.reshape(*scores.shape[:-1], len(choices), widest)
    exists = np.arange(widest) < np.array(choices)[:, None]
    return jnp.where(exists, scores[..., exists.cumsum().reshape(exists.shape) - 1], FORBIDDEN)


def ordered(logits: Array, choices: tuple[int, ...]) -> Array:
    """Returns flat logits in which each option of a long choice also gets its neighbours' logits.

    What is learnt about one quantity then carries over to those near it, much as in Tang and Agrawal (2020). The map
    can be inverted, so options with no order can still be told apart.
    """
    mixing = np.eye(sum(choices), dtype=np.float32)
    for start, count in zip(np.cumsum((0, *choices)), choices, strict=False):
        if FEWEST_ORDERED <= count <= MOST_ORDERED:
            kernel = np.exp(-0.5 * (np.subtract.outer(range(count), range(count)) / (count / 6)) ** 2)
            mixing[start : start + count, start : start + count] += NEIGHBOURS_WEIGHT * kernel / kernel.sum(0)
    return logits @ mixing


def allowed_table(space: ActionSpace, mask: Array | None) -> Array:
    """Returns whether each option exists and a flat action mask allows it, shaped (..., choice, option)."""
    return choice_table(jnp.zeros(space.options), space.choices, mask) > FORBIDDEN


def value_of(values: Array, options: Array) -> Array:
    """Returns the values of the given options, such as Q(s, a), from values shaped (..., option)."""
    return jnp.where(one_hot(options, values.shape[-1]), values, 0.0).sum(-1)


def random_actions(space: ActionSpace, step: Step, key: Array) -> Array:
    """Returns an action for each stream, sampled uniformly from those that the step's mask allows."""
    choice_key, entry_key = jax.random.split(key)
    uniforms = choice_table(jax.random.uniform(choice_key, (len(step.first), space.options)), space.choices, step.mask)
    entries = jax.random.uniform(entry_key, (len(step.first), space.continuous), minval=-1.0)
    return jnp.concatenate([uniforms.argmax(-1), entries], -1)


class Distribution(NamedTuple):
    """An action distribution: independent categorical choices and Gaussian entries. Either group may be empty."""

    logits: Array
    """The unnormalised log-probabilities, shaped (..., choice, option)."""
    mean: Array
    log_std: Array

    @classmethod
    def certain_of_best(cls, values: Array) -> "Distribution":
        """Returns the greedy distribution over one choice, for Q-values shaped (..., option)."""
        is_best = one_hot(values.argmax(-1), values.shape[-1])
        nothing = jnp.zeros((*values.shape[:-1], 0))
        return cls(jnp.where(is_best, 0.0, FORBIDDEN)[..., None, :], nothing, nothing)

    @classmethod
    def certain_of(cls, action: Array, choices: tuple[int, ...]) -> "Distribution":
        """Returns the deterministic distribution that always gives this action."""
        chosen = one_hot(action[..., : len(choices)], max(choices, default=1))
        mean = action[..., len(choices) :]
        return cls(jnp.where(chosen, 0.0, FORBIDDEN), mean, jnp.full_like(mean, -math.inf))

    @classmethod
    def continuous(cls, mean: Array, log_std: Array | float = -math.inf) -> "Distribution":
        """Returns a diagonal Gaussian with no discrete choices. It is deterministic without `log_std`."""
        return cls(jnp.zeros((*mean.shape[:-1], 0, 1)), mean, jnp.broadcast_to(log_std, mean.shape))

    def mode(self) -> Array:
        """Returns the likeliest action, shaped (..., action)."""
        return jnp.concatenate([self.logits.argmax(-1).astype(jnp.float32), self.mean], -1)

    def sample(self, key: Array) -> Array:
        """Returns a random action, shaped (..., action)."""
        # Each use of a key costs about as much as a small network does, so split only for mixed actions.
        choice_key, entry_key = jax.random.split(key) if self.logits.size and self.mean.size else (key, key)
        gumbel = jax.random.gumbel(choice_key, self.logits.shape)
        return self.perturbed(gumbel, jax.random.normal(entry_key, self.mean.shape))

    def perturbed(self, gumbel: Array, normal: Array) -> Array:
        """Returns the sample that this noise gives, by the Gumbel-max and reparameterisation tricks."""
        return Distribution(self.logits + gumbel, self.mean + jnp.exp(self.log_std) * normal, self.log_std).mode()

    def only_choices(self) -> "Distribution":
        """Returns the distribution of the discrete choices alone."""
        return Distribution(self.logits, self.mean[..., :0], self.log_std[..., :0])

    def log_prob(self, action: Array) -> Array:
        """Returns the log-probability of actions shaped (..., action), summed over choices and entries."""
        choices, options = self.logits.shape[-2:]
        log_probs = jax.nn.log_softmax(self.logits)
        discrete = jnp.where(one_hot(action[..., :choices], options), log_probs, 0.0).sum((-2, -1))
        deviation = (action[..., choices:] - self.mean) * jnp.exp(-self.log_std)
        return discrete - (deviation**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Array:
        """Returns the entropy in nats, summed over choices and entries."""
        log_probs = jax.nn.log_softmax(self.logits)
        discrete = -(jnp.exp(log_probs) * log_probs).sum((-2, -1))
        return discrete + (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def probabilities(self) -> Array:
        """Returns the probability of each option, shaped (..., choice, option)."""
        return jax.nn.softmax(self.logits)
