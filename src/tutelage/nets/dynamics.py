"""The recurrent state-space model's core (Hafner et al., 2019): a memory, and a random code beside it."""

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
    memory: Array
    code: Array

    @property
    def features(self) -> Array:
        return jnp.concatenate(self, -1)


@dataclass(frozen=True)
class GaussianCodes:
    """PlaNet's. Their statistics are the means, then the raw spreads."""

    variables: int

    @property
    def sizes(self) -> tuple[int, int]:
        """Of a code, and of its statistics."""
        return self.variables, 2 * self.variables

    def noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        return jax.random.normal(key, (*batch, self.variables))

    def draw(self, statistics: Array, noise: Array | None) -> Array:
        """Without noise, the likeliest code."""
        mean, std = self._moments(statistics)
        return mean if noise is None else mean + std * noise

    def divergence(self, posterior: Array, prior: Array) -> Array:
        (mean, std), (prior_mean, prior_std) = self._moments(posterior), self._moments(prior)
        return (jnp.log(prior_std / std) + (std**2 + (mean - prior_mean) ** 2) / (2 * prior_std**2) - 0.5).sum(-1)

    def _moments(self, statistics: Array) -> tuple[Array, Array]:
        return statistics[..., : self.variables], jax.nn.softplus(statistics[..., self.variables :]) + LEAST_STD


@dataclass(frozen=True)
class CategoricalCodes:
    """DreamerV3's: one-hot, with gradients passed straight through to the probabilities."""

    variables: int
    classes: int

    @property
    def sizes(self) -> tuple[int, int]:
        return self.classes * self.variables, self.classes * self.variables

    def noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, (*batch, 1, self.variables))

    def draw(self, statistics: Array, noise: Array | None) -> Array:
        chances = self._chances(statistics)
        drawn = chances.argmax(-2) if noise is None else (noise > jnp.cumsum(chances[..., :-1, :], -2)).sum(-2)
        code = jax.nn.one_hot(drawn, self.classes, axis=-2) + (chances - jax.lax.stop_gradient(chances))
        return code.reshape(statistics.shape)

    def divergence(self, posterior: Array, prior: Array) -> Array:
        chances = self._chances(posterior)
        return (chances * jnp.log(chances / self._chances(prior))).sum((-2, -1))

    def _chances(self, statistics: Array) -> Array:
        logits = statistics.reshape(*statistics.shape[:-1], self.classes, self.variables)
        return (1 - UNIFORM_SHARE) * jax.nn.softmax(logits, -2) + UNIFORM_SHARE / self.classes


class Dynamics(eqx.Module):
    """The prior guesses the next code from memory alone. The posterior also sees the observation."""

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
        self.from_memory = (
            jax.random.normal(keys[2], (blocks, size // blocks, 3 * size // blocks)) * (blocks / size) ** 0.5
        )
        self.prior = silu_mlp(size, [width], statistics, keys[3])
        self.recall = Dense(size, width, keys[4], gain=1.0)
        self.posterior = Dense(width, statistics, keys[5], gain=1.0)

    @property
    def size(self) -> int:
        """Of a latent state's features."""
        return len(self.recall.weight) + self.codes.sizes[0]

    def blank(self, streams: int) -> Latent:
        return Latent(jnp.zeros((streams, len(self.recall.weight))), jnp.zeros((streams, self.codes.sizes[0])))

    def imagine(self, latent: Latent, action: Array, noise: Array | None) -> Latent:
        memory = self._advance(latent, action)
        return Latent(memory, self.codes.draw(self.prior(memory), noise))

    def observe(
        self, latent: Latent, action: Array, embedding: Array, restart: Array, noise: Array | None
    ) -> tuple[Latent, Array]:
        """The next state and its posterior. At a restart, memory, code and action are all forgotten."""
        latent, action = jax.tree.map(lambda x: jnp.where(restart[:, None], 0.0, x), (latent, action))
        memory = self._advance(latent, action)
        posterior = self.posterior(rms_silu(self.recall(memory) + embedding))
        return Latent(memory, self.codes.draw(posterior, noise)), posterior

    def _advance(self, latent: Latent, action: Array) -> Array:
        rows, blocks = len(action), len(self.from_memory)
        memory = latent.memory.reshape(rows, blocks, -1)
        drive = self.from_mix(rms_silu(self.mix(jnp.concatenate([*latent, action], -1)))).reshape(rows, blocks, -1)
        reset, candidate, update = jnp.split(drive + jnp.einsum("rbi,bio->rbo", memory, self.from_memory), 3, -1)
        update = jax.nn.sigmoid(update - 1)
        return (memory + update * (jnp.tanh(jax.nn.sigmoid(reset) * candidate) - memory)).reshape(rows, -1)
