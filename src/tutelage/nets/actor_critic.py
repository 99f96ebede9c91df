"""The policy that policy-gradient agents share: a torso with an action head and a value head."""

import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.actions import ActionSpace
from tutelage.core.agent import Prediction
from tutelage.core.distributions import Distribution, choice_table, ordered
from tutelage.core.extras import ACTED_LOG_PROB
from tutelage.core.returns import running_returns
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Step, Transitions
from tutelage.core.settings import PolicyGradientSettings
from tutelage.core.statistics import Moments
from tutelage.nets.layers import MLP
from tutelage.nets.normalizer import Normalizer
from tutelage.nets.torso import Torso

OVERSHOOT_WEIGHT = 0.1


def overshoot(distribution: Distribution, space: ActionSpace) -> Array:
    """Returns a penalty on means beyond the bounds. All samples are clipped alike there, so nothing else leads back."""
    return OVERSHOOT_WEIGHT * ((distribution.mean - jnp.clip(distribution.mean, *space.limits)) ** 2).sum(-1)


class ActorCritic(eqx.Module):
    """The actor-critic network: a torso, a policy head and an optional value head. Gradients change only these."""

    torso: Torso
    actor: MLP
    log_std: Array
    critic: MLP | None
    choices: tuple[int, ...] = eqx.field(static=True)
    is_ordered: bool = eqx.field(static=True)

    def __init__(self, spaces: Spaces, settings: PolicyGradientSettings, key: Array, has_critic: bool) -> None:
        torso_key, actor_key, critic_key = jax.random.split(key, 3)
        self.choices = spaces.action.choices
        self.is_ordered = settings.ordered
        self.torso = Torso(spaces.observation, settings, torso_key)
        outputs = spaces.action.options + spaces.action.continuous
        self.actor = MLP(self.torso.size, settings.hidden, outputs, actor_key, output_gain=0.01)
        self.log_std = jnp.full(spaces.action.continuous, math.log(settings.initial_std), jnp.float32)
        self.critic = MLP(self.torso.size, settings.hidden, 1, critic_key) if has_critic else None

    def heads(self, features: Array, mask: Array | None) -> tuple[Distribution, Array]:
        """Returns the action distribution and the value (NaN without a critic), for features shaped (..., feature)."""
        logits, mean = jnp.split(self.actor(features), [sum(self.choices)], -1)
        logits = ordered(logits, self.choices) if self.is_ordered else logits
        log_std = jnp.broadcast_to(self.log_std, mean.shape)
        values = jnp.full(features.shape[:-1], jnp.nan) if self.critic is None else self.critic(features)[..., 0]
        return Distribution(choice_table(logits, self.choices, mask), mean, log_std), values


class Unrolled(NamedTuple):
    """An actor-critic's outputs for a sequence of steps, shaped (time, stream, ...)."""

    memories: Array | None
    """The memory just before each row."""
    distribution: Distribution
    values: Array
    """The value estimates, in units of the policy's `reward_scale`."""
    features: Array


class ActorCriticPolicy(eqx.Module):
    """An actor-critic network, with the running statistics that normalise its observations and rewards."""

    network: ActorCritic
    normalizer: Normalizer
    returns: Moments

    @classmethod
    def create(cls, spaces: Spaces, settings: PolicyGradientSettings, key: Array, has_critic: bool = True) -> Self:
        """Returns a policy with random weights and empty statistics."""
        return cls(ActorCritic(spaces, settings, key, has_critic), Normalizer(spaces.observation), Moments.start(1))

    @property
    def reward_scale(self) -> Array:
        """The divisor of rewards, which keeps values near 1 whatever the environment's units."""
        return self.returns.magnitude[0]

    def initial_memory(self, streams: int) -> Array | None:
        """Returns the recurrent state that this many streams start with, or None without memory."""
        return self.network.torso.initial_memory(streams)

    def predict(self, memory: Array | None, step: Step) -> Prediction:
        """Returns the next memory, the action distribution and the value, for one step of each stream."""
        memory, features = self.network.torso.step(memory, self.normalizer(step.observation), step.first)
        distribution, value = self.network.heads(features, step.mask)
        return Prediction(memory, distribution, value * self.reward_scale)

    def unroll(self, memory: Array | None, steps: Step) -> Unrolled:
        """Runs the network over steps shaped (time, stream, ...), starting from `memory`."""
        after, features = self.network.torso(memory, self.normalizer(steps.observation), steps.first)
        before = None if memory is None or after is None else jnp.concatenate([memory[None], after[:-1]])
        return Unrolled(before, *self.network.heads(features, steps.mask), features)

    def with_network(self, network: ActorCritic) -> "ActorCriticPolicy":
        """Returns the policy with other weights and the same statistics."""
        return ActorCriticPolicy(network, self.normalizer, self.returns)

    def with_observations(self, steps: Step) -> "ActorCriticPolicy":
        """Returns the policy with a rollout's steps added to its normaliser, bar the one shared with the last."""
        observation = {name: values[1:] for name, values in steps.observation.items()}
        return ActorCriticPolicy(self.network, self.normalizer.updated(observation, steps.valid[1:]), self.returns)

    def with_rewards(self, moves: Transitions, so_far: Array, gamma: float) -> tuple["ActorCriticPolicy", Array]:
        """Returns the policy with its reward scale updated, and each stream's running return: the next `so_far`."""
        returns = running_returns(moves, so_far, gamma)
        moments = self.returns.updated(returns.reshape(-1, 1), moves.valid.ravel())
        return ActorCriticPolicy(self.network, self.normalizer, moments), returns[-1]


def act_on_distribution(
    policy: ActorCriticPolicy, memory: Array | None, step: Step, key: Array, progress: Array, greedy: bool
) -> tuple[Array | None, Array, dict[str, Array]]:
    """Acts by sampling from the policy, or by its mode if `greedy`. As an agent's `act`, it offers `ACTED_LOG_PROB`."""
    memory, distribution, _ = policy.predict(memory, step)
    action = distribution.mode() if greedy else distribution.sample(key)
    return memory, action, {ACTED_LOG_PROB: distribution.log_prob(action)}
