"""One policy-gradient step, shared by the agents that take a single step on each batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tutelage.core.extras import ACTED_LOG_PROB
from tutelage.core.returns import generalized_advantages, importance_weights
from tutelage.core.rollout import Rollout, Tree, transitions
from tutelage.core.statistics import explained_variance, masked_mean, standardized
from tutelage.nets.actor_critic import ActorCritic, ActorCriticPolicy, overshoot


class State(NamedTuple):
    policy: ActorCriticPolicy
    guides: Tree
    """The weights that guides bring."""
    optimizer: optax.OptState
    running_return: Array

    @classmethod
    def create(cls, agent: Any, key: Array, streams: int, has_critic: bool = True) -> "State":
        policy = ActorCriticPolicy.create(agent.spaces, agent.settings, key, has_critic)
        guides = agent.guidance.init(policy.network.torso.size, key)
        return cls(policy, guides, agent.optimizer.init((policy.network, guides)), jnp.zeros(streams))


def policy_gradient_step(
    agent: Any, state: State, rollout: Rollout, progress: Array, value_weight: float | None
) -> tuple[State, dict[str, Array]]:
    """Takes one gradient step, in which each action is weighted by its return up to the rollout's or episode's end.

    A critic, if `value_weight` says there is one, is the baseline, and bootstraps after a truncation.
    """
    settings, optimizer = agent.settings, agent.optimizer
    transition = transitions(rollout.steps)
    valid = transition.valid
    policy, running_return = state.policy.with_rewards(transition, state.running_return, settings.gamma)
    transition = transition._replace(reward=transition.reward / policy.reward_scale)

    def loss(weights: tuple[ActorCritic, Tree]) -> tuple[Array, dict[str, Array]]:
        network, guides = weights
        _, distribution, values, features = policy.with_network(network).unroll(rollout.memory, rollout.steps)
        distribution, steps = jax.tree.map(lambda x: x[:-1], (distribution, rollout.steps))
        baseline = jnp.zeros_like(values) if value_weight is None else jax.lax.stop_gradient(values)
        advantages = generalized_advantages(transition, baseline, settings.gamma, lambda_=1.0)
        returns = baseline[:-1] + advantages

        log_probs = distribution.log_prob(rollout.actions)
        importance = jnp.ones_like(log_probs)
        if steps.extras and ACTED_LOG_PROB in steps.extras:  # whole episodes can begin before the last update
            importance = importance_weights(jax.lax.stop_gradient(log_probs), steps.extras[ACTED_LOG_PROB], valid)
        policy_loss = -masked_mean(importance * standardized(advantages, valid) * log_probs, valid)
        entropy = masked_mean(distribution.entropy(), valid)
        bounds_loss = masked_mean(overshoot(distribution, agent.spaces.action), valid)
        guided_loss, metrics = agent.guidance.on_policy(distribution, steps, valid, progress)
        feature_loss, feature_metrics = agent.guidance.on_features(guides, features, rollout.steps)
        total = policy_loss + bounds_loss + guided_loss + feature_loss - settings.entropy_weight * entropy
        metrics |= feature_metrics | {"loss/policy": policy_loss, "train/entropy": entropy, "loss/bounds": bounds_loss}
        if value_weight is not None:
            metrics["loss/value"] = masked_mean(importance * (values[:-1] - returns) ** 2, valid)
            metrics["train/explained_variance"] = explained_variance(values[:-1], returns, valid)
            total += value_weight * metrics["loss/value"]
        return total, metrics | {"loss/total": total, "train/learning_rate": optimizer.learning_rate(progress)}

    weights = (policy.network, state.guides)
    gradients, metrics = jax.grad(loss, has_aux=True)(weights)
    (network, guides), optimizer_state = optimizer.step(weights, gradients, state.optimizer, progress)
    policy = policy.with_network(network).with_observations(rollout.steps)
    return State(policy, guides, optimizer_state, running_return), metrics
