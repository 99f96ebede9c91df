"""What off-policy agents share: scaling, the features of a batch, twin critics and target networks."""

import math
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.distributions import FORBIDDEN, choice_table, one_hot, value_of
from tutelage.core.guidance import Encode, Guidance
from tutelage.core.replayed import Replayed
from tutelage.core.rollout import Step, Tree, transitions
from tutelage.core.settings import AgentSettings
from tutelage.core.spaces import Space
from tutelage.core.statistics import Moments
from tutelage.nets.layers import MLP, NormalizedMLP, normalized_mlp
from tutelage.nets.normalizer import Normalizer
from tutelage.nets.torso import Torso

Network = TypeVar("Network")
Head = MLP | NormalizedMLP


class NoisyMemory(NamedTuple):
    """The memory of an agent with correlated exploration noise: the torso's recurrent state, and the latest noise."""

    torso: Array | None
    noise: Array


class Scales(eqx.Module):
    """The normalisation of observations and rewards, from the batches that are learnt from."""

    normalizer: Normalizer
    rewards: Moments
    horizon: float = eqx.field(static=True)

    @classmethod
    def create(cls, space: Space, gamma: float) -> "Scales":
        """Returns scales that have seen nothing yet. `gamma` is the discount factor for one step."""
        return cls(Normalizer(space), Moments.start(1), 1 / max(1 - gamma, 1e-6))

    @property
    def has_learnt(self) -> Array:
        """Whether any batch has been learnt from, so that the warm-up is over."""
        return self.rewards.seen > 0

    @property
    def reward(self) -> Array:
        """The divisor of rewards: about the size of a return whose rewards have random signs."""
        return self.rewards.magnitude[0] * math.sqrt(min(self.horizon, 1000))

    def updated(self, batch: Replayed) -> "Scales":
        """Returns the scales with a batch's observations and rewards added."""
        normalizer = self.normalizer.updated(batch.now(batch.steps.observation), batch.valid)
        reward, _, valid = transitions(batch.steps)
        return Scales(normalizer, self.rewards.updated(reward.reshape(-1, 1), valid.ravel()), self.horizon)

    def carried_over(self, critics: Network, earlier: "Scales") -> Network:
        """Returns normalised critics whose values are the same under this reward scale as under an earlier one.

        A first large reward raises the scale manyfold, and with it every value that was learnt before. Bootstrapping
        would keep those errors alive for a long time (van Hasselt et al., 2016).
        """
        factor = jnp.where(earlier.has_learnt, jnp.minimum(earlier.reward / self.reward, 1.0), 1.0)

        def is_head(node: Tree) -> bool:
            return isinstance(node, NormalizedMLP)

        return jax.tree.map(lambda node: node.scaled(factor) if is_head(node) else node, critics, is_leaf=is_head)

    def acting_features(self, torso: Torso, memory: Array | None, step: Step) -> tuple[Array | None, Array]:
        """Returns the torso's next memory and its features, shaped (stream, feature), for one step."""
        return torso.step(memory, self.normalizer(step.observation), step.first)

    def encoding(self, torso: Torso) -> Encode:
        """Returns the function from raw observations to the features of the torso's encoder, without memory."""
        return lambda observation: torso.encoder(self.normalizer(observation))

    def features(self, torso: Torso, batch: Replayed) -> tuple[Array, Array]:
        """Returns the features of states and of next states, shaped (time, window, feature). Unused ones are free."""
        observation = batch.steps.observation
        if torso.cell is None:
            encode = self.encoding(torso)
            return encode(batch.now(observation)), encode(batch.then(observation))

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
    """Two Q-functions on one torso. Taking the lower value curbs overestimation (Fujimoto et al., 2018).

    They take `actions` continuous entries. Of any discrete `choices`, one is left open and the others are inputs, and
    there is an output for each option of the open one.
    """

    torso: Torso
    heads: tuple[Head, Head]
    choices: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, space: Space, actions: int, settings: AgentSettings, key: Array, choices: tuple[int, ...] = ()
    ) -> None:
        torso_key, *keys = jax.random.split(key, 3)
        self.torso = Torso(space, settings, torso_key)
        self.choices = choices
        inputs = self.torso.size + actions + (len(choices) * max(choices) if len(choices) > 1 else 0)
        outputs = 1 + sum(choices)
        first, second = (head(inputs, settings, outputs, key, output_gain=0.1) for key in keys)
        self.heads = first, second

    def __call__(self, features: Array, actions: Array, open_choice: Array | None = None) -> tuple[Array, Array]:
        if not self.choices:
            inputs = jnp.concatenate([features, actions], -1)
            return self.heads[0](inputs)[..., 0], self.heads[1](inputs)[..., 0]
        open_choice = jnp.zeros(actions.shape[:-1], int) if open_choice is None else open_choice
        taken = value_of(actions[..., : len(self.choices)], open_choice)
        first, second = (value_of(values, taken) for values in self.of_options(features, actions, open_choice))
        return first, second

    def of_options(self, features: Array, actions: Array, open_choice: Array) -> tuple[Array, Array]:
        """Returns the values of all options of the open choice, shaped (..., option), given the rest of each action."""
        count = len(self.choices)
        is_open = one_hot(open_choice, count)[..., None]
        others = (one_hot(actions[..., :count], max(self.choices)) & ~is_open).reshape(*features.shape[:-1], -1)
        inputs = jnp.concatenate([features, actions[..., count:], *([others] if count > 1 else [])], -1)

        def values(outputs: Array) -> Array:
            """One output is common to all options, as in a dueling head, so an untried one is valued like the rest."""
            table = choice_table(outputs[..., 1:], self.choices, None)
            return outputs[..., :1] + jnp.where(is_open & (table > FORBIDDEN), table, 0.0).sum(-2)

        return values(self.heads[0](inputs)), values(self.heads[1](inputs))


