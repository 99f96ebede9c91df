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


def choice_table(scores: Array, choices: tuple[int, ...], mask: Array | None) -> Array:
    """Flat scores as a table shaped (..., choice, option), with masked and missing options FORBIDDEN."""
    if mask is not None:
        scores = jnp.where(mask, scores, FORBIDDEN)
    widest = max(choices, default=1)
    if all(count == widest for count in choices):
        return scores.reshape(*scores.shape[:-1], len(choices), widest)
    exists = np.arange(widest) < np.array(choices)[:, None]
    return jnp.where(exists, scores[..., exists.cumsum().reshape(exists.shape) - 1], FORBIDDEN)


def value_of(values: Array, options: Array) -> Array:
    """From values shaped (..., option), those of the given options."""
    return jnp.where(options[..., None] == jnp.arange(values.shape[-1]), values, 0.0).sum(-1)


def random_actions(space: ActionSpace, step: Step, key: Array) -> Array:
    """For each stream, one drawn evenly from those allowed."""
    streams, (choice_key, entry_key) = len(step.first), jax.random.split(key)
    lots = choice_table(jax.random.uniform(choice_key, (streams, sum(space.choices))), space.choices, step.mask)
    entries = jax.random.uniform(entry_key, (streams, space.continuous), minval=-1.0)
    return jnp.concatenate([lots.argmax(-1), entries], -1)


class Distribution(NamedTuple):
    """Independent categorical choices and Gaussian entries. Either group may be empty."""

    logits: Array
    """Shaped (..., choice, option)."""
    mean: Array
    log_std: Array

    @classmethod
    def certain_of_best(cls, values: Array) -> "Distribution":
        """One choice, all of whose probability is on the option with the highest value."""
        is_best = values.argmax(-1, keepdims=True) == jnp.arange(values.shape[-1])
        nothing = jnp.zeros((*values.shape[:-1], 0))
        return cls(jnp.where(is_best, 0.0, FORBIDDEN)[..., None, :], nothing, nothing)

    @classmethod
    def certain_of(cls, action: Array, choices: tuple[int, ...]) -> "Distribution":
        chosen = action[..., : len(choices), None] == np.arange(max(choices, default=1))
        mean = action[..., len(choices) :]
        return cls(jnp.where(chosen, 0.0, FORBIDDEN), mean, jnp.full_like(mean, -math.inf))

    @classmethod
    def continuous(cls, mean: Array, log_std: Array | float = -math.inf) -> "Distribution":
        return cls(jnp.zeros((*mean.shape[:-1], 0, 1)), mean, jnp.broadcast_to(log_std, mean.shape))

    def mode(self) -> Array:
        return jnp.concatenate([self.logits.argmax(-1).astype(jnp.float32), self.mean], -1)

    def sample(self, key: Array) -> Array:
        # Each use of a key costs about as much as a small network does, so split only for mixed actions.
        choice_key, entry_key = jax.random.split(key) if self.logits.size and self.mean.size else (key, key)
        gumbel = jax.random.gumbel(choice_key, self.logits.shape)
        return self.perturbed(gumbel, jax.random.normal(entry_key, self.mean.shape))

    def perturbed(self, gumbel: Array, normal: Array) -> Array:
        """The sample that this noise gives."""
        return Distribution(self.logits + gumbel, self.mean + jnp.exp(self.log_std) * normal, self.log_std).mode()

    def only_choices(self) -> "Distribution":
        return Distribution(self.logits, self.mean[..., :0], self.log_std[..., :0])

    def log_prob(self, action: Array) -> Array:
        choices, options = self.logits.shape[-2:]
        chosen = action[..., :choices, None] == jnp.arange(options)
        discrete = jnp.where(chosen, jax.nn.log_softmax(self.logits), 0.0).sum((-2, -1))
        deviation = (action[..., choices:] - self.mean) * jnp.exp(-self.log_std)
        return discrete - (deviation**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        discrete = -(jnp.exp(log_probs) * log_probs).sum((-2, -1))
        return discrete + (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def probabilities(self) -> Array:
        return jax.nn.softmax(self.logits)
