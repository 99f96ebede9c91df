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
    """Weighs each action by the return up to the rollout's or the episode's end.

    A critic, if `value_weight` says there is one, is the baseline and stands in for what follows a cut.
    """
    settings, optimizer = agent.settings, agent.optimizer
    moves = transitions(rollout.steps)
    policy, running_return = state.policy.with_rewards(moves, state.running_return, settings.gamma)
    moves = moves._replace(reward=moves.reward / policy.reward_scale)

    def loss(weights: tuple[ActorCritic, Tree]) -> tuple[Array, dict[str, Array]]:
        _, distribution, values, features = policy.with_network(weights[0]).unroll(rollout.memory, rollout.steps)
        distribution, steps = jax.tree.map(lambda x: x[:-1], (distribution, rollout.steps))
        baseline = jnp.zeros_like(values) if value_weight is None else jax.lax.stop_gradient(values)
        advantages = generalized_advantages(moves, baseline, settings.gamma, lambda_=1.0)
        returns = baseline[:-1] + advantages

        log_probs = distribution.log_prob(rollout.actions)
        importance = jnp.ones_like(log_probs)
        if steps.extras and ACTED_LOG_PROB in steps.extras:  # whole episodes can begin before the last update
            importance = importance_weights(jax.lax.stop_gradient(log_probs), steps.extras[ACTED_LOG_PROB], moves.valid)
        policy_loss = -masked_mean(importance * standardized(advantages, moves.valid) * log_probs, moves.valid)
        entropy = masked_mean(distribution.entropy(), moves.valid)
        bounds_loss = masked_mean(overshoot(distribution, agent.spaces.action), moves.valid)
        guided_loss, metrics = agent.guidance.on_policy(distribution, steps, moves.valid, progress)
        feature_loss, featured = agent.guidance.on_features(weights[1], features, rollout.steps)
        total = policy_loss + bounds_loss + guided_loss + feature_loss - settings.entropy_weight * entropy
        metrics |= featured | {"loss/policy": policy_loss, "train/entropy": entropy, "loss/bounds": bounds_loss}
        if value_weight is not None:
            metrics["loss/value"] = masked_mean(importance * (values[:-1] - returns) ** 2, moves.valid)
            metrics["train/explained_variance"] = explained_variance(values[:-1], returns, moves.valid)
            total += value_weight * metrics["loss/value"]
        return total, metrics | {"loss/total": total, "train/learning_rate": optimizer.learning_rate(progress)}

    weights = (policy.network, state.guides)
    gradients, metrics = jax.grad(loss, has_aux=True)(weights)
    (network, guides), optimizer_state = optimizer.step(weights, gradients, state.optimizer, progress)
    policy = policy.with_network(network).with_observations(rollout.steps)
    return State(policy, guides, optimizer_state, running_return), metrics
