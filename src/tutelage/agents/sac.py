"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018)."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tutelage.core.agent import Prediction
from tutelage.core.distributions import Distribution
from tutelage.core.guidance import Guidance
from tutelage.core.noise import as_uniform, next_noise
from tutelage.core.optimizer import Optimizer
from tutelage.core.replayed import ERRORS, Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, Tree
from tutelage.core.settings import ContinuousSettings, Positive
from tutelage.core.statistics import masked_mean
from tutelage.nets.layers import MLP
from tutelage.nets.off_policy import NoisyMemory, Scales, TwinCritic, critic_loss, relu_mlp, tracking

LOG_STD_RANGE = (-5.0, 2.0)
TEMPERATURE_SPEED = 3.0
"""The temperature's learning rate over the networks'. It has orders of magnitude to cross."""


class Settings(ContinuousSettings):
    target_entropy: float = -1.0
    """The temperature (alpha) is tuned so that each action entry has this entropy."""
    initial_temperature: Positive = 0.02
    """The temperature (alpha) at the start: the weight of the entropy, beside scaled rewards."""


def gaussian(actor: MLP, features: Array) -> tuple[Array, Array]:
    """Returns the mean and the log standard deviation of the action before tanh squashes it."""
    mean, raw_std = jnp.split(actor(features), 2, -1)
    low, high = LOG_STD_RANGE
    return mean, low + (high - low) * jax.nn.sigmoid(raw_std + math.log(-low / high))  # 0 gives a deviation of 1


def log_slope_of_tanh(x: Array) -> Array:
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


def squashed_sample(actor: MLP, features: Array, noise: Array) -> tuple[Array, Array]:
    """Returns a reparameterised sample of the tanh-squashed Gaussian, and its log-density."""
    mean, log_std = gaussian(actor, features)
    raw = mean + jnp.exp(log_std) * noise
    log_probs = -(noise**2 / 2 + log_std + math.log(2 * math.pi) / 2 + log_slope_of_tanh(raw))
    return jnp.tanh(raw), log_probs.sum(-1)


class Policy(eqx.Module):
    actor: MLP
    critic: TwinCritic
    scales: Scales

    def initial_memory(self, streams: int) -> NoisyMemory:
        return NoisyMemory(self.critic.torso.initial_memory(streams), jnp.zeros((streams, self.actor.outputs // 2)))

    def predict(self, memory: NoisyMemory, step: Step) -> Prediction:
        torso_memory, features = self.scales.acting_features(self.critic.torso, memory.torso, step)
        mean, log_std = gaussian(self.actor, features)
        action = jnp.tanh(mean)
        distribution = Distribution.continuous(action, log_std + log_slope_of_tanh(mean))
        value = jnp.minimum(*self.critic(features, action)) * self.scales.reward
        return Prediction(memory._replace(torso=torso_memory), distribution, value)


class State(NamedTuple):
    policy: Policy
    target: TwinCritic
    guides: Tree
    """The weights that guides bring."""
    log_temperature: Array
    critic_optimizer: optax.OptState
    actor_optimizer: optax.OptState
    temperature_optimizer: optax.OptState


class Agent:
    family = "sac"

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        spaces.action.require_bounded_box("sac")
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.optimizer = Optimizer(settings)
        self.temperature_optimizer = Optimizer(settings, speed=TEMPERATURE_SPEED)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        return ContinuousSettings.FOR_IMAGES if spaces.has_images else {}

    def init(self, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        actions = self.spaces.action.size
        critic = TwinCritic(self.spaces.observation, actions, self.settings, critic_key)
        actor = relu_mlp(critic.torso.size, self.settings, 2 * actions, actor_key, output_gain=0.01)
        log_temperature = jnp.float32(math.log(self.settings.initial_temperature))
        policy = Policy(actor, critic, Scales.create(self.spaces.observation, self.settings.gamma))
        guides = self.guidance.init(critic.torso.size, key)
        optimizers = map(self.optimizer.init, ((critic, guides), actor, log_temperature))
        return State(policy, critic, guides, log_temperature, *optimizers)

    def act(
        self, policy: Policy, memory: NoisyMemory, step: Step, key: Array, progress: Array, greedy: bool
    ) -> tuple[NoisyMemory, Array]:
        torso_memory, features = policy.scales.acting_features(policy.critic.torso, memory.torso, step)
        mean, log_std = gaussian(policy.actor, features)
        if greedy:
            return memory._replace(torso=torso_memory), jnp.tanh(mean)
        noise = next_noise(memory.noise, step.first, self.settings.noise_steps, key)
        action = jnp.where(policy.scales.has_learnt, jnp.tanh(mean + jnp.exp(log_std) * noise), as_uniform(noise))
        return NoisyMemory(torso_memory, noise), action

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings, actor, critic = self.settings, state.policy.actor, state.policy.critic
        batch = Replayed.of(windows, settings, settings.gamma)
        scales = state.policy.scales.updated(batch)
        temperature = jnp.exp(state.log_temperature)
        noise, target_noise = jax.random.normal(key, (2, *batch.actions.shape))

        next_actions, next_log_probs = squashed_sample(actor, scales.features(critic.torso, batch)[1], target_noise)
        next_values = jnp.minimum(*state.target(scales.features(state.target.torso, batch)[1], next_actions))
        targets = batch.reward / scales.reward + batch.discount * (next_values - temperature * next_log_probs)
        weights = critic, state.guides
        gradients, (features, errors, critic_metrics) = jax.grad(critic_loss, has_aux=True)(
            weights, state.target, self.guidance, scales, batch, targets
        )
        (critic, guides), critic_optimizer = self.optimizer.step(weights, gradients, state.critic_optimizer, progress)

        # The actor takes the features as given: only the critic trains the encoder (Yarats et al., 2021).
        def actor_loss(actor: MLP) -> tuple[Array, tuple[Array, dict[str, Array]]]:
            actions, log_probs = squashed_sample(actor, features, noise)
            loss = masked_mean(temperature * log_probs - jnp.minimum(*critic(features, actions)), batch.valid)
            greedy = Distribution.continuous(jnp.tanh(gaussian(actor, features)[0]))
            guided_loss, guided_metrics = self.guidance.on_policy(greedy, batch.now(batch.steps), batch.valid, progress)
            return loss + guided_loss, (-masked_mean(log_probs, batch.valid), guided_metrics)

        (policy_loss, (entropy, guided_metrics)), gradients = jax.value_and_grad(actor_loss, has_aux=True)(actor)
        actor, actor_optimizer = self.optimizer.step(actor, gradients, state.actor_optimizer, progress)

        excess_entropy = entropy - settings.target_entropy * self.spaces.action.size
        log_temperature, temperature_optimizer = self.temperature_optimizer.step(
            state.log_temperature, excess_entropy, state.temperature_optimizer, progress
        )
        target = tracking(state.target, critic, settings.target_rate)  # Polyak averaging
        optimizers = (critic_optimizer, actor_optimizer, temperature_optimizer)
        return State(Policy(actor, critic, scales), target, guides, log_temperature, *optimizers), {
            **guided_metrics,
            **critic_metrics,
            "loss/policy": policy_loss,
            "train/entropy": entropy,
            "train/value": batch.mean(targets) * scales.reward,
            "train/temperature": temperature,
            "train/learning_rate": self.optimizer.learning_rate(progress),
            ERRORS: batch.window_errors(errors),
        }
