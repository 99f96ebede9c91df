"""Dreamer (Hafner et al., 2020): an actor and a critic that learn inside a world model.

It needs no tuning by the means of DreamerV3 (Hafner et al., 2023). Continuous actions follow the gradient of the
imagined return through the model, as in the first Dreamer, and discrete ones follow REINFORCE.
"""

from typing import Annotated, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array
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
DREAMER_V3 = {
    **{"code_size": 32, "memory_blocks": 8, "bins": 255, "batch_size": 1024, "sequence_length": 64, "dreams": 1024},
    **{"learning_rate": 4e-5, "actor_speed": 1.0, "gamma": 0.997, "target_rate": 0.02, "kl_balance": 0.1},
}


class Settings(ModelSettings):
    SIZES: ClassVar = {
        "medium": DREAMER_V3 | {"memory_size": 2048, "hidden": (256,) * 3, "code_classes": 16, "channels": 64},
        "large": DREAMER_V3 | {"memory_size": 8192, "hidden": (1024,) * 3, "code_classes": 64, "channels": 256},
    }

    memory_size: Count = 128
    horizon: Horizon = 15
    """Steps that each dream lasts."""
    dreams: Count = 64
    """Dreams in each gradient step. They start from the batch's states."""
    gae_lambda: Fraction = 0.95
    """0 trusts the critic's estimates, 1 only the dreamt rewards."""
    entropy_weight: NonNegative = 3e-3
    """Weight of the bonus for keeping the policy random, without which the model sees too few other actions."""
    actor_speed: Positive = 0.3
    """The learning rate of the actor and its critic, over that of the model."""
    target_rate: Annotated[Positive, Field(le=1)] = 0.05
    """How far the target critic moves towards the online one at each gradient step."""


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
        """Returns also the means before they are squashed."""
        space = self.model.spaces.action
        options = sum(space.choices)
        logits, raw, spread = jnp.split(self.actor(features), [options, options + space.continuous], -1)
        std = LEAST_STD + (1 - LEAST_STD) * jax.nn.sigmoid(spread + 2)
        return Distribution(choice_table(logits, space.choices, mask), jnp.tanh(raw), jnp.log(std)), raw


class State(NamedTuple):
    policy: Policy
    target: MLP
    return_spread: Array
    """The usual gap between the 5th and 95th percentile of dreamt returns."""
    model_optimizer: optax.OptState
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState


