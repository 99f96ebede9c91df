"""The world model that PlaNet and Dreamer share: encoder, RSSM, decoder, and heads for reward and continuation."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from tutelage.core.agent import Foresight
from tutelage.core.distributions import one_hot
from tutelage.core.errors import UsageError
from tutelage.core.extras import ARRIVED_BY
from tutelage.core.roles import UNEVEN, Spaces
from tutelage.core.rollout import Rollout, Step, transitions
from tutelage.core.settings import ModelSettings
from tutelage.core.statistics import masked_mean
from tutelage.core.two_hot import symexp, symlog, two_hot_loss, two_hot_mean
from tutelage.nets.dynamics import RSSM, Latent
from tutelage.nets.encoders import AnyEncoder, encoder_for, input_shapes
from tutelage.nets.layers import MLP, silu_mlp
from tutelage.nets.normalizer import Inputs, Normalizer
from tutelage.nets.pixels import PixelDecoder

VECTOR_WEIGHT = 5.0
"""The weight of one standardised number's squared error, where that of a pixel from 0 to 1 has the weight 1."""
PHOTOGRAPH_STD = 0.25


class Belief(NamedTuple):
    """The memory of an agent with a world model: the latent state, and the action taken in it."""

    latent: Latent
    action: Array


class Outlook(NamedTuple):
    """The reward (in `reward_unit`), continuation and action mask that the model predicts for a latent state."""

    reward: Array
    goes_on: Array
    """The probability that the episode has not ended."""
    mask: Array | None


class Networks(eqx.Module):
    """The weights of a world model that gradients change. `pictures` and `vectors` are the decoders."""

    encoder: AnyEncoder
    embed: MLP
    dynamics: RSSM
    pictures: dict[str, PixelDecoder]
    vectors: MLP | None
    outlook: MLP
    """The head for the logits of the reward's bins, of continuation, and of each option being allowed."""