def critic_loss(
    weights: tuple[TwinCritic, Tree],
    slow: TwinCritic,
    guidance: Guidance,
    scales: Scales,
    batch: Replayed,
    targets: Array,
    open_choice: Array | None = None,
) -> tuple[Array, tuple[Array, Array, dict[str, Array]]]:
    """Returns the TD loss of a twin critic plus its guides', with the features, the first head's errors and metrics."""
    critic, guides = weights
    features = scales.features(critic.torso, batch)[0]
    first, second = (values - targets for values in critic(features, batch.actions, open_choice))
    loss = batch.mean(first**2 + second**2) / 2
    guided_loss, metrics = guidance.on_features(guides, features, batch.now(batch.steps), scales.encoding(slow.torso))
    return loss + guided_loss, (features, first, metrics | {"loss/value": loss})


def head(inputs: int, settings: AgentSettings, outputs: int, key: Array, output_gain: float) -> Head:
    """Returns an MLP with the settings' hidden widths, which is normalised if they have `layer_norm`."""
    if getattr(settings, "layer_norm", False):
        return NormalizedMLP(inputs, settings.hidden, outputs, key, output_gain)
    return relu_mlp(inputs, settings, outputs, key, output_gain)


def relu_mlp(inputs: int, settings: AgentSettings, outputs: int, key: Array, output_gain: float) -> MLP:
    """Returns an MLP with ReLU and the settings' hidden widths."""
    return MLP(inputs, settings.hidden, outputs, key, output_gain, jax.nn.relu)


def layer_norm_mlp(inputs: int, settings: AgentSettings, outputs: int, key: Array, output_gain: float) -> MLP:
    """Returns an MLP with layer normalisation, ReLU and the settings' hidden widths."""
    return normalized_mlp(inputs, settings.hidden, outputs, key, output_gain, _normalized_relu)


def tracking(target: Network, online: Network, rate: float) -> Network:
    """Returns a target network moved towards the online one by Polyak averaging, where `rate` is tau."""
    return jax.tree.map(lambda old, new: old + rate * (new - old), target, online)


def _normalized_relu(x: Array) -> Array:
    return jax.nn.relu(jax.nn.standardize(x))


def saturation(raw: Array) -> Array:
    """Returns a penalty that keeps a deterministic actor out of the tails of tanh, where its gradient vanishes."""
    return 1e-3 * (jax.nn.relu(abs(raw) - 2.5) ** 2).sum(-1)
