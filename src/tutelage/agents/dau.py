"""Deep advantage updating (Tallec, Blier and Ollivier, 2019): Q-learning that survives small time steps.

As the step dt shrinks, one action changes the return by only O(dt). So the agent learns
Q(s, a) = V(s) + dt A(s, a), with A of order 1, and everything else follows dt too.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tutelage.core.agent import Prediction
from tutelage.core.distributions import Distribution, apply_mask, value_of
from tutelage.core.errors import UsageError
from tutelage.core.guidance import Guidance, Term
from tutelage.core.noise import next_noise
from tutelage.core.optimizer import Optimizer
from tutelage.core.replayed import ERRORS, Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step
from tutelage.core.settings import Count, Fraction, NonNegative, OptimizerName, Positive, ReplaySettings, Widths
from tutelage.core.statistics import masked_mean
from tutelage.nets.layers import MLP
from tutelage.nets.off_policy import NoisyMemory, Scales, layer_norm_mlp, saturation
from tutelage.nets.torso import Torso
from tutelage.util.spelling import option

REPLAY_SECONDS = 4000
WARMUP_SECONDS = 50


class Settings(ReplaySettings):
    envs: Count = 16
    rollout_steps: Count = 10
    hidden: Widths = (64, 64)
    updates_per_step: Positive = 0.1
    optimizer: OptimizerName = "rmsprop"
    gamma: Fraction = 0.8
    """Discount factor for each second."""
    learning_rate: Positive = 0.1
    """Step size of the optimiser for each second of the time step."""
    actor_speed: Positive = 0.2
    """The learning rate of a continuous policy, over that of the values."""
    noise: NonNegative = 0.4
    """Standard deviation of the exploration noise, on actions between -1 and 1 or on scaled advantages."""
    noise_seconds: NonNegative = 0.133
    """Correlation time of the Ornstein-Uhlenbeck exploration noise: how long it stays much the same."""
    smoothing: NonNegative = 0.4
    """A continuous policy aims at actions that stay good under noise of this spread. The paper has 0."""
    cap_values: bool = True
    """Count no later state as worth more than the best reward so far, paid for ever. The paper does not."""


class Critic(eqx.Module):
    torso: Torso
    value: MLP
    preference: MLP
    """The advantage up to a constant: of every option, or of a continuous action given as an input."""

    def __init__(self, spaces: Spaces, settings: Settings, key: Array) -> None:
        torso_key, value_key, preference_key = jax.random.split(key, 3)
        self.torso = Torso(spaces.observation, settings, torso_key)
        self.value = layer_norm_mlp(self.torso.size, settings, 1, value_key, 0.1)
        inputs = self.torso.size + spaces.action.continuous
        self.preference = layer_norm_mlp(inputs, settings, spaces.action.options or 1, preference_key, 0.1)

    def of_options(self, features: Array, mask: Array | None) -> Array:
        return apply_mask(self.preference(features), mask)

    def of_action(self, features: Array, action: Array) -> Array:
        return self.preference(jnp.concatenate([features, action], -1))[..., 0]


class Policy(eqx.Module):
    critic: Critic
    actor: MLP | None
    """The deterministic actor, for continuous actions only."""
    scales: Scales

    @property
    def reward_scale(self) -> Array:
        """The size of a return whose rewards all have the same sign, which does not depend on the time step."""
        return self.scales.rewards.magnitude[0] * self.scales.horizon / 4

    def initial_memory(self, streams: int) -> NoisyMemory:
        noise = jnp.zeros((streams, (self.actor or self.critic.preference).outputs))
        return NoisyMemory(self.critic.torso.initial_memory(streams), noise)

    def predict(self, memory: NoisyMemory, step: Step, noise: Array | float = 0.0) -> Prediction:
        torso_memory, features = self.scales.acting_features(self.critic.torso, memory.torso, step)
        if self.actor is None:
            distribution = Distribution.certain_of_best(self.critic.of_options(features, step.mask) + noise)
        else:
            distribution = Distribution.continuous(jnp.clip(jnp.tanh(self.actor(features)) + noise, -1, 1))
        value = self.critic.value(features)[..., 0] * self.reward_scale
        return Prediction(memory._replace(torso=torso_memory), distribution, value)

    def advantages(self, critic: Critic, features: Array, actions: Array, mask: Array | None) -> Array:
        """Returns the advantages of these actions. The greedy action's is zero by construction."""
        if self.actor is None:
            preferences = critic.of_options(features, mask)
            return value_of(preferences, actions[..., 0]) - preferences.max(-1)
        greedy = jax.lax.stop_gradient(jnp.tanh(self.actor(features)))
        return critic.of_action(features, actions) - critic.of_action(features, greedy)


class State(NamedTuple):
    policy: Policy
    critic_optimizer: optax.OptState
    actor_optimizer: optax.OptState | None
    best_reward: Array | None
    """The largest reward that has been learnt from, or 0 if that is larger. None without `cap_values`."""


