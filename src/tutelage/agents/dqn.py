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
from tutelage.core.distributions import FORBIDDEN, Distribution, apply_mask, value_of
from tutelage.core.errors import UsageError
from tutelage.core.guidance import Guidance
from tutelage.core.optimizer import Optimizer
from tutelage.core.replayed import ERRORS, Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, Tree
from tutelage.core.schedules import linear
from tutelage.core.settings import Fraction, Positive, TargetSettings
from tutelage.nets.off_policy import Head, Scales, head, tracking
from tutelage.nets.torso import Torso


class Settings(TargetSettings):
    updates_per_step: Positive = 0.25
    double: bool = True
    """Double Q-learning: the online network chooses the next action, and the target network values it."""
    dueling: bool = True
    """A dueling head: learn the state's value apart from the actions' advantages."""
    epsilon_end: Fraction = 0.02
    """The final epsilon of epsilon-greedy exploration: the share of random actions, which starts at 1."""
    exploration_share: Positive = 0.15
    """The share of --schedule-steps over which epsilon decays."""


class QNetwork(eqx.Module):
    torso: Torso
    head: Head
    dueling: bool = eqx.field(static=True)

    def __init__(self, spaces: Spaces, settings: Settings, key: Array) -> None:
        torso_key, head_key = jax.random.split(key)
        self.dueling = settings.dueling
        self.torso = Torso(spaces.observation, settings, torso_key)
        outputs = spaces.action.options + (1 if self.dueling else 0)
        self.head = head(self.torso.size, settings, outputs, head_key, 0.1)

    def __call__(self, features: Array, mask: Array | None = None) -> Array:
        """Returns each action's Q-value, or FORBIDDEN where the mask rules it out."""
        values = self.head(features)
        if self.dueling:
            advantages = values[..., 1:]
            values = values[..., :1] + advantages - advantages.mean(-1, keepdims=True)
        return apply_mask(values, mask)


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
        probs = (1 - epsilon) * distribution.probabilities() + epsilon * allowed / allowed.sum(-1, keepdims=True)
        return memory, distribution._replace(logits=jnp.maximum(jnp.log(probs), FORBIDDEN)).sample(key)

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        settings = self.settings
        batch = Replayed.of(windows, settings, settings.gamma)
        scales = state.policy.scales.updated(batch)
        network, target = scales.carried_over((state.policy.network, state.target), state.policy.scales)

        def next_q_values(network: QNetwork) -> Array:
            return network(scales.features(network.torso, batch)[1], batch.then(batch.steps.mask))

        next_values = next_q_values(target)
        next_actions = (next_q_values(network) if settings.double else next_values).argmax(-1)
        targets = batch.reward / scales.reward + batch.discount * value_of(next_values, next_actions)

        def loss(weights: tuple[QNetwork, Tree]) -> tuple[Array, tuple[Array, dict[str, Array]]]:
            network, guides = weights
            features = scales.features(network.torso, batch)[0]
            errors = value_of(network(features), batch.actions[..., 0]) - targets
            target_encoder = scales.encoding(target.torso)
            feature_loss, metrics = self.guidance.on_features(guides, features, batch.now(batch.steps), target_encoder)
            return batch.mean(errors**2) + feature_loss, (errors, metrics)

        weights = network, state.guides
        gradients, (errors, guided_metrics) = jax.grad(loss, has_aux=True)(weights)
        (network, guides), optimizer = self.optimizer.step(weights, gradients, state.optimizer, progress)
        target = tracking(target, network, settings.target_rate)  # Polyak averaging
        return State(Policy(network, scales), target, guides, optimizer), {
            **guided_metrics,
            "loss/value": batch.mean(errors**2),
            "train/value": batch.mean(targets) * scales.reward,
            "train/epsilon": self.epsilon(progress),
            "train/learning_rate": self.optimizer.learning_rate(progress),
            ERRORS: batch.window_errors(errors),
        }
