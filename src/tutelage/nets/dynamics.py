"""The recurrent state-space model, RSSM (Hafner et al., 2019): a deterministic memory and a stochastic code."""

from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.settings import ModelSettings
from tutelage.nets.layers import MLP, Dense, rms_silu, silu_mlp, with_offsets

UNIFORM_SHARE = 0.01
LEAST_STD = 0.1


class Latent(NamedTuple):
    """An RSSM's latent state: the deterministic `memory` and the stochastic `code`, each shaped (..., size)."""

    memory: Array
    code: Array

    @property
    def features(self) -> Array:
        """The memory and the code side by side, which is what heads take."""
        return jnp.concatenate(self, -1)


@dataclass(frozen=True)
class GaussianCodes:
    """PlaNet's diagonal Gaussian latent variables. Their statistics are the means, then the raw deviations."""

    variables: int

    @property
    def sizes(self) -> tuple[int, int]:
        """The sizes of a code and of its statistics."""
        return self.variables, 2 * self.variables

    def noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        """Returns the normal noise that `sample` takes, shaped (*batch, variable)."""
        return jax.random.normal(key, (*batch, self.variables))

    def sample(self, statistics: Array, noise: Array | None) -> Array:
        """Returns a reparameterised sample, or the mean without noise."""
        mean, std = self._moments(statistics)
        return mean if noise is None else mean + std * noise

    def kl_divergence(self, posterior: Array, prior: Array) -> Array:
        """Returns KL(posterior || prior) from their statistics, summed over the variables."""
        (mean, std), (prior_mean, prior_std) = self._moments(posterior), self._moments(prior)
        return (jnp.log(prior_std / std) + (std**2 + (mean - prior_mean) ** 2) / (2 * prior_std**2) - 0.5).sum(-1)

    def _moments(self, statistics: Array) -> tuple[Array, Array]:
        return statistics[..., : self.variables], jax.nn.softplus(statistics[..., self.variables :]) + LEAST_STD


@dataclass(frozen=True)
class CategoricalCodes:
    """DreamerV3's categorical latent variables: one-hot, with straight-through gradients. Statistics are logits."""

    variables: int
    classes: int

    @property
    def sizes(self) -> tuple[int, int]:
        """The sizes of a code and of its statistics, which are equal."""
        return self.classes * self.variables, self.classes * self.variables

    def noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        """Returns the uniform noise that `sample` takes, shaped (*batch, 1, variable)."""
        return jax.random.uniform(key, (*batch, 1, self.variables))

    def sample(self, statistics: Array, noise: Array | None) -> Array:
        """Returns a flat one-hot sample, or the mode without noise."""
        probs = self._probs(statistics)
        sampled = probs.argmax(-2) if noise is None else (noise > jnp.cumsum(probs[..., :-1, :], -2)).sum(-2)
        code = jax.nn.one_hot(sampled, self.classes, axis=-2) + (probs - jax.lax.stop_gradient(probs))
        return code.reshape(statistics.shape)

    def kl_divergence(self, posterior: Array, prior: Array) -> Array:
        """Returns KL(posterior || prior) from their logits, summed over the variables."""
        probs = self._probs(posterior)
        return (probs * jnp.log(probs / self._probs(prior))).sum((-2, -1))

    def _probs(self, statistics: Array) -> Array:
        logits = statistics.reshape(*statistics.shape[:-1], self.classes, self.variables)
        return (1 - UNIFORM_SHARE) * jax.nn.softmax(logits, -2) + UNIFORM_SHARE / self.classes


class RSSM(eqx.Module):
    """The latent dynamics. The prior predicts the next code from memory; the posterior also sees the observation."""

    mix: Dense
    from_mix: Dense
    from_memory: Array
    """The GRU's recurrent weights, block by block."""
    prior: MLP
    recall: Dense
    posterior: Dense
    codes: GaussianCodes | CategoricalCodes = eqx.field(static=True)

    def __init__(self, actions: int, settings: ModelSettings, key: Array) -> None:
        keys = jax.random.split(key, 7)
        size, width, blocks = settings.memory_size, settings.hidden[0], settings.memory_blocks
        variables, classes = settings.code_size, settings.code_classes
        self.codes = CategoricalCodes(variables, classes) if classes else GaussianCodes(variables)
        code, statistics = self.codes.sizes
        self.mix = with_offsets(Dense(size + code + actions, width, keys[0]), keys[6])
        self.from_mix = Dense(width, 3 * size, keys[1])
        block_shape = (blocks, size // blocks, 3 * size // blocks)
        self.from_memory = jax.random.normal(keys[2], block_shape) * (blocks / size) ** 0.5
        self.prior = silu_mlp(size, [width], statistics, keys[3])
        self.recall = Dense(size, width, keys[4], gain=1.0)
        self.posterior = Dense(width, statistics, keys[5], gain=1.0)

    @property
    def size(self) -> int:
        """The size of a latent state's features."""
        return len(self.recall.weight) + self.codes.sizes[0]

    def initial_state(self, streams: int) -> Latent:
        """Returns a latent state of zeros for this many streams."""
        return Latent(jnp.zeros((streams, len(self.recall.weight))), jnp.zeros((streams, self.codes.sizes[0])))

    def imagine(self, latent: Latent, action: Array, noise: Array | None) -> Latent:
        """Returns the next latent state by the prior, after a one-hot or continuous action shaped (stream, entry)."""
        memory = self._advance(latent, action)
        return Latent(memory, self.codes.sample(self.prior(memory), noise))

    def observe(
        self, latent: Latent, action: Array, embedding: Array, restart: Array, noise: Array | None
    ) -> tuple[Latent, Array]:
        """Returns the next latent state and its posterior. At a restart, memory, code and action are all forgotten."""
        latent, action = jax.tree.map(lambda x: jnp.where(restart[:, None], 0.0, x), (latent, action))
        memory = self._advance(latent, action)
        posterior = self.posterior(rms_silu(self.recall(memory) + embedding))
        return Latent(memory, self.codes.sample(posterior, noise)), posterior

    def _advance(self, latent: Latent, action: Array) -> Array:
        rows, blocks = len(action), len(self.from_memory)
        memory = latent.memory.reshape(rows, blocks, -1)
        drive = self.from_mix(rms_silu(self.mix(jnp.concatenate([*latent, action], -1)))).reshape(rows, blocks, -1)
        reset, candidate, update = jnp.split(drive + jnp.einsum("rbi,bio->rbo", memory, self.from_memory), 3, -1)
        update = jax.nn.sigmoid(update - 1)
        return (memory + update * (jnp.tanh(jax.nn.sigmoid(reset) * candidate) - memory)).reshape(rows, -1)
