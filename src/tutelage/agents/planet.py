"""PlaNet (Hafner et al., 2019): no policy network, but planning by the cross-entropy method in a world model."""

from typing import Annotated, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from tutelage.core.agent import Foresight, Prediction
from tutelage.core.distributions import Distribution, random_actions
from tutelage.core.guidance import Guidance
from tutelage.core.optimizer import Optimizer
from tutelage.core.planning import improved, moved_on, nearest_allowed, no_plan
from tutelage.core.replayed import ERRORS
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step
from tutelage.core.settings import Count, Fraction, ModelSettings, PlanningSettings
from tutelage.nets.dynamics import Latent
from tutelage.nets.world_model import Belief, Networks, WorldModel, require_modelling

PAPER_MODEL = {"memory_size": 200, "code_size": 30, "hidden": (200, 200), "bins": 255, "free_nats": 3.0}
PAPER_TRAINING = {"batch_size": 2500, "sequence_length": 50, "learning_rate": 1e-3, "kl_balance": 1.0}
PAPER_PLANNER = {"horizon": 12, "candidates": 1000, "elites": 100, "iterations": 10}


class Settings(PlanningSettings, ModelSettings):
    SIZES: ClassVar = {
        "medium": PAPER_MODEL | {"batch_size": 1024, "sequence_length": 32, "candidates": 256, "elites": 25},
        "large": PAPER_MODEL | PAPER_TRAINING | {"channels": 256, "gamma": 1.0} | PAPER_PLANNER,
    }

    bit_depth: Annotated[Count, Field(le=8)] = 5
    """Bits kept of each byte of an image."""
    noise: Fraction = 0.3
    """Exploration noise: its standard deviation on continuous actions, and the probability that a choice is random."""


class PlannerMemory(NamedTuple):
    belief: Belief
    plan: Array


class Policy(eqx.Module):
    model: WorldModel
    settings: Settings = eqx.field(static=True)

    def initial_memory(self, streams: int) -> PlannerMemory:
        plan = no_plan(self.model.spaces.action, self.settings.horizon)
        return PlannerMemory(self.model.no_belief(streams), jnp.broadcast_to(plan, (streams, *plan.shape)))

    def foresee(self, steps: Step, actions: Array, context: int) -> Foresight:
        return self.model.foresee(steps, actions, context)

    def predict(self, memory: PlannerMemory, step: Step) -> Prediction:
        """Plans with a fixed key. The value is NaN, since the planner looks no further than its horizon."""
        memory = self.planned(memory, step, jax.random.key(0))
        certain = Distribution.certain_of(memory.belief.action, self.model.spaces.action.choices)
        return Prediction(memory, certain, jnp.full(step.first.shape, jnp.nan))

    def planned(self, memory: PlannerMemory, step: Step, key: Array) -> PlannerMemory:
        """Returns the memory after observing a step and planning from it. Its belief holds the action to take."""
        space = self.model.spaces.action
        latent = self.model.believe(memory.belief, step)

        def search(stream: tuple[Latent, Array | None, Array, Array]) -> Array:
            latent, mask, plan, first = stream
            plan = jnp.where(first, no_plan(space, len(plan)), moved_on(plan))
            return improved(plan, lambda candidates: self.returns(latent, mask, candidates), space, self.settings, key)

        plans = jax.vmap(search)((latent, step.mask, memory.plan, step.first))
        return PlannerMemory(Belief(latent, nearest_allowed(plans[:, 0], space, step.mask)), plans)

    def returns(self, latent: Latent, mask: Array | None, candidates: Array) -> Array:
        """Returns each candidate's return along the likeliest path, for actions shaped (horizon, candidate, action)."""
        model = self.model

        def advance(carry: tuple[Latent, Array | None, Array], actions: Array) -> tuple[Any, Array]:
            latent, mask, weight = carry
            latent = model.imagine(latent, nearest_allowed(actions, model.spaces.action, mask))
            outlook = model.outlook(latent.features)
            return (latent, outlook.mask, weight * self.settings.gamma * outlook.goes_on), weight * outlook.reward

        count = candidates.shape[1]
        start = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), (latent, mask, jnp.ones(())))
        return jax.lax.scan(advance, start, candidates)[1].sum(0)


class State(NamedTuple):
    policy: Policy
    optimizer: optax.OptState


class Agent:
    family = "planet"

    def __init__(self, settings: Settings, spaces: Spaces, guidance: Guidance) -> None:
        require_modelling(spaces, "planet")
        self.settings = settings
        self.spaces = spaces
        self.optimizer = Optimizer(settings)

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        return ModelSettings.for_spaces(spaces.has_images)

    def init(self, key: Array) -> State:
        model = WorldModel.create(self.spaces, self.settings, key)
        return State(Policy(model, self.settings), self.optimizer.init(model.networks))

    def act(
        self, policy: Policy, memory: PlannerMemory, step: Step, key: Array, progress: Array, greedy: bool
    ) -> tuple[PlannerMemory, Array]:
        space, noise = self.spaces.action, self.settings.noise
        if greedy:
            memory = policy.predict(memory, step).memory
            return memory, memory.belief.action
        plan_key, random_key, noise_key, choice_key = jax.random.split(key, 4)
        random_action = random_actions(space, step, random_key)

        def explore() -> PlannerMemory:
            (latent, action), plan = policy.planned(memory, step, plan_key)
            choices = jnp.where(jax.random.uniform(choice_key, action.shape) < noise, random_action, action)
            entries = jnp.clip(action + noise * jax.random.normal(noise_key, action.shape), -1, 1)
            is_choice = jnp.arange(space.size) < len(space.choices)
            return PlannerMemory(Belief(latent, jnp.where(is_choice, choices, entries)), plan)

        def act_randomly() -> PlannerMemory:
            return memory._replace(belief=Belief(policy.model.believe(memory.belief, step), random_action))

        next_memory = jax.lax.cond(policy.model.has_learnt, explore, act_randomly)
        return next_memory, next_memory.belief.action

    def learn(self, state: State, windows: Rollout, key: Array, progress: Array) -> tuple[State, dict[str, Array]]:
        model = state.policy.model.with_scales(windows.steps)

        def loss(networks: Networks) -> tuple[Array, tuple[dict[str, Array], Latent, Array]]:
            return model.with_networks(networks).loss(windows, key)

        gradients, (metrics, _, errors) = jax.grad(loss, has_aux=True)(model.networks)
        networks, optimizer = self.optimizer.step(model.networks, gradients, state.optimizer, progress)
        metrics |= {"train/learning_rate": self.optimizer.learning_rate(progress), ERRORS: errors}
        return State(Policy(model.with_networks(networks), self.settings), optimizer), metrics
