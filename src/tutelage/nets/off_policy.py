"""What the agents that learn from replay share: scaling, features of a batch, and target networks."""

import math
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.guidance import Encode, Guidance
from tutelage.core.replayed import Replayed
from tutelage.core.rollout import Step, Tree, transitions
from tutelage.core.settings import AgentSettings
from tutelage.core.spaces import Space
from tutelage.core.statistics import Moments
from tutelage.nets.layers import MLP, normalized_mlp
from tutelage.nets.normalizer import Normalizer
from tutelage.nets.torso import Torso

Network = TypeVar("Network")


class NoisyMemory(NamedTuple):
    torso: Array | None
    noise: Array


class Scales(eqx.Module):
    """The scales of observations and rewards, taken from the batches that are learnt from."""

    normalizer: Normalizer
    rewards: Moments
    horizon: float = eqx.field(static=True)

    @classmethod
    def create(cls, space: Space, gamma: float) -> "Scales":
        """`gamma` is the discount for one step."""
        return cls(Normalizer(space), Moments.start(1), 1 / max(1 - gamma, 1e-6))

    @property
    def has_learnt(self) -> Array:
        return self.rewards.seen > 0

    @property
    def reward(self) -> Array:
        """Rewards are divided by this: about the size of a return whose rewards have random signs."""
        return self.rewards.magnitude[0] * math.sqrt(min(self.horizon, 1000))

    def updated(self, batch: Replayed) -> "Scales":
        normalizer = self.normalizer.updated(batch.now(batch.steps.observation), batch.valid)
        moves = transitions(batch.steps)
        return Scales(normalizer, self.rewards.updated(moves.reward.reshape(-1, 1), moves.valid.ravel()), self.horizon)

    def acting_features(self, torso: Torso, memory: Array | None, step: Step) -> tuple[Array | None, Array]:
        return torso.step(memory, self.normalizer(step.observation), step.first)

    def encoding(self, torso: Torso) -> Encode:
        return lambda observation: torso.encoder(self.normalizer(observation))

    def features(self, torso: Torso, batch: Replayed) -> tuple[Array, Array]:
        """The features at each transition's start and at its `later` row. One that goes unused costs nothing."""
        observation = batch.steps.observation
        if torso.cell is None:
            now, later = (torso.encoder(self.normalizer(pick(observation))) for pick in (batch.now, batch.then))
            return now, later

        def unroll(memory: Array | None, rows: slice) -> tuple[Any, Array]:
            inputs = self.normalizer({name: values[rows] for name, values in observation.items()})
            return torso(memory, inputs, batch.steps.first[rows])

        # The burn-in only warms the memory up (Kapturowski et al., 2019), so no gradient flows back into it.
        burn_in = batch.rows.start
        memory = torso.initial_memory(batch.valid.shape[1])
        if burn_in:
            memories = unroll(memory, slice(burn_in))[0]
            memory = jax.lax.stop_gradient(memories[-1])
        features = unroll(memory, slice(burn_in, None))[1]
        features = jnp.pad(features, [(burn_in, 0), (0, 0), (0, 0)])
        return batch.now(features), batch.then(features)


class TwinCritic(eqx.Module):
    """Two estimates of an action's value. Taking the lower one curbs overestimation (Fujimoto et al., 2018)."""

    torso: Torso
    heads: tuple[MLP, MLP]

    def __init__(self, space: Space, actions: int, settings: AgentSettings, key: Array) -> None:
        torso_key, *keys = jax.random.split(key, 3)
        self.torso = Torso(space, settings, torso_key)
        first, second = (relu_mlp(self.torso.size + actions, settings, 1, key, output_gain=0.1) for key in keys)
        self.heads = first, second

    def __call__(self, features: Array, actions: Array) -> tuple[Array, Array]:
        inputs = jnp.concatenate([features, actions], -1)
        return self.heads[0](inputs)[..., 0], self.heads[1](inputs)[..., 0]


def critic_loss(
    weights: tuple[TwinCritic, Tree],
    slow: TwinCritic,
    guidance: Guidance,
    scales: Scales,
    batch: Replayed,
    targets: Array,
) -> tuple[Array, tuple[Array, Array, dict[str, Array]]]:
    """Of a critic and its guides' weights. Returns also the features, the first estimate's errors and metrics."""
    critic, guides = weights
    features = scales.features(critic.torso, batch)[0]
    first, second = (values - targets for values in critic(features, batch.actions))
    loss = batch.mean(first**2 + second**2) / 2
    guided_loss, guided = guidance.on_features(guides, features, batch.now(batch.steps), scales.encoding(slow.torso))
    return loss + guided_loss, (features, first, guided | {"loss/value": loss})


def relu_mlp(inputs: int, settings: AgentSettings, outputs: int, key: Array, output_gain: float) -> MLP:
    return MLP(inputs, settings.hidden, outputs, key, output_gain, jax.nn.relu)


def layer_norm_mlp(inputs: int, settings: AgentSettings, outputs: int, key: Array, output_gain: float) -> MLP:
    return normalized_mlp(inputs, settings.hidden, outputs, key, output_gain, _normalized_relu)


def tracking(target: Network, online: Network, rate: float) -> Network:
    """Moves a target network a little towards the online one."""
    return jax.tree.map(lambda slow, fast: slow + rate * (fast - slow), target, online)


def _normalized_relu(x: Array) -> Array:
    return jax.nn.relu(jax.nn.standardize(x))


def saturation(raw: Array) -> Array:
    """A penalty that keeps a deterministic actor out of the flat tails of tanh, from which no gradient leads back."""
    return 1e-3 * (jax.nn.relu(abs(raw) - 2.5) ** 2).sum(-1)
