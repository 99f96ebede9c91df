"""An agent as the sources of experience run it, with frame stacking added around it."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from tutelage.core.agent import Agent, Policy
from tutelage.core.compiling import agent_identity
from tutelage.core.errors import UsageError
from tutelage.core.extras import Extras
from tutelage.core.rollout import Array, Rollout, Step, Tree
from tutelage.util.jax_setup.jax_settings import KEY_KIND


class ActorMemory(NamedTuple):
    """What an actor carries from step to step: the frame stack, and the agent's own memory."""

    frames: dict[str, Array]
    """The observations before this one, shaped (stream, frame_stack - 1, ...); empty without stacking."""
    agent: Tree


class Weights(NamedTuple):
    """The policy's weights and the run's progress, which an actor is given for the length of a rollout."""

    leaves: list[Array]
    """The policy's arrays. Taking its modules apart at every call would cost more than acting does."""
    progress: Array


class ActionSelector(Protocol):
    """Whatever picks an action for each stream. Any but an `Actor` runs on the host, and may take its time."""

    def initial_memory(self, streams: int) -> Tree:
        """Returns the memory that this many streams start with."""

    def __call__(self, weights: Any, memory: Any, step: Step, key: Array) -> tuple[Tree, Array]: ...


@dataclass(frozen=True)
class Actor:
    """The `ActionSelector` that stacks frames and calls an agent's `act`, in compiled code."""

    agent: Agent
    shapes: Policy
    """A policy whose arrays need only have their shapes."""
    greedy: bool
    extras: Extras = field(default_factory=dict)
    """The extras that are wanted from `act`. They follow each action in its vector, to save an array a step."""

    @property
    def identity(self) -> tuple | None:
        """All that this actor's code depends on, or None if the user's own code is part of it."""
        agent = agent_identity(self.agent)
        return agent and (agent, self.greedy, self.extras)

    def initial_memory(self, streams: int) -> ActorMemory:
        """Returns an empty frame stack and the policy's initial memory, for this many streams."""
        earlier = self.agent.settings.frame_stack - 1
        parts = self.agent.spaces.observation.parts if earlier else []
        frames = {part.name: jnp.zeros((streams, earlier, *part.shape), part.stored_dtype) for part in parts}
        return ActorMemory(frames, self.shapes.initial_memory(streams))

    def policy(self, weights: Weights) -> Policy:
        """Returns the policy that has these weights."""
        return jax.tree.unflatten(jax.tree.structure(self.shapes), weights.leaves)

    def __call__(self, weights: Weights, memory: ActorMemory, step: Step, key: Array) -> tuple[ActorMemory, Array]:
        frames, step = stack_frames(memory.frames, step)
        policy = self.policy(weights)
        key = jax.random.wrap_key_data(key, impl=KEY_KIND)
        agent_memory, action, *returned = self.agent.act(policy, memory.agent, step, key, weights.progress, self.greedy)
        for name in self.extras:
            if not returned or name not in returned[0]:
                raise UsageError(f"The agent declares the extra {name}, so its `act` must return it in a third value.")
            action = jnp.concatenate([action, returned[0][name].reshape(len(action), -1)], -1)
        return ActorMemory(frames, agent_memory), action


def unpack_extras(rollout: Rollout, extras: Extras, xp: ModuleType) -> Rollout:
    """Moves an actor's extras from the end of its action vectors to the steps. The last step has none yet."""
    if not extras:
        return rollout
    start = action_size = rollout.actions.shape[-1] - sum(extra.size for extra in extras.values())
    padded = xp.concatenate([rollout.actions, xp.zeros_like(rollout.actions[:1])])
    unpacked = dict(rollout.steps.extras or {})
    for name, extra in extras.items():
        values = padded[..., start : start + extra.size]
        unpacked[name] = values.reshape(*padded.shape[:2], *extra.shape).astype(extra.dtype)
        start += extra.size
    return rollout._replace(steps=rollout.steps._replace(extras=unpacked), actions=rollout.actions[..., :action_size])


def stack_frames(frames: dict[str, Array], step: Step) -> tuple[dict[str, Array], Step]:
    """Returns the next frame stack, and the step with a frame axis. An episode starts with its first frame repeated."""
    stacked = {name: jnp.asarray(values)[:, None] for name, values in step.observation.items()}
    for name, earlier in frames.items():
        first = step.first.reshape(-1, *[1] * (earlier.ndim - 1))
        stacked[name] = jnp.concatenate([jnp.where(first, stacked[name], earlier), stacked[name]], 1)
    return {name: stacked[name][:, 1:] for name in frames}, step._replace(observation=stacked)


def as_seen(rollout: Rollout) -> Rollout:
    """Returns a source's rollout as the agent saw it while acting: with stacked frames, and the agent's own memory."""
    frames, memory = rollout.memory
    if frames:
        steps = jax.lax.scan(stack_frames, frames, rollout.steps)[1]
    else:
        steps = jax.vmap(stack_frames)({}, rollout.steps)[1]
    return rollout._replace(steps=steps, memory=memory)
