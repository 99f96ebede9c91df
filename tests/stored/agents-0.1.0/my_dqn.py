"""Deep Q-learning (Mnih et al., 2015).

With double Q-learning (van Hasselt et al., 2016), a dueling head (Wang et al., 2016) and n-step targets.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tutelage.core.agent import Prediction
from tutelage.core.distributions import FORBIDDEN, Distribution, choice_table, value_of
from tutelage.core.errors import UsageError
from tutelage.core.guidance import Guidance
from tutelage.core.optimizer import Optimizer
from tutelage.core.replayed import ERRORS, Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, Tree
from tutelage.core.schedules import linear
from tutelage.core.settings import Fraction, Positive, TargetSettings
from tutelage.nets.layers import MLP
from tutelage.nets.off_policy import Scales, relu_mlp, tracking
from tutelage.nets.torso import Torso


class Settings(TargetSettings):
    updates_per_step: Positive = 0.25
    double: bool = True
    """Let the online network choose the next action and the target network value it."""
    dueling: bool = True
    """Learn the state's value apart from the actions' advantages."""
    epsilon_end: Fraction = 0.02
    """The share of random actions once exploration has wound down from 1."""
    exploration_share: Positive = 0.15
    """The share of --schedule-steps over which it winds down."""


class QNetwork(eqx.Module):
    torso: Torso
    head: MLP
    dueling: bool = eqx.field(static=True)

    def __init__(self, spaces: Spaces, settings: Settings, key: Array) -> None:
        torso_key, head_key = jax.random.split(key)
        self.dueling = settings.dueling
        self.torso = Torso(spaces.observation, settings, torso_key)
        self.head = relu_mlp(self.torso.size, settings, spaces.action.choices[0] + self.dueling, head_key, 0.1)

    def __call__(self, features: Array, mask: Array | None = None) -> Array:
        """Each action's value, or FORBIDDEN."""
        values = self.head(features)
        if self.dueling:
            advantages = values[..., 1:]
            values = values[..., :1] + advantages - advantages.mean(-1, keepdims=True)
        return choice_table(values, values.shape[-1:], mask)[..., 0, :]


class Policy(eqx.Module):
    network: QNetwork
    scales: Scales

    def initial_memory(self, streams: int) -> Array | None:
        return self.network.torso.initial_memory(streams)

    def predict(self, memory: Array | None, step: Step) -> Prediction:
        memory, features = self.scales.acting_features(self.network.torso, memory, step)
        values = self.network(features, step.mask)
        return Prediction(memory, Distribution.certain_of_best(values), values.max(-1) * self.scales.reward)


class State(NamedTuple):
    policy: Policy
    target: QNetwork
    guides: Tree
    """The weights that guides bring."""
    optimizer: optax.OptState


class Agent:
    family = "dqn"

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        if not spaces.action.is_one_choice:
            instead = "sac, td3 or ppo" if spaces.action.is_bounded_box else "ppo"
            raise UsageError(f"dqn makes one Discrete choice, but the actions are {spaces.action}. Use {instead}.")
        self.settings = settings
        self.spaces = spaces
        self.guidance = guidance
        self.optimizer = Optimizer(settings)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        if spaces.has_images:
            return {"batch_size": 32, "updates_per_step": 0.125, "learning_rate": 3e-4, "replay_size": 200_000}
        return {}

    def init(self, key: Array) -> State:
        network = QNetwork(self.spaces, self.settings, key)
        policy = Policy(network, Scales.create(self.spaces.observation, self.settings.gamma))
        guides = self.guidance.init(network.torso.size, key)
        return State(policy, network, guides, self.optimizer.init((network, guides)))

    def epsilon(self, progress: Array) -> Array:
        return linear(1.0, self.settings.epsilon_end, progress / self.settings.exploration_share)

    def act(
        self, policy: Policy, memory: Array | None, step: Step, key: Array, progress: Array, greedy: bool
    ) -> tuple[Array | None, Array]:
        memory, distribution, _ = policy.predict(memory, step)
        if greedy:
            return memory, distribution.mode()
        allowed = jnp.ones_like(distribution.logits) if step.mask is None else step.mask[:, None]
        epsilon = jnp.where(policy.scales.has_learnt, self.epsilon(progress), 1.0)
        chances = (1 - epsilon) * distribution.probabilities() + epsilon * allowed / allowed.sum(-1, keepdims=True)
        return memory, distribution._replace(logits=jnp.maximum(jnp.log(chances), FORBIDDEN)).sample(key)

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings, network = self.settings, state.policy.network
        batch = Replayed.of(windows, settings, settings.gamma)
        scales = state.policy.scales.updated(batch)

        def later_values(network: QNetwork) -> Array:
            return network(scales.features(network.torso, batch)[1], batch.then(batch.steps.mask))

        values = later_values(state.target)
        best = (later_values(network) if settings.double else values).argmax(-1)
        targets = batch.reward / scales.reward + batch.discount * value_of(values, best)

        def loss(weights: tuple[QNetwork, Tree]) -> tuple[Array, tuple[Array, dict[str, Array]]]:
            network, guides = weights
            features = scales.features(network.torso, batch)[0]
            errors = value_of(network(features), batch.actions[..., 0]) - targets
            feature_loss, metrics = self.guidance.on_features(
                guides, features, batch.now(batch.steps), scales.encoding(state.target.torso)
            )
            return batch.mean(errors**2) + feature_loss, (errors, metrics)

        gradients, (errors, guided) = jax.grad(loss, has_aux=True)((network, state.guides))
        (network, guides), optimizer = self.optimizer.step(
            (network, state.guides), gradients, state.optimizer, progress
        )
        target = tracking(state.target, network, settings.target_rate)
        return State(Policy(network, scales), target, guides, optimizer), {
            **guided,
            "loss/value": batch.mean(errors**2),
            "train/value": batch.mean(targets) * scales.reward,
            "train/epsilon": self.epsilon(progress),
            "train/learning_rate": self.optimizer.learning_rate(progress),
            ERRORS: batch.window_errors(errors),
        }