class Agent:
    family = "dau"

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        if not (spaces.action.is_one_choice or spaces.action.is_bounded_box):
            raise UsageError(f"dau needs one Discrete choice or a bounded Box, not {spaces.action}. Use ppo.")
        if spaces.dt is None:
            dt = option("dt")
            raise UsageError(f"dau needs the seconds that a step takes. Give {dt}, or the environment a dt attribute.")
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.dt = spaces.dt
        self.gamma = settings.gamma**self.dt
        decay = max(1 - self.dt, 0.9)
        self.critic_optimizer = Optimizer(settings, speed=self.dt, decay=decay)
        self.actor_optimizer = Optimizer(settings, speed=self.dt * settings.actor_speed, decay=decay)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        """Sizes the replay buffer and the warm-up to span the same time whatever the step is."""
        dt = spaces.dt or 1.0
        rows = min(round(REPLAY_SECONDS / dt), 200_000 if spaces.has_images else 10_000_000)
        return {"replay_size": rows, "warmup_steps": min(round(WARMUP_SECONDS / dt), rows // 2), "eval_sample": True}

    def init(self, key: Array) -> State:
        critic_key, actor_key = jax.random.split(key)
        critic = Critic(self.spaces, self.settings, critic_key)
        scales = Scales.create(self.spaces.observation, self.gamma)
        critic_optimizer = self.critic_optimizer.init(critic)
        best_reward = jnp.zeros((), jnp.float32) if self.settings.cap_values else None
        if not self.spaces.action.continuous:
            return State(Policy(critic, None, scales), critic_optimizer, None, best_reward)
        actor = layer_norm_mlp(critic.torso.size, self.settings, self.spaces.action.size, actor_key, 0.01)
        return State(Policy(critic, actor, scales), critic_optimizer, self.actor_optimizer.init(actor), best_reward)

    def act(
        self, policy: Policy, memory: NoisyMemory, step: Step, key: Array, progress: Array, greedy: bool
    ) -> tuple[NoisyMemory, Array]:
        if not greedy:
            noise = next_noise(memory.noise, step.first, self.settings.noise_seconds / self.dt, key)
            memory = memory._replace(noise=noise)
        memory, distribution, _ = policy.predict(memory, step, 0.0 if greedy else self.settings.noise * memory.noise)
        return memory, distribution.mode()

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        batch = Replayed.of(windows, self.settings, self.gamma)
        policy = Policy(state.policy.critic, state.policy.actor, state.policy.scales.updated(batch))

        # No target network, and no maximum at the next state: V is already the greedy action's value.
        next_values = policy.critic.value(policy.scales.features(policy.critic.torso, batch)[1])[..., 0]
        best_reward = state.best_reward
        if best_reward is not None:
            # The policy seeks out states whose errors flatter it, and those errors add up over the whole horizon.
            best_reward = jnp.maximum(best_reward, batch.reward.max())
            best_value = best_reward / max(1 - self.gamma, 1e-30)
            next_values = jnp.minimum(next_values, best_value / policy.reward_scale)
        targets = batch.reward / policy.reward_scale + batch.discount * next_values

        def critic_loss(critic: Critic) -> tuple[Array, tuple[Array, Array]]:
            features = policy.scales.features(critic.torso, batch)[0]
            values = critic.value(features)[..., 0]
            advantages = policy.advantages(critic, features, batch.actions, batch.now(batch.steps.mask))
            errors = jax.lax.stop_gradient((values - targets) / self.dt + advantages)
            # Both descend along the error per second, so neither's gradient vanishes with dt.
            return batch.mean(errors * (values + advantages)), (features, errors)

        critic = policy.critic
        gradients, (features, errors) = jax.grad(critic_loss, has_aux=True)(critic)
        critic, critic_optimizer = self.critic_optimizer.step(critic, gradients, state.critic_optimizer, progress)

        def actor_loss(actor: MLP) -> Term:
            raw = actor(features)
            greedy = Distribution.continuous(jnp.tanh(raw))
            guided_loss, guided_metrics = self.guidance.on_policy(greedy, batch.now(batch.steps), batch.valid, progress)
            # Without the noise, the actor climbs narrow peaks that are only the critic's errors.
            # Clipping the noisy action would drive a best action that lies near a bound all the way to it.
            noise = self.settings.smoothing * jax.random.normal(key, raw.shape)
            preferences = critic.of_action(features, greedy.mean + noise)
            loss = masked_mean(saturation(raw) - preferences, batch.valid)
            return loss + guided_loss, guided_metrics

        actor, actor_optimizer = policy.actor, state.actor_optimizer
        guided_metrics: dict[str, Array] = {}
        if actor is not None:
            gradients, guided_metrics = jax.grad(actor_loss, has_aux=True)(actor)
            actor, actor_optimizer = self.actor_optimizer.step(actor, gradients, actor_optimizer, progress)
        return State(Policy(critic, actor, policy.scales), critic_optimizer, actor_optimizer, best_reward), {
            **guided_metrics,
            "loss/value": batch.mean(errors**2),
            "train/value": batch.mean(targets) * policy.reward_scale,
            "train/learning_rate": self.critic_optimizer.learning_rate(progress),
            ERRORS: batch.window_errors(errors),
        }
