"""Dreamer (Hafner et al., 2020): an actor and a critic that learn inside a world model.

The techniques of DreamerV3 (Hafner et al., 2023) spare it tuning. Continuous actions follow the gradient of the
imagined return through the model, as in the first Dreamer, and discrete ones follow REINFORCE.
"""

from typing import Annotated, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from pydantic import Field

from tutelage.core.agent import Foresight, Prediction
from tutelage.core.distributions import Distribution, choice_table, random_actions
from tutelage.core.guidance import Guidance
from tutelage.core.optimizer import Optimizer
from tutelage.core.replayed import ERRORS
from tutelage.core.returns import generalized_advantages, lambda_returns
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, transitions
from tutelage.core.settings import Count, Fraction, Horizon, ModelSettings, NonNegative, Positive
from tutelage.core.statistics import masked_mean
from tutelage.core.two_hot import two_hot_loss, two_hot_mean
from tutelage.nets.dynamics import Latent
from tutelage.nets.layers import MLP, silu_mlp
from tutelage.nets.off_policy import saturation, tracking
from tutelage.nets.world_model import Belief, Networks, WorldModel, require_modelling

LEAST_STD = 0.1
SPREAD_RATE = 0.01
REPLAY_WEIGHT = 0.3
V3_SIZES = {"code_size": 32, "memory_blocks": 8, "bins": 255, "batch_size": 1024, "sequence_length": 64, "dreams": 1024}
V3_RATES = {"learning_rate": 4e-5, "actor_speed": 1.0, "gamma": 0.997, "target_rate": 0.02, "kl_balance": 0.1}
DREAMER_V3 = V3_SIZES | V3_RATES


class Settings(ModelSettings):
    SIZES: ClassVar = {
        "medium": DREAMER_V3 | {"memory_size": 2048, "hidden": (256,) * 3, "code_classes": 16, "channels": 64},
        "large": DREAMER_V3 | {"memory_size": 8192, "hidden": (1024,) * 3, "code_classes": 64, "channels": 256},
    }

    memory_size: Count = 128
    horizon: Horizon = 15
    """Imagination horizon: the steps that each imagined trajectory, or dream, lasts."""
    dreams: Count = 64
    """Imagined trajectories in each gradient step. They start from the batch's states."""
    gae_lambda: Fraction = 0.95
    """The lambda of the TD(lambda) returns: 0 trusts the critic's estimates, 1 only the imagined rewards."""
    entropy_weight: NonNegative = 3e-3
    """Weight of the entropy bonus, without which the model sees too few other actions."""
    actor_speed: Positive = 0.3
    """The learning rate of the actor and its critic, over that of the model."""
    target_rate: Annotated[Positive, Field(le=1)] = 0.05
    """Polyak averaging's tau: how far the target critic moves towards the online one at each gradient step."""


class Policy(eqx.Module):
    model: WorldModel
    actor: MLP
    critic: MLP

    def initial_memory(self, streams: int) -> Belief:
        return self.model.no_belief(streams)

    def foresee(self, steps: Step, actions: Array, context: int) -> Foresight:
        return self.model.foresee(steps, actions, context)

    def predict(self, memory: Belief, step: Step) -> Prediction:
        latent = self.model.believe(memory, step)
        distribution = self.distribution(latent.features, step.mask)[0]
        value = two_hot_mean(self.critic(latent.features)) * self.model.reward_unit
        return Prediction(Belief(latent, distribution.mode()), distribution, value)

    def distribution(self, features: Array, mask: Array | None) -> tuple[Distribution, Array]:
        """Returns the actor's action distribution, and its means before tanh squashes them."""
        space = self.model.spaces.action
        logits, raw, raw_std = jnp.split(self.actor(features), [space.options, space.options + space.continuous], -1)
        std = LEAST_STD + (1 - LEAST_STD) * jax.nn.sigmoid(raw_std + 2)
        return Distribution(choice_table(logits, space.choices, mask), jnp.tanh(raw), jnp.log(std)), raw


class State(NamedTuple):
    policy: Policy
    target: MLP
    return_spread: Array
    """The running mean of the gap between the 5th and 95th percentile of imagined returns, which scales them."""
    model_optimizer: optax.OptState
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState


class Dream(NamedTuple):
    """Imagined trajectories, shaped (time, dream, ...)."""

    features: Array
    returns: Array
    weights: Array
    """The discounted probability that the episode gets that far."""


