"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018).

Discrete choices follow Christodoulou (2019): the critic values every option, and the actor takes the expectation.
"""

import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tutelage.core.agent import Prediction
from tutelage.core.distributions import FORBIDDEN, Distribution, choice_table, value_of
from tutelage.core.guidance import Guidance
from tutelage.core.noise import as_uniform, next_noise
from tutelage.core.optimizer import Optimizer
from tutelage.core.replayed import ERRORS, Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, Tree
from tutelage.core.schedules import every
from tutelage.core.settings import ContinuousSettings, Count, Fraction, Lookahead, Positive
from tutelage.core.statistics import masked_mean
from tutelage.nets.off_policy import Head, NoisyMemory, Scales, TwinCritic, critic_loss, head, tracking

LOG_STD_RANGE = (-5.0, 2.0)
TEMPERATURE_SPEED = 3.0
"""The temperature's learning rate over the networks'. It has orders of magnitude to cross."""


class Settings(ContinuousSettings):
    IS_STOCHASTIC: ClassVar[bool] = True

    updates_per_step: Positive = 1.0
    n_step: Lookahead = 3
    target_entropy: float = -0.5
    """The temperature (alpha) is tuned so that each continuous action entry has this entropy."""
    choice_entropy: Fraction = 0.3
    """The same for discrete actions, which have a temperature of their own: this share of their largest entropy."""
    initial_temperature: Positive = 0.005
    """The temperature (alpha) at the start: the weight of the entropy, beside scaled rewards."""
    policy_delay: Count = 2
    """Critic updates for each update of the actor and the temperature."""


def unsquashed(actor: Head, choices: tuple[int, ...], features: Array, mask: Array | None) -> Distribution:
    """Returns the policy's distribution before tanh squashes its continuous entries."""
    logits, rest = jnp.split(actor(features), [sum(choices)], -1)
    mean, raw_std = jnp.split(rest, 2, -1)
    low, high = LOG_STD_RANGE
    log_std = low + (high - low) * jax.nn.sigmoid(raw_std + math.log(-low / high))  # 0 gives a deviation of 1
    return Distribution(choice_table(logits, choices, mask), mean, log_std)


def log_slope_of_tanh(x: Array) -> Array:
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


def squashed(distribution: Distribution) -> Distribution:
    """Returns the Gaussian that matches a tanh-squashed one near its mode."""
    logits, mean, log_std = distribution
    return Distribution(logits, jnp.tanh(mean), log_std + log_slope_of_tanh(mean))


def squashed_sample(distribution: Distribution, gumbel: Array, noise: Array) -> tuple[Array, Array]:
    """Returns a reparameterised action, and estimates of the entropy of its continuous part and of its choices."""
    logits, mean, log_std = distribution
    raw = mean + jnp.exp(log_std) * noise
    entropy = (noise**2 / 2 + log_std + math.log(2 * math.pi) / 2 + log_slope_of_tanh(raw)).sum(-1)
    action = jnp.concatenate([(logits + gumbel).argmax(-1), jnp.tanh(raw)], -1)
    return action, jnp.stack([entropy, distribution.only_choices().entropy()], -1)


class Policy(eqx.Module):
    actor: Head
    critic: TwinCritic
    scales: Scales

    def initial_memory(self, streams: int) -> NoisyMemory:
        entries = (self.actor.outputs - sum(self.critic.choices)) // 2
        return NoisyMemory(self.critic.torso.initial_memory(streams), jnp.zeros((streams, entries)))

    def predict(self, memory: NoisyMemory, step: Step) -> Prediction:
        torso_memory, features = self.scales.acting_features(self.critic.torso, memory.torso, step)
        distribution = squashed(unsquashed(self.actor, self.critic.choices, features, step.mask))
        value = jnp.minimum(*self.critic(features, distribution.mode())) * self.scales.reward
        return Prediction(memory._replace(torso=torso_memory), distribution, value)


class State(NamedTuple):
    policy: Policy
    target: TwinCritic
    guides: Tree
    """The weights that guides bring."""
    log_temperature: Array
    """One number, or with discrete choices two: for the continuous entries and for the choices."""
    critic_optimizer: optax.OptState
    actor_optimizer: optax.OptState
    temperature_optimizer: optax.OptState


