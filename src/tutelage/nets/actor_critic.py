"""The policy that policy-gradient agents share: a torso with an action head and a value head."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.actions import ActionSpace
from tutelage.core.agent import Prediction
from tutelage.core.distributions import Distribution, choice_table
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
    """A penalty on means beyond the bounds. All samples are cut to one action there, so nothing else leads back."""
    return OVERSHOOT_WEIGHT * ((distribution.mean - jnp.clip(distribution.mean, *space.limits)) ** 2).sum(-1)


class ActorCritic(eqx.Module):
    """The weights that gradients change."""

    torso: Torso
    actor: MLP
    log_std: Array
    critic: MLP | None
    choices: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, spaces: Spaces, settings: PolicyGradientSettings, key: Array, has_critic: bool) -> None:
        torso_key, actor_key, critic_key = jax.random.split(key, 3)
        self.choices = spaces.action.choices
        self.torso = Torso(spaces.observation, settings, torso_key)
        outputs = sum(self.choices) + spaces.action.continuous
        self.actor = MLP(self.torso.size, settings.hidden, outputs, actor_key, output_gain=0.01)
        self.log_std = jnp.full(spaces.action.continuous, math.log(settings.initial_std), jnp.float32)
        self.critic = MLP(self.torso.size, settings.hidden, 1, critic_key) if has_critic else None

    def heads(self, features: Array, mask: Array | None) -> tuple[Distribution, Array]:
        logits, mean = jnp.split(self.actor(features), [sum(self.choices)], -1)
        log_std = jnp.broadcast_to(self.log_std, mean.shape)
        values = jnp.full(features.shape[:-1], jnp.nan) if self.critic is None else self.critic(features)[..., 0]
        return Distribution(choice_table(logits, self.choices, mask), mean, log_std), values


class Unrolled(NamedTuple):
    memories: Array | None
    """The memory just before each row."""
    distribution: Distribution
    values: Array
    """In units of the policy's `reward_scale`."""
    features: Array


class ActorCriticPolicy(eqx.Module):
    network: ActorCritic
    normalizer: Normalizer
    returns: Moments

    @classmethod
    def create(
        cls, spaces: Spaces, settings: PolicyGradientSettings, key: Array, has_critic: bool = True
    ) -> "ActorCriticPolicy":
        network = ActorCritic(spaces, settings, key, has_critic)
        return cls(network, Normalizer(spaces.observation), Moments.start(1))

    @property
    def reward_scale(self) -> Array:
        """Rewards are divided by this, which keeps values near 1 whatever the environment's units."""
        return self.returns.magnitude[0]

    def initial_memory(self, streams: int) -> Array | None:
        return self.network.torso.initial_memory(streams)

    def predict(self, memory: Array | None, step: Step) -> Prediction:
        memory, features = self.network.torso.step(memory, self.normalizer(step.observation), step.first)
        distribution, value = self.network.heads(features, step.mask)
        return Prediction(memory, distribution, value * self.reward_scale)

    def unroll(self, memory: Array | None, steps: Step) -> Unrolled:
        """Runs over steps shaped (time, stream, ...)."""
        after, features = self.network.torso(memory, self.normalizer(steps.observation), steps.first)
        before = None if memory is None or after is None else jnp.concatenate([memory[None], after[:-1]])
        return Unrolled(before, *self.network.heads(features, steps.mask), features)

    def with_network(self, network: ActorCritic) -> "ActorCriticPolicy":
        return ActorCriticPolicy(network, self.normalizer, self.returns)

    def with_observations(self, steps: Step) -> "ActorCriticPolicy":
        """Adds a rollout's steps to the normaliser, bar the one that the rollout before it had too."""
        observation = {name: values[1:] for name, values in steps.observation.items()}
        return ActorCriticPolicy(self.network, self.normalizer.updated(observation, steps.valid[1:]), self.returns)

    def with_rewards(self, moves: Transitions, so_far: Array, gamma: float) -> tuple["ActorCriticPolicy", Array]:
        """Adds rewards to the reward scale. `so_far` carries each stream's return from call to call."""
        returns = running_returns(moves, so_far, gamma)
        moments = self.returns.updated(returns.reshape(-1, 1), moves.valid.ravel())
        return ActorCriticPolicy(self.network, self.normalizer, moments), returns[-1]


def act_on_distribution(
    policy: ActorCriticPolicy, memory: Array | None, step: Step, key: Array, progress: Array, greedy: bool
) -> tuple[Array | None, Array, dict[str, Array]]:
    """An agent's `act`, for one that explores by sampling. It offers the extra `ACTED_LOG_PROB`."""
    memory, distribution, _ = policy.predict(memory, step)
    action = distribution.mode() if greedy else distribution.sample(key)
    return memory, action, {ACTED_LOG_PROB: distribution.log_prob(action)}