class WorldModel(eqx.Module):
    """A latent dynamics model (an RSSM with its encoder, decoders and heads), and the scales of its inputs."""

    networks: Networks
    normalizer: Normalizer
    largest_reward: Array
    has_learnt: Array
    spaces: Spaces = eqx.field(static=True)
    settings: ModelSettings = eqx.field(static=True)

    @classmethod
    def create(cls, spaces: Spaces, settings: ModelSettings, key: Array) -> "WorldModel":
        """Returns a model with random weights and empty statistics."""
        keys = jax.random.split(key, 6)
        encoder, features = encoder_for(spaces.observation, settings, keys[0])
        dynamics = RSSM(spaces.action.options + spaces.action.continuous, settings, keys[1])
        embed = silu_mlp(features, settings.hidden[1:], settings.hidden[0], keys[2])
        pictures = {
            name: PixelDecoder(dynamics.size, shape[1:], jax.random.fold_in(keys[3], index), settings.channels)
            for index, (name, shape) in enumerate(input_shapes(spaces.observation, frames=1).items())
            if len(shape) > 1
        }
        entries = sum(_vector_sizes(spaces).values())
        vectors = silu_mlp(dynamics.size, settings.hidden, entries, keys[4], 0.1) if entries else None
        logits = settings.bins + 1 + (spaces.action.options if spaces.mask else 0)
        outlook = silu_mlp(dynamics.size, settings.hidden[:1], logits, keys[5], output_gain=0.0)
        networks = Networks(encoder, embed, dynamics, pictures, vectors, outlook)
        return cls(networks, Normalizer(spaces.observation), jnp.zeros(()), jnp.bool(False), spaces, settings)

    @property
    def reward_unit(self) -> Array:
        """The divisor of rewards. Symlog copes with large ones, but small ones would all fall in the middle bin."""
        return jnp.where(self.largest_reward > 0, jnp.minimum(self.largest_reward, 1.0), 1.0)

    def with_networks(self, networks: Networks) -> "WorldModel":
        """Returns the model with other weights and the same scales."""
        return eqx.tree_at(lambda model: model.networks, self, networks)

    def with_scales(self, steps: Step) -> "WorldModel":
        """Returns the model with these steps added to its observation statistics and its largest reward."""
        largest = jnp.maximum(self.largest_reward, abs(transitions(steps).reward).max())
        normalizer = self.normalizer.updated(steps.observation, steps.valid)
        return WorldModel(self.networks, normalizer, largest, jnp.bool(True), self.spaces, self.settings)

    def no_belief(self, streams: int) -> Belief:
        """Returns the belief that this many streams start with, which is all zeros."""
        return Belief(self.networks.dynamics.initial_state(streams), jnp.zeros((streams, self.spaces.action.size)))

    def believe(self, belief: Belief, step: Step, key: Array | None = None) -> Latent:
        """Returns the posterior's latent state after one more observation: a sample, or the mode without a key."""
        dynamics = self.networks.dynamics
        action = (step.extras or {}).get(ARRIVED_BY, belief.action)
        noise = None if key is None else dynamics.codes.noise(key, step.first.shape)
        embedding = self._embedded(step.observation, None)
        return dynamics.observe(belief.latent, self._action_inputs(action), embedding, step.first, noise)[0]

    def imagine(self, latent: Latent, action: Array, noise: Array | None = None) -> Latent:
        """Returns the prior's latent state after actions shaped (stream, action): a sample, or the mode if no noise."""
        return self.networks.dynamics.imagine(latent, self._action_inputs(action), noise)

    def outlook(self, features: Array) -> Outlook:
        """Returns the predicted reward, continuation and action mask, for latent features shaped (..., feature)."""
        reward, goes_on, allowed = self._outlook_logits(features)
        return Outlook(two_hot_mean(reward), jax.nn.sigmoid(goes_on), self._mask(allowed) if self.spaces.mask else None)

    def foresee(self, steps: Step, actions: Array, context: int) -> Foresight:
        """Predicts observations open loop: those after the first `context` steps come from the actions alone."""

        def observe(latent: Latent, row: tuple[Step, Array]) -> tuple[Latent, Latent]:
            step, action = row
            latent = self.believe(Belief(latent, action), step)
            return latent, latent

        def imagine(latent: Latent, action: Array) -> tuple[Latent, Latent]:
            latent = self.imagine(latent, action)
            return latent, latent

        seen = jax.tree.map(lambda x: x[:context], (steps, jnp.roll(actions, 1, 0)))
        latent, observed = jax.lax.scan(observe, self.networks.dynamics.initial_state(actions.shape[1]), seen)
        imagined = jax.lax.scan(imagine, latent, actions[context - 1 :])[1]
        decoded = self._decoded(jnp.concatenate([observed.features, imagined.features]))
        gains = self._image_gains()
        inputs = {name: x / gains[name] if name in gains else symexp(x) for name, x in decoded.items()}
        return Foresight(self.normalizer.restored(inputs), self.normalizer.spreads())

    def loss(self, windows: Rollout, key: Array) -> tuple[Array, tuple[dict[str, Array], Latent, Array]]:
        """Returns the negative ELBO of some windows, with metrics, each row's latent state and each window's loss."""
        steps, dynamics, codes = windows.steps, self.networks.dynamics, self.networks.dynamics.codes
        valid = transitions(steps).valid
        pixel_key, code_key = jax.random.split(key)

        def advance(latent: Latent, row: tuple[Array, ...]) -> tuple[Latent, tuple[Latent, Array]]:
            latent, posterior = dynamics.observe(latent, *row)
            return latent, (latent, posterior)

        # Nothing is known of the step that led to a window's first row, or to an episode's.
        follows, arrived_by = (jnp.concatenate([jnp.zeros_like(x[:1]), x]) for x in (valid, windows.actions))
        embeddings = self._embedded(steps.observation, pixel_key)
        noise = codes.noise(code_key, follows.shape)
        rows = (self._action_inputs(arrived_by), embeddings, ~follows, noise)
        latents, posteriors = jax.lax.scan(advance, dynamics.initial_state(follows.shape[1]), rows)[1]

        priors = dynamics.prior(latents.memory)
        kl = codes.kl_divergence(stop_gradient(posteriors), priors)
        prior_loss = jnp.maximum(kl, self.settings.free_nats)
        posterior_loss = jnp.maximum(codes.kl_divergence(posteriors, stop_gradient(priors)), self.settings.free_nats)
        balanced = prior_loss + self.settings.kl_balance * posterior_loss
        reward, goes_on, allowed = self._outlook_logits(latents.features)
        terms = {
            "loss/observation": self._decoding_error(latents.features, steps.observation, pixel_key),
            "loss/dynamics": balanced,
            "loss/reward": follows * two_hot_loss(reward, steps.reward / self.reward_unit),
            "loss/continuation": _binary_cross_entropy(goes_on, ~steps.terminal),
        }
        if steps.mask is not None:
            terms["loss/mask"] = ~steps.last * _binary_cross_entropy(allowed, steps.mask).sum(-1)
        total = sum(terms.values(), jnp.zeros(follows.shape))
        metrics = {name: masked_mean(term, steps.valid) for name, term in (terms | {"train/surprise": kl}).items()}
        errors = jnp.where(steps.valid, total, 0.0).sum(0) / jnp.maximum(steps.valid.sum(0), 1)
        weighted = total if windows.weights is None else total * windows.weights
        return masked_mean(weighted, steps.valid), (metrics, latents, errors)

    def _inputs(self, observation: dict[str, Array], key: Array | None) -> Inputs:
        """Keeps `bit_depth` bits of images. In learning, noise fills the rest; one image of it serves all rows."""
        coarse = dict(observation)
        level = 2 ** (8 - self.settings.bit_depth)
        for part in self.spaces.observation.pictures:
            if level > 1 and part.dtype == np.uint8:
                within = 0.5 if key is None else jax.random.uniform(key, part.shape)
                coarse[part.name] = (observation[part.name] & np.uint8(256 - level)) + (level - 1) * within
        normalized = self.normalizer(coarse, bounded=False).normalized
        gains = self._image_gains()
        scaled = {name: x * gains[name] if name in gains else symlog(x) for name, x in normalized.items()}
        return Inputs(observation, scaled)

    def _embedded(self, observation: dict[str, Array], key: Array | None) -> Array:
        return self.networks.embed(self.networks.encoder(self._inputs(observation, key)))

    def _decoded(self, features: Array) -> dict[str, Array]:
        decoded = {name: decoder(features) for name, decoder in self.networks.pictures.items()}
        if self.networks.vectors is None:
            return decoded
        sizes = _vector_sizes(self.spaces)
        ends = np.cumsum(list(sizes.values()))[:-1]
        return decoded | dict(zip(sizes, jnp.split(self.networks.vectors(features), ends, -1), strict=True))

    def _decoding_error(self, features: Array, observation: dict[str, Array], key: Array) -> Array:
        newest = self._inputs({name: x[:, :, -1:] for name, x in observation.items()}, key).normalized
        error = jnp.zeros(features.shape[:-1])
        for name, decoded in self._decoded(features).items():
            if name in self.networks.pictures:
                error += self.networks.pictures[name].squared_error(features, newest[name]) * PHOTOGRAPH_STD**2
            else:
                error += VECTOR_WEIGHT * ((decoded - newest[name]) ** 2).sum(-1)
        return error

    def _image_gains(self) -> dict[str, Array | float]:
        """Returns gains by which bytes keep their contrast, or a nearly blank image would outweigh the dynamics."""
        scalings = self.normalizer.pictures
        return {
            part.name: scalings[part.name].deviation / (255 * PHOTOGRAPH_STD) if part.dtype == np.uint8 else 1.0
            for part in self.spaces.observation.pictures
        }

    def _outlook_logits(self, features: Array) -> tuple[Array, Array, Array]:
        logits, bins = self.networks.outlook(features), self.settings.bins
        return logits[..., :bins], logits[..., bins] + 3, logits[..., bins + 1 :]  # few steps end an episode

    def _mask(self, logits: Array) -> Array:
        """Returns the action mask for these logits. Each choice allows at least its likeliest option."""
        each = jnp.split(logits, np.cumsum(self.spaces.action.choices)[:-1], -1)
        return jnp.concatenate([x >= jnp.minimum(x.max(-1, keepdims=True), 0) for x in each], -1)

    def _action_inputs(self, action: Array) -> Array:
        """Returns choices one-hot, and entries clipped as the environment gets them, but with their gradient kept."""
        choices = self.spaces.action.choices
        entries = action[..., len(choices) :]
        options = [one_hot(action[..., index], count) for index, count in enumerate(choices)]
        return jnp.concatenate([*options, entries / stop_gradient(jnp.maximum(abs(entries), 1))], -1)


def require_modelling(spaces: Spaces, agent: str) -> None:
    """Raises UsageError, naming the agent, unless a world model can be learnt in these spaces."""
    spaces.action.require_bounds(agent)
    if spaces.has_gaps:
        raise UsageError(f"{agent} replays sequences of steps, which are broken up in {UNEVEN}. Use ppo.")


def _vector_sizes(spaces: Spaces) -> dict[str, int]:
    return {name: shape[0] for name, shape in input_shapes(spaces.observation, frames=1).items() if len(shape) == 1}


def _binary_cross_entropy(logits: Array, truth: Array) -> Array:
    return jax.nn.softplus(jnp.where(truth, -logits, logits))
