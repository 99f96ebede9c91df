"""The world model that PlaNet and Dreamer share: encoder, dynamics, decoder, and what each step brings."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.agent import Foresight
from tutelage.core.errors import UsageError
from tutelage.core.extras import ARRIVED_BY
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, transitions
from tutelage.core.settings import ModelSettings
from tutelage.core.statistics import masked_mean
from tutelage.core.two_hot import symexp, symlog, two_hot_loss, two_hot_mean
from tutelage.nets.dynamics import Dynamics, Latent
from tutelage.nets.encoders import AnyEncoder, encoder_for, input_shapes
from tutelage.nets.layers import MLP, silu_mlp
from tutelage.nets.normalizer import Inputs, Normalizer
from tutelage.nets.pixels import PixelDecoder

VECTOR_WEIGHT = 5.0
"""Of the squared error of one standardised number, where that of a pixel from 0 to 1 has the weight 1."""
PHOTOGRAPH_SPREAD = 0.25


class Belief(NamedTuple):
    """What an agent with a world model remembers."""

    latent: Latent
    action: Array


class Outlook(NamedTuple):
    """What arriving in a latent state brings. Rewards are in the model's `reward_unit`."""

    reward: Array
    goes_on: Array
    """The chance that the episode has not ended."""
    mask: Array | None


class Networks(eqx.Module):
    encoder: AnyEncoder
    embed: MLP
    dynamics: Dynamics
    pictures: dict[str, PixelDecoder]
    vectors: MLP | None
    outlook: MLP
    """The logits of the reward's bins, of going on, and of each option being allowed."""