class Dream(NamedTuple):
    """Shaped (time, dream, ...)."""

    features: Array
    returns: Array
    weights: Array
    """The discounted chance that the episode gets that far."""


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
        return ModelSettings.for_spaces(spaces.has_images)

    def init(self, key: Array) -> State:
        model_key, actor_key, critic_key = jax.random.split(key, 3)
        settings, space = self.settings, self.spaces.action
        model = WorldModel.create(self.spaces, settings, model_key)
        size = model.networks.dynamics.size
        actor = silu_mlp(size, settings.hidden, sum(space.choices) + 2 * space.continuous, actor_key, 0.01)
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
            aimless = random_actions(self.spaces.action, step, action_key)
            action = jnp.where(policy.model.has_learnt, distribution.sample(action_key), aimless)
        return Belief(latent, action), action

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings, steps = self.settings, windows.steps
        model_key, start_key, dream_key = jax.random.split(key, 3)
        model, actor, critic = state.policy.model.with_scales(steps), state.policy.actor, state.policy.critic

        def model_loss(networks: Networks) -> tuple[Array, tuple[dict[str, Array], Latent, Array]]:
            return model.with_networks(networks).loss(windows, model_key)

        gradients, (metrics, latents, errors) = jax.grad(model_loss, has_aux=True)(model.networks)
        networks, model_optimizer = self.model_optimizer.step(
            model.networks, gradients, state.model_optimizer, progress
        )

        moves = transitions(steps)
        acted = moves.valid
        starts = jax.random.choice(start_key, acted.size, (settings.dreams,), p=acted.ravel() / acted.sum())
        start, mask = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[starts], (latents, steps.mask))

        def actor_loss(actor: MLP) -> tuple[Array, tuple[Dream, Array, dict[str, Array]]]:
            policy = Policy(model, actor, state.target)
            loss, dream, spread, numbers = self.dream(policy, start, mask, state.return_spread, dream_key)
            real, latent = jax.tree.map(lambda x: x[:-1], (steps, latents))
            distribution = policy.distribution(latent.features, real.mask)[0]
            guided_loss, guided = self.guidance.on_policy(distribution, real, acted, progress)
            return loss + guided_loss, (dream, spread, numbers | guided)

        gradients, (dream, spread, numbers) = jax.grad(actor_loss, has_aux=True)(actor)
        actor, actor_optimizer = self.optimizer.step(actor, gradients, state.actor_optimizer, progress)

        # Real steps keep the critic from believing dreams that never come true.
        values, moves = (
            two_hot_mean(state.target(latents.features)),
            moves._replace(reward=moves.reward / model.reward_unit),
        )
        real_returns = values[:-1] + generalized_advantages(moves, values, settings.gamma, settings.gae_lambda)

        def critic_loss(critic: MLP) -> Array:
            dreamt = (dream.weights * two_hot_loss(critic(dream.features), dream.returns)).mean()
            return dreamt + REPLAY_WEIGHT * masked_mean(
                two_hot_loss(critic(latents.features[:-1]), real_returns), acted
            )

        value_loss, gradients = jax.value_and_grad(critic_loss)(critic)
        critic, critic_optimizer = self.optimizer.step(critic, gradients, state.critic_optimizer, progress)

        policy, target = (
            Policy(model.with_networks(networks), actor, critic),
            tracking(state.target, critic, settings.target_rate),
        )
        return State(policy, target, spread, model_optimizer, actor_optimizer, critic_optimizer), {
            **metrics,
            **numbers,
            "loss/value": value_loss,
            "train/value": dream.returns[0].mean() * model.reward_unit,
            "train/learning_rate": self.model_optimizer.learning_rate(progress),
            ERRORS: errors,
        }

    def dream(
        self, policy: Policy, start: Latent, mask: Array | None, spread: Array, key: Array
    ) -> tuple[Array, Dream, Array, dict[str, Array]]:
        """Plays inside the model. Returns the actor's loss, the dream, the returns' new spread and numbers to log."""
        settings, model, held = self.settings, policy.model, jax.lax.stop_gradient
        code_key, choice_key, entry_key = jax.random.split(key, 3)
        shape, blank = (settings.horizon, settings.dreams), policy.distribution(start.features, mask)[0]
        noises = (
            model.networks.dynamics.codes.noise(code_key, shape),
            jax.random.gumbel(choice_key, (settings.horizon, *blank.logits.shape)),
            jax.random.normal(entry_key, (settings.horizon, *blank.mean.shape)),
        )

        def advance(now: tuple[Latent, Array | None], noise: tuple[Array, ...]) -> tuple[Any, Any]:
            distribution, raw = policy.distribution(held(now[0].features), now[1])
            action = distribution.perturbed(*noise[1:])
            latent = model.imagine(now[0], action, noise[0])
            latent = latent if self.spaces.action.continuous else held(latent)
            return (latent, model.outlook(latent.features).mask), (latent.features, distribution, raw, action)

        later, distribution, raw, actions = jax.lax.scan(advance, (start, mask), noises)[1]
        features = jnp.concatenate([start.features[None], later])
        outlook, values = model.outlook(later), two_hot_mean(policy.critic(features))
        discounts = settings.gamma * outlook.goes_on
        returns = lambda_returns(outlook.reward, discounts, values[1:], settings.gae_lambda)
        weights = held(jnp.cumprod(jnp.concatenate([jnp.ones_like(discounts[:1]), discounts[:-1]]), 0))

        low, high = jnp.percentile(held(returns), jnp.array([5, 95]))
        spread += SPREAD_RATE * (high - low - spread)
        choices = distribution.only_choices().log_prob(held(actions)[..., : len(self.spaces.action.choices)])
        gains = (returns + choices * held(returns - values[:-1])) / jnp.maximum(spread, 1.0)
        entropy = distribution.entropy()
        loss = (weights * (saturation(raw) - gains - settings.entropy_weight * entropy)).mean()
        dream = Dream(held(features[:-1]), held(returns), weights)
        return loss, dream, spread, {"loss/policy": loss, "train/entropy": entropy.mean()}
