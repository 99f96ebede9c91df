"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018)."""

from typing import Annotated, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from tutelage.core.actions import ActionSpace
from tutelage.core.agent import Prediction
from tutelage.core.distributions import Distribution
from tutelage.core.guidance import Guidance, Term
from tutelage.core.noise import as_uniform, next_noise
from tutelage.core.optimizer import Optimizer
from tutelage.core.planning import improved
from tutelage.core.replayed import ERRORS, Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, Tree
from tutelage.core.settings import ContinuousSettings, Count, NonNegative, PlanningSettings, Whole
from tutelage.core.statistics import masked_mean
from tutelage.nets.layers import MLP
from tutelage.nets.off_policy import NoisyMemory, Scales, TwinCritic, critic_loss, relu_mlp, saturation, tracking

TARGET_NOISE_CLIP = 0.5
REFINING_STD = 0.2


class Settings(ContinuousSettings):
    noise: NonNegative = 0.2
    """Standard deviation of the exploration noise, where the actions' bounds count as -1 and 1."""
    target_noise: NonNegative = 0.2
    """Target policy smoothing: the standard deviation of the noise on the next action."""
    policy_delay: Count = 2
    """Critic updates for each update of the actor and the targets."""
    refine: Annotated[Whole, Field(le=100)] = 0
    """Rounds of search (CEM) for an action that the critic likes better than the actor's."""


class Policy(eqx.Module):
    actor: MLP
    critic: TwinCritic
    scales: Scales
    space: ActionSpace = eqx.field(static=True)
    refining_rounds: int = eqx.field(static=True)

    def initial_memory(self, streams: int) -> NoisyMemory:
        return NoisyMemory(self.critic.torso.initial_memory(streams), jnp.zeros((streams, self.actor.outputs)))

    def predict(self, memory: NoisyMemory, step: Step) -> Prediction:
        torso_memory, features = self.scales.acting_features(self.critic.torso, memory.torso, step)
        action = self.best_action(features)
        value = jnp.minimum(*self.critic(features, action)) * self.scales.reward
        return Prediction(memory._replace(torso=torso_memory), Distribution.continuous(action), value)

    def best_action(self, features: Array) -> Array:
        action = jnp.tanh(self.actor(features))
        return jax.vmap(self._refined)(features, action) if self.refining_rounds else action

    def _refined(self, features: Array, action: Array) -> Array:
        """Improves an action by the cross-entropy method. The key is fixed, so the policy stays deterministic."""

        def values(candidates: Array) -> Array:
            return jnp.minimum(*self.critic(jnp.tile(features, (candidates.shape[1], 1)), candidates[0]))

        search = PlanningSettings(candidates=32, elites=4, iterations=self.refining_rounds)
        return improved(action[None], values, self.space, search, jax.random.key(0), REFINING_STD)[0]


class Delayed(NamedTuple):
    """The state that changes only at every `policy_delay`th update, as the actor does."""

    target_actor: MLP
    target_critic: TwinCritic
    actor_optimizer: optax.OptState
    policy_loss: Array


class State(NamedTuple):
    policy: Policy
    slow: Delayed
    guides: Tree
    """The weights that guides bring."""
    critic_optimizer: optax.OptState
    updates: Array