class WorldModel(eqx.Module):
    networks: Networks
    normalizer: Normalizer
    largest_reward: Array
    has_learnt: Array
    spaces: Spaces = eqx.field(static=True)
    settings: ModelSettings = eqx.field(static=True)

    @classmethod
    def create(cls, spaces: Spaces, settings: ModelSettings, key: Array) -> "WorldModel":
        keys, action = jax.random.split(key, 6), spaces.action
        encoder, features = encoder_for(spaces.observation, settings, keys[0])
        dynamics = Dynamics(sum(action.choices) + action.continuous, settings, keys[1])
        shapes = input_shapes(spaces.observation, frames=1)
        entries = sum(shape[0] for shape in shapes.values() if len(shape) == 1)
        foreseen = settings.bins + 1 + sum(action.choices) * bool(spaces.mask)
        networks = Networks(
            encoder,
            silu_mlp(features, settings.hidden[1:], settings.hidden[0], keys[2]),
            dynamics,
            {
                name: PixelDecoder(dynamics.size, shape[1:], jax.random.fold_in(keys[3], index), settings.channels)
                for index, (name, shape) in enumerate(shapes.items())
                if len(shape) > 1
            },
            silu_mlp(dynamics.size, settings.hidden, entries, keys[4], 0.1) if entries else None,
            silu_mlp(dynamics.size, settings.hidden[:1], foreseen, keys[5], output_gain=0.0),
        )
        return cls(networks, Normalizer(spaces.observation), jnp.zeros(()), jnp.bool(False), spaces, settings)

    @property
    def reward_unit(self) -> Array:
        """Symlog copes with large rewards. Small ones are scaled up, or they would all fall in the middle bin."""
        return jnp.where(self.largest_reward > 0, jnp.minimum(self.largest_reward, 1.0), 1.0)

    def with_networks(self, networks: Networks) -> "WorldModel":
        return eqx.tree_at(lambda model: model.networks, self, networks)

    def with_scales(self, steps: Step) -> "WorldModel":
        largest = jnp.maximum(self.largest_reward, abs(transitions(steps).reward).max())
        normalizer = self.normalizer.updated(steps.observation, steps.valid)
        return WorldModel(self.networks, normalizer, largest, jnp.bool(True), self.spaces, self.settings)

    def no_belief(self, streams: int) -> Belief:
        return Belief(self.networks.dynamics.blank(streams), jnp.zeros((streams, self.spaces.action.size)))

    def believe(self, belief: Belief, step: Step, key: Array | None = None) -> Latent:
        """The state after one more observation; without a key, the likeliest."""
        dynamics, action = self.networks.dynamics, (step.extras or {}).get(ARRIVED_BY, belief.action)
        noise = None if key is None else dynamics.codes.noise(key, step.first.shape)
        embedding = self._embedded(step.observation, None)
        return dynamics.observe(belief.latent, self._coded(action), embedding, step.first, noise)[0]

    def imagine(self, latent: Latent, action: Array, noise: Array | None = None) -> Latent:
        return self.networks.dynamics.imagine(latent, self._coded(action), noise)

    def outlook(self, features: Array) -> Outlook:
        reward, goes_on, allowed = self._outlook_logits(features)
        return Outlook(two_hot_mean(reward), jax.nn.sigmoid(goes_on), self._mask(allowed) if self.spaces.mask else None)

    def foresee(self, steps: Step, actions: Array, context: int) -> Foresight:
        """The steps after the first `context` come from the actions alone."""

        def watch(latent: Latent, row: tuple[Step, Array]) -> tuple[Latent, Latent]:
            return (self.believe(Belief(latent, row[1]), row[0]),) * 2

        def dream(latent: Latent, action: Array) -> tuple[Latent, Latent]:
            return (self.imagine(latent, action),) * 2

        seen = jax.tree.map(lambda x: x[:context], (steps, jnp.roll(actions, 1, 0)))
        latent, watched = jax.lax.scan(watch, self.networks.dynamics.blank(actions.shape[1]), seen)
        dreamt = jax.lax.scan(dream, latent, actions[context - 1 :])[1]
        decoded = self._decoded(jnp.concatenate([watched.features, dreamt.features]))
        gains = self._picture_gains()
        inputs = {name: x / gains[name] if name in gains else symexp(x) for name, x in decoded.items()}
        return Foresight(self.normalizer.restored(inputs), self.normalizer.spreads())

    def loss(self, windows: Rollout, key: Array) -> tuple[Array, tuple[dict[str, Array], Latent, Array]]:
        """Returns also some numbers to log, each row's latent state, and each window's loss."""
        networks, steps, moves = self.networks, windows.steps, transitions(windows.steps)
        dynamics, (pixel_key, code_key) = networks.dynamics, jax.random.split(key)
        codes, held = dynamics.codes, jax.lax.stop_gradient

        def advance(latent: Latent, row: tuple[Array, ...]) -> tuple[Latent, tuple[Latent, Array]]:
            latent, posterior = dynamics.observe(latent, *row)
            return latent, (latent, posterior)

        # Nothing is known of the step that led to a window's first row, or to an episode's.
        follows, arrived_by = (jnp.concatenate([jnp.zeros_like(x[:1]), x]) for x in (moves.valid, windows.actions))
        embeddings, noise = self._embedded(steps.observation, pixel_key), codes.noise(code_key, follows.shape)
        rows = (self._coded(arrived_by), embeddings, ~follows, noise)
        latents, posteriors = jax.lax.scan(advance, dynamics.blank(follows.shape[1]), rows)[1]

        priors = dynamics.prior(latents.memory)
        surprise = codes.divergence(held(posteriors), priors)
        free, balance = self.settings.free_nats, self.settings.kl_balance
        balanced = jnp.maximum(surprise, free) + balance * jnp.maximum(codes.divergence(posteriors, held(priors)), free)
        reward, goes_on, allowed = self._outlook_logits(latents.features)
        terms = {
            "loss/observation": self._decoding_error(latents.features, steps.observation, pixel_key),
            "loss/dynamics": balanced,
            "loss/reward": follows * two_hot_loss(reward, steps.reward / self.reward_unit),
            "loss/continuation": _binary_loss(goes_on, ~steps.terminal),
        }
        if steps.mask is not None:
            terms["loss/mask"] = ~steps.last * _binary_loss(allowed, steps.mask).sum(-1)
        total = sum(terms.values(), jnp.zeros(follows.shape))
        metrics = {
            name: masked_mean(term, steps.valid) for name, term in (terms | {"train/surprise": surprise}).items()
        }
        errors = jnp.where(steps.valid, total, 0.0).sum(0) / jnp.maximum(steps.valid.sum(0), 1)
        weighted = total if windows.weights is None else total * windows.weights
        return masked_mean(weighted, steps.valid), (metrics, latents, errors)

    def _inputs(self, observation: dict[str, Array], key: Array | None) -> Inputs:
        """Pictures keep `bit_depth` bits. In learning, noise fills the rest; one picture of it serves all rows."""
        coarse, level = dict(observation), 2 ** (8 - self.settings.bit_depth)
        for part in self.spaces.observation.parts:
            if level > 1 and part.image_layout and part.dtype == np.uint8:
                within = 0.5 if key is None else jax.random.uniform(key, part.shape)
                coarse[part.name] = (observation[part.name] & np.uint8(256 - level)) + (level - 1) * within
        normalized, gains = self.normalizer(coarse, bounded=False).normalized, self._picture_gains()
        return Inputs(
            observation, {name: x * gains[name] if name in gains else symlog(x) for name, x in normalized.items()}
        )

    def _embedded(self, observation: dict[str, Array], key: Array | None) -> Array:
        return self.networks.embed(self.networks.encoder(self._inputs(observation, key)))

    def _decoded(self, features: Array) -> dict[str, Array]:
        networks = self.networks
        decoded = {name: decoder(features) for name, decoder in networks.pictures.items()}
        if networks.vectors is None:
            return decoded
        sizes = {name: shape[0] for name, shape in input_shapes(self.spaces.observation, 1).items() if len(shape) == 1}
        ends = np.cumsum(list(sizes.values()))[:-1]
        return decoded | dict(zip(sizes, jnp.split(networks.vectors(features), ends, -1), strict=True))

    def _decoding_error(self, features: Array, observation: dict[str, Array], key: Array) -> Array:
        newest = self._inputs({name: x[:, :, -1:] for name, x in observation.items()}, key).normalized
        error, pictures = jnp.zeros(features.shape[:-1]), self.networks.pictures
        for name, decoded in self._decoded(features).items():
            if name in pictures:
                error += pictures[name].squared_error(features, newest[name]) * PHOTOGRAPH_SPREAD**2
            else:
                error += VECTOR_WEIGHT * ((decoded - newest[name]) ** 2).sum(-1)
        return error

    def _picture_gains(self) -> dict[str, Array | float]:
        """Bytes keep their contrast, or a nearly blank picture's few marks would outweigh the dynamics."""
        scalings = self.normalizer.pictures
        return {
            part.name: scalings[part.name].deviation / (255 * PHOTOGRAPH_SPREAD) if part.dtype == np.uint8 else 1.0
            for part in self.spaces.observation.parts
            if part.image_layout
        }

    def _outlook_logits(self, features: Array) -> tuple[Array, Array, Array]:
        logits, bins = self.networks.outlook(features), self.settings.bins
        return logits[..., :bins], logits[..., bins] + 3, logits[..., bins + 1 :]  # few steps end an episode

    def _mask(self, logits: Array) -> Array:
        """Each choice allows its likeliest option, whatever else it does."""
        each = jnp.split(logits, np.cumsum(self.spaces.action.choices)[:-1], -1)
        return jnp.concatenate([x >= jnp.minimum(x.max(-1, keepdims=True), 0) for x in each], -1)

    def _coded(self, action: Array) -> Array:
        """Choices one-hot, and entries cut to their bounds as the environment gets them, with the gradient kept."""
        choices = self.spaces.action.choices
        entries = action[..., len(choices) :]
        options = [action[..., index, None] == np.arange(count) for index, count in enumerate(choices)]
        return jnp.concatenate([*options, entries / jax.lax.stop_gradient(jnp.maximum(abs(entries), 1))], -1)


def require_modelling(spaces: Spaces, agent: str) -> None:
    spaces.action.require_bounds(agent)
    if spaces.kind == "turns":
        raise UsageError(f"{agent} replays sequences of steps, which a turn-based game breaks up. Use ppo.")


def _binary_loss(logits: Array, truth: Array) -> Array:
    return jax.nn.softplus(jnp.where(truth, -logits, logits))
