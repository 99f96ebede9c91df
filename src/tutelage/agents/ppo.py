"""Proximal policy optimisation (Schulman et al., 2017).

To change the algorithm, copy this file, edit it, and run `tutelage train my_ppo.py:Agent ENV`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tutelage.core.batches import for_each_batch, sequences
from tutelage.core.distributions import FEWEST_ORDERED
from tutelage.core.extras import ACTED_LOG_PROB, Extra
from tutelage.core.guidance import Guidance, Term
from tutelage.core.optimizer import Optimizer
from tutelage.core.returns import generalized_advantages
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, Tree, transitions
from tutelage.core.settings import Count, Fraction, NonNegative, PolicyGradientSettings, Positive
from tutelage.core.statistics import explained_variance, masked_mean, standardized
from tutelage.core.trees import select
from tutelage.nets.actor_critic import ActorCritic, ActorCriticPolicy, act_on_distribution, overshoot


class Settings(PolicyGradientSettings):
    batch_size: Count = 256
    """Minibatch size: the transitions in each gradient step."""
    epochs: Count = 10
    """Passes over each rollout."""
    gae_lambda: Fraction = 0.95
    """GAE lambda: 0 trusts the value function's estimates, 1 only the rewards that followed."""
    clip: Positive = 0.2
    """Clip range (epsilon): how far an action's probability may move in one round, as a ratio."""
    max_kl: NonNegative = 0.05
    """Once the policy has moved this far in a round, by the KL divergence, only the critic learns on; 0 is no limit."""
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""
    sequence_length: Count = 32
    """With memory, the number of steps that gradients flow back through."""

    @property
    def unbroken_steps(self) -> tuple[int, str]:
        return min(super().unbroken_steps, (self.sequence_length, "sequence_length"))


class State(NamedTuple):
    policy: ActorCriticPolicy
    guides: Tree
    """The weights that guides bring."""
    optimizer: optax.OptState
    running_return: Array


class Batch(NamedTuple):
    """A minibatch of sequences shaped (time, sequence, ...). Without memory they are one step long."""

    steps: Step
    memories: Array | None
    actions: Array
    log_probs: Array
    advantages: Array
    targets: Array
    valid: Array


class Agent:
    family = "ppo"
    act = staticmethod(act_on_distribution)

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.optimizer = Optimizer(settings)
        self.extras = {ACTED_LOG_PROB: Extra()}

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        for_images = {"epochs": 4, "learning_rate": 5e-4, "entropy_weight": 0.01} if spaces.has_images else {}
        if spaces.kind == "turns":  # without the entropy, self-play settles on one line and forgets all others
            return for_images | {"gae_lambda": 0.8, "entropy_weight": 0.1}
        if spaces.kind == "parallel":  # what the others do drowns an action's later effects
            return for_images | {"gae_lambda": 0.8, "gamma": 0.95}
        if spaces.has_images or spaces.action.continuous:
            return for_images
        if max(spaces.action.choices) >= FEWEST_ORDERED and not spaces.mask:  # so many options tend to be quantities
            return {"ordered": True, "gae_lambda": 0.9}
        return {"gamma": 0.995, "gae_lambda": 0.97}  # unlike continuous control, discrete tasks tend to pay late

    def init(self, key: Array) -> State:
        policy = ActorCriticPolicy.create(self.spaces, self.settings, key)
        guides = self.guidance.init(policy.network.torso.size, key)
        optimizer = self.optimizer.init((policy.network, guides))
        return State(policy, guides, optimizer, jnp.zeros(self.settings.envs))

    def learn(self, state: State, rollout: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings = self.settings
        transition = transitions(rollout.steps)
        policy, running_return = state.policy.with_rewards(transition, state.running_return, settings.gamma)
        transition = transition._replace(reward=transition.reward / policy.reward_scale)

        # One pass here is cheaper than computing values at every acting step.
        before = policy.unroll(rollout.memory, rollout.steps)
        advantages = generalized_advantages(transition, before.values, settings.gamma, settings.gae_lambda)
        steps, (memories, _, values, _) = jax.tree.map(lambda x: x[:-1], (rollout.steps, before))
        targets = values + advantages
        log_probs = steps.extras[ACTED_LOG_PROB]
        advantages = standardized(advantages, transition.valid)

        length = 1 if memories is None else settings.unbroken_steps[0]
        whole = Batch(steps, memories, rollout.actions, log_probs, advantages, targets, transition.valid)
        data = sequences(whole, length)

        def update(carry: tuple[Tree, optax.OptState], batch: Batch) -> tuple[Any, dict[str, Array]]:
            weights, optimizer = carry
            gradients, metrics = jax.grad(self.loss, has_aux=True)(weights, policy, batch, progress)
            stepped, optimizer = self.optimizer.step(weights, gradients, optimizer, progress)
            if settings.max_kl:
                critic_alone = eqx.tree_at(lambda weights: weights[0].critic, weights, stepped[0].critic)
                stepped = select(metrics["train/kl"] > settings.max_kl, critic_alone, stepped)
            return (stepped, optimizer), metrics

        carry = (policy.network, state.guides), state.optimizer
        batch_size = max(settings.batch_size // length, 1)
        carry, metrics = for_each_batch(update, carry, data, data.valid.any(0), batch_size, settings.epochs, key)
        (network, guides), optimizer = carry
        metrics["train/explained_variance"] = explained_variance(values, targets, transition.valid)
        metrics["train/learning_rate"] = self.optimizer.learning_rate(progress)

        # The normaliser moves last, so that the updates saw observations just as the actor did.
        policy = policy.with_network(network).with_observations(rollout.steps)
        return State(policy, guides, optimizer, running_return), metrics

    def loss(self, weights: tuple[ActorCritic, Tree], policy: ActorCriticPolicy, batch: Batch, progress: Array) -> Term:
        """Returns the clipped surrogate loss with the value loss, the entropy bonus and the guides' terms."""
        settings = self.settings
        network, guides = weights
        memory = None if batch.memories is None else batch.memories[0]
        _, distribution, values, features = policy.with_network(network).unroll(memory, batch.steps)

        log_ratio = jnp.where(batch.valid, distribution.log_prob(batch.actions) - batch.log_probs, 0.0)
        ratio = jnp.exp(jnp.minimum(log_ratio, 20.0))
        clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
        policy_loss = -masked_mean(jnp.minimum(ratio * batch.advantages, clipped * batch.advantages), batch.valid)
        value_loss = masked_mean((values - batch.targets) ** 2, batch.valid)
        entropy = masked_mean(distribution.entropy(), batch.valid)
        bounds_loss = masked_mean(overshoot(distribution, self.spaces.action), batch.valid)
        guided_loss, guided_metrics = self.guidance.on_policy(distribution, batch.steps, batch.valid, progress)
        feature_loss, feature_metrics = self.guidance.on_features(guides, features, batch.steps)

        loss = policy_loss + bounds_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        loss += guided_loss + feature_loss
        return loss, {
            **guided_metrics,
            **feature_metrics,
            "loss/total": loss,
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/entropy": entropy,
            "loss/bounds": bounds_loss,
            "train/kl": masked_mean(ratio - 1 - log_ratio, batch.valid),
            "train/clip_fraction": masked_mean(ratio != clipped, batch.valid),
        }