class Agent:
    family = "td3"

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        spaces.action.require_bounded_box("td3")
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.optimizer = Optimizer(settings)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        return ContinuousSettings.FOR_IMAGES if spaces.has_images else {}

    def init(self, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        actions = self.spaces.action.size
        critic = TwinCritic(self.spaces.observation, actions, self.settings, critic_key)
        # With no entropy to hold it back, a normalised actor would rush to one bound while the critic is still wrong.
        actor = relu_mlp(critic.torso.size, self.settings, actions, actor_key, output_gain=0.01)
        scales = Scales.create(self.spaces.observation, self.settings.gamma)
        policy = Policy(actor, critic, scales, self.spaces.action, self.settings.refine)
        slow = Delayed(actor, critic, self.optimizer.init(actor), jnp.zeros(()))
        guides = self.guidance.init(critic.torso.size, key)
        return State(policy, slow, guides, self.optimizer.init((critic, guides)), jnp.zeros((), jnp.uint32))

    def act(
        self, policy: Policy, memory: NoisyMemory, step: Step, key: Array, progress: Array, greedy: bool
    ) -> tuple[NoisyMemory, Array]:
        torso_memory, features = policy.scales.acting_features(policy.critic.torso, memory.torso, step)
        action = policy.best_action(features)
        if greedy:
            return memory._replace(torso=torso_memory), action
        noise = next_noise(memory.noise, step.first, self.settings.noise_steps, key)
        action = jnp.clip(action + self.settings.noise * noise, -1, 1)
        return NoisyMemory(torso_memory, noise), jnp.where(policy.scales.has_learnt, action, as_uniform(noise))

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings = self.settings
        batch = Replayed.of(windows, settings, settings.gamma)
        scales = state.policy.scales.updated(batch)
        critic, target = scales.carried_over((state.policy.critic, state.slow.target_critic), state.policy.scales)
        slow = state.slow._replace(target_critic=target)

        def target_values() -> Array:
            next_features = scales.features(slow.target_critic.torso, batch)[1]
            noise = settings.target_noise * jax.random.normal(key, batch.actions.shape)
            actions = jnp.tanh(slow.target_actor(next_features))
            actions += jnp.clip(noise, -TARGET_NOISE_CLIP, TARGET_NOISE_CLIP)
            return jnp.minimum(*slow.target_critic(next_features, jnp.clip(actions, -1, 1)))

        # Episodes of one step have nothing to bootstrap from.
        next_values = jax.lax.cond(batch.discount.any(), target_values, lambda: jnp.zeros_like(batch.reward))
        targets = batch.reward / scales.reward + batch.discount * next_values
        weights = critic, state.guides
        gradients, (features, errors, critic_metrics) = jax.grad(critic_loss, has_aux=True)(
            weights, slow.target_critic, self.guidance, scales, batch, targets
        )
        (critic, guides), critic_optimizer = self.optimizer.step(weights, gradients, state.critic_optimizer, progress)

        def guided_loss(actor: MLP) -> Term:
            greedy = Distribution.continuous(jnp.tanh(actor(features)))
            return self.guidance.on_policy(greedy, batch.now(batch.steps), batch.valid, progress)

        def actor_loss(actor: MLP) -> Array:
            raw = actor(features)
            loss = masked_mean(saturation(raw) - critic(features, jnp.tanh(raw))[0], batch.valid)
            return loss + guided_loss(actor)[0]

        def delayed_update(actor: MLP, slow: Delayed) -> tuple[MLP, Delayed]:
            loss, gradients = jax.value_and_grad(actor_loss)(actor)
            actor, optimizer = self.optimizer.step(actor, gradients, slow.actor_optimizer, progress)
            # Polyak averaging, as far as that many single steps would go, so that `target_rate` keeps its meaning.
            rate = 1 - (1 - settings.target_rate) ** settings.policy_delay
            target_actor, target_critic = tracking((slow.target_actor, slow.target_critic), (actor, critic), rate)
            return actor, Delayed(target_actor, target_critic, optimizer, loss)

        due = state.updates % settings.policy_delay == 0
        actor, slow = jax.lax.cond(due, delayed_update, lambda *unchanged: unchanged, state.policy.actor, slow)
        policy = Policy(actor, critic, scales, self.spaces.action, settings.refine)
        return State(policy, slow, guides, critic_optimizer, state.updates + 1), {
            **guided_loss(actor)[1],
            **critic_metrics,
            "loss/policy": slow.policy_loss,
            "train/value": batch.mean(targets) * scales.reward,
            "train/learning_rate": self.optimizer.learning_rate(progress),
            ERRORS: batch.window_errors(errors),
        }