class Agent:
    family = "sac"

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        spaces.action.require_bounds("sac")
        self.settings = settings
        self.spaces = spaces
        self.choices = spaces.action.choices
        self.guidance = guidance
        self.optimizer = Optimizer(settings)
        self.temperature_optimizer = Optimizer(settings, speed=TEMPERATURE_SPEED)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        return ContinuousSettings.FOR_IMAGES if spaces.has_images else {}

    def init(self, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        action = self.spaces.action
        critic = TwinCritic(self.spaces.observation, action.continuous, self.settings, critic_key, self.choices)
        actor = head(critic.torso.size, self.settings, action.options + 2 * action.continuous, actor_key, 0.01)
        log_temperature = jnp.full(2 if self.choices else (), math.log(self.settings.initial_temperature), jnp.float32)
        policy = Policy(actor, critic, Scales.create(self.spaces.observation, self.settings.gamma))
        guides = self.guidance.init(critic.torso.size, key)
        optimizers = map(self.optimizer.init, ((critic, guides), actor, log_temperature))
        return State(policy, critic, guides, log_temperature, *optimizers)

    def act(
        self, policy: Policy, memory: NoisyMemory, step: Step, key: Array, progress: Array, greedy: bool
    ) -> tuple[NoisyMemory, Array]:
        torso_memory, features = policy.scales.acting_features(policy.critic.torso, memory.torso, step)
        distribution = unsquashed(policy.actor, self.choices, features, step.mask)
        if greedy:
            return memory._replace(torso=torso_memory), squashed(distribution).mode()
        noise = next_noise(memory.noise, step.first, self.settings.noise_steps, key)
        gumbel = jax.random.gumbel(jax.random.fold_in(key, 1), distribution.logits.shape)
        action = squashed_sample(distribution, gumbel, noise)[0]
        # A new actor's choices are uniform already.
        uniform = jnp.concatenate([action[:, : len(self.choices)], as_uniform(noise)], -1)
        return NoisyMemory(torso_memory, noise), jnp.where(policy.scales.has_learnt, action, uniform)

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings, actor = self.settings, state.policy.actor
        batch = Replayed.of(windows, settings, settings.gamma)
        scales = state.policy.scales.updated(batch)
        critic, target = scales.carried_over((state.policy.critic, state.target), state.policy.scales)
        temperature = jnp.exp(state.log_temperature)
        target_key, actor_key = jax.random.split(key)
        # With several choices, each transition has one of them left open, for the critic to value all its options.
        open_choice = jax.random.randint(key, batch.valid.shape, 0, len(self.choices)) if self.choices else None

        def soft_values(critic: TwinCritic, features: Array, policy: Distribution, key: Array) -> tuple[Array, Array]:
            """Returns the policy's values without its entropy bonus, and its two entropies."""
            gumbel = jax.random.gumbel(jax.random.fold_in(key, 1), policy.logits.shape)
            actions, entropies = squashed_sample(policy, gumbel, jax.random.normal(key, policy.mean.shape))
            if open_choice is None:
                return jnp.minimum(*critic(features, actions)), entropies
            probs = value_of(policy.probabilities().swapaxes(-1, -2), open_choice[..., None])
            # Each choice is open only part of the time, so its gradient counts that much more.
            probs += (len(self.choices) - 1) * (probs - jax.lax.stop_gradient(probs))
            return (probs * jnp.minimum(*critic.of_options(features, actions, open_choice))).sum(-1), entropies

        next_policy = unsquashed(
            actor, self.choices, scales.features(critic.torso, batch)[1], batch.then(batch.steps.mask)
        )
        next_features = scales.features(target.torso, batch)[1]
        next_values, next_entropies = soft_values(target, next_features, next_policy, target_key)
        next_values += (temperature * next_entropies).sum(-1)
        targets = batch.reward / scales.reward + batch.discount * next_values
        gradients, (features, errors, critic_metrics) = jax.grad(critic_loss, has_aux=True)(
            (critic, state.guides), target, self.guidance, scales, batch, targets, open_choice
        )
        (critic, guides), critic_optimizer = self.optimizer.step(
            (critic, state.guides), gradients, state.critic_optimizer, progress
        )

        # The actor takes the features as given: only the critic trains the encoder (Yarats et al., 2021).
        def actor_loss(actor: Head) -> tuple[Array, tuple[Array, dict[str, Array]]]:
            policy = unsquashed(actor, self.choices, features, batch.now(batch.steps.mask))
            values, entropies = soft_values(critic, features, policy, actor_key)
            loss = -masked_mean(values + (temperature * entropies).sum(-1), batch.valid)
            greedy = Distribution(policy.logits, jnp.tanh(policy.mean), jnp.full_like(policy.mean, -math.inf))
            guided_loss, metrics = self.guidance.on_policy(greedy, batch.now(batch.steps), batch.valid, progress)
            metrics |= {"loss/policy": loss + guided_loss, "train/entropy": masked_mean(entropies.sum(-1), batch.valid)}
            excess = jax.vmap(masked_mean, (-1, None))(entropies - self.target_entropies(policy), batch.valid)
            return loss + guided_loss, (excess if self.choices else excess[0], metrics)

        def update_actor(carry: tuple) -> tuple[tuple, dict[str, Array]]:
            actor, actor_optimizer, log_temperature, temperature_optimizer = carry
            gradients, (excess_entropy, metrics) = jax.grad(actor_loss, has_aux=True)(actor)
            return (
                *self.optimizer.step(actor, gradients, actor_optimizer, progress),
                *self.temperature_optimizer.step(log_temperature, excess_entropy, temperature_optimizer, progress),
            ), metrics

        carry = actor, state.actor_optimizer, state.log_temperature, state.temperature_optimizer
        updates = self.optimizer.steps(state.critic_optimizer)
        carry, actor_metrics = every(settings.policy_delay, updates, update_actor, carry)
        actor, actor_optimizer, log_temperature, temperature_optimizer = carry
        target = tracking(target, critic, settings.target_rate)  # Polyak averaging
        optimizers = (critic_optimizer, actor_optimizer, temperature_optimizer)
        return State(Policy(actor, critic, scales), target, guides, log_temperature, *optimizers), {
            **actor_metrics,
            **critic_metrics,
            "train/value": batch.mean(targets) * scales.reward,
            "train/temperature": temperature.ravel()[0 if self.spaces.action.continuous else -1],
            "train/learning_rate": self.optimizer.learning_rate(progress),
            ERRORS: batch.window_errors(errors),
        }

    def target_entropies(self, policy: Distribution) -> Array:
        """Returns the entropies to aim for, of the continuous entries and of the choices that the mask leaves."""
        largest = jnp.log((policy.logits > FORBIDDEN).sum(-1)).sum(-1)
        continuous = jnp.full_like(largest, self.settings.target_entropy * self.spaces.action.continuous)
        return jnp.stack([continuous, self.settings.choice_entropy * largest], -1)