class Agent:
    family = "dreamer"

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        require_modelling(spaces, "dreamer")
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.model_optimizer = Optimizer(settings)
        self.optimizer = Optimizer(settings, speed=settings.actor_speed)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        # A choice has only the imagined returns to learn from, and short dreams can miss the failure that it leads to.
        longer_dreams = {"horizon": 30} if spaces.action.choices and not spaces.has_images else {}
        return ModelSettings.for_spaces(spaces.has_images) | longer_dreams

    def init(self, key: Array) -> State:
        model_key, actor_key, critic_key = jax.random.split(key, 3)
        settings, space = self.settings, self.spaces.action
        model = WorldModel.create(self.spaces, settings, model_key)
        size = model.networks.dynamics.size
        actor = silu_mlp(size, settings.hidden, space.options + 2 * space.continuous, actor_key, 0.01)
        critic = silu_mlp(size, settings.hidden, settings.bins, critic_key, output_gain=0.0)
        optimizers = map(self.optimizer.init, (model.networks, actor, critic))
        return State(Policy(model, actor, critic), critic, jnp.zeros(()), *optimizers)

    def act(
        self, policy: Policy, memory: Belief, step: Step, key: Array, progress: Array, greedy: bool
    ) -> tuple[Belief, Array]:
        code_key, action_key = jax.random.split(key)
        latent = policy.model.believe(memory, step, None if greedy else code_key)
        distribution = policy.distribution(latent.features, step.mask)[0]
        action = distribution.mode()
        if not greedy:
            random_action = random_actions(self.spaces.action, step, action_key)
            action = jnp.where(policy.model.has_learnt, distribution.sample(action_key), random_action)
        return Belief(latent, action), action

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings, steps = self.settings, windows.steps
        model_key, start_key, dream_key = jax.random.split(key, 3)
        model = state.policy.model.with_scales(steps)
        networks, actor, critic = model.networks, state.policy.actor, state.policy.critic

        def model_loss(networks: Networks) -> tuple[Array, tuple[dict[str, Array], Latent, Array]]:
            return model.with_networks(networks).loss(windows, model_key)

        gradients, (metrics, latents, errors) = jax.grad(model_loss, has_aux=True)(networks)
        networks, model_optimizer = self.model_optimizer.step(networks, gradients, state.model_optimizer, progress)

        transition = transitions(steps)
        acted = transition.valid
        starts = jax.random.choice(start_key, acted.size, (settings.dreams,), p=acted.ravel() / acted.sum())
        start, mask = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[starts], (latents, steps.mask))

        def actor_loss(actor: MLP) -> tuple[Array, tuple[Dream, Array, dict[str, Array]]]:
            policy = Policy(model, actor, state.target)
            loss, dream, spread, actor_metrics = self.dream(policy, start, mask, state.return_spread, dream_key)
            real, latent = jax.tree.map(lambda x: x[:-1], (steps, latents))
            distribution = policy.distribution(latent.features, real.mask)[0]
            guided_loss, guided_metrics = self.guidance.on_policy(distribution, real, acted, progress)
            return loss + guided_loss, (dream, spread, actor_metrics | guided_metrics)

        gradients, (dream, spread, actor_metrics) = jax.grad(actor_loss, has_aux=True)(actor)
        actor, actor_optimizer = self.optimizer.step(actor, gradients, state.actor_optimizer, progress)

        # Real steps keep the critic from believing dreams that never come true.
        values = two_hot_mean(state.target(latents.features))
        transition = transition._replace(reward=transition.reward / model.reward_unit)
        real_returns = values[:-1] + generalized_advantages(transition, values, settings.gamma, settings.gae_lambda)

        def critic_loss(critic: MLP) -> Array:
            imagined = (dream.weights * two_hot_loss(critic(dream.features), dream.returns)).mean()
            real = masked_mean(two_hot_loss(critic(latents.features[:-1]), real_returns), acted)
            return imagined + REPLAY_WEIGHT * real

        value_loss, gradients = jax.value_and_grad(critic_loss)(critic)
        critic, critic_optimizer = self.optimizer.step(critic, gradients, state.critic_optimizer, progress)

        policy = Policy(model.with_networks(networks), actor, critic)
        target = tracking(state.target, critic, settings.target_rate)  # Polyak averaging
        return State(policy, target, spread, model_optimizer, actor_optimizer, critic_optimizer), {
            **metrics,
            **actor_metrics,
            "loss/value": value_loss,
            "train/value": dream.returns[0].mean() * model.reward_unit,
            "train/learning_rate": self.model_optimizer.learning_rate(progress),
            ERRORS: errors,
        }

    def dream(
        self, policy: Policy, start: Latent, mask: Array | None, spread: Array, key: Array
    ) -> tuple[Array, Dream, Array, dict[str, Array]]:
        """Imagines trajectories, and returns the actor's loss, the trajectories, the new return spread and metrics."""
        settings, model = self.settings, policy.model
        code_key, choice_key, entry_key = jax.random.split(key, 3)
        first = policy.distribution(start.features, mask)[0]  # only its shapes are needed
        noises = (
            model.networks.dynamics.codes.noise(code_key, (settings.horizon, settings.dreams)),
            jax.random.gumbel(choice_key, (settings.horizon, *first.logits.shape)),
            jax.random.normal(entry_key, (settings.horizon, *first.mean.shape)),
        )

        def advance(carry: tuple[Latent, Array | None], noise: tuple[Array, ...]) -> tuple[Any, Any]:
            latent, mask = carry
            code_noise, gumbel, normal = noise
            distribution, raw = policy.distribution(stop_gradient(latent.features), mask)
            action = distribution.perturbed(gumbel, normal)
            latent = model.imagine(latent, action, code_noise)
            latent = latent if self.spaces.action.continuous else stop_gradient(latent)
            return (latent, model.outlook(latent.features).mask), (latent.features, distribution, raw, action)

        next_features, distribution, raw, actions = jax.lax.scan(advance, (start, mask), noises)[1]
        features = jnp.concatenate([start.features[None], next_features])
        outlook = model.outlook(next_features)
        values = two_hot_mean(policy.critic(features))
        discounts = settings.gamma * outlook.goes_on
        returns = lambda_returns(outlook.reward, discounts, values[1:], settings.gae_lambda)
        weights = stop_gradient(jnp.cumprod(jnp.concatenate([jnp.ones_like(discounts[:1]), discounts[:-1]]), 0))

        low, high = jnp.percentile(stop_gradient(returns), jnp.array([5, 95]))
        spread += SPREAD_RATE * (high - low - spread)
        log_probs = distribution.only_choices().log_prob(stop_gradient(actions)[..., : len(self.spaces.action.choices)])
        objective = (returns + log_probs * stop_gradient(returns - values[:-1])) / jnp.maximum(spread, 1.0)
        entropy = distribution.entropy()
        loss = (weights * (saturation(raw) - objective - settings.entropy_weight * entropy)).mean()
        dream = Dream(stop_gradient(features[:-1]), stop_gradient(returns), weights)
        return loss, dream, spread, {"loss/policy": loss, "train/entropy": entropy.mean()}
