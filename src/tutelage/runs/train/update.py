"""An agent's `init` and `learn`, compiled.

Tracing them has no side effects. Whatever only a trace can tell, such as the names of the metrics, is a static part of
the result. The state is a flat list of arrays, because taking modules apart at every call is slow.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.core.acting import as_seen
from tutelage.core.agent import Agent
from tutelage.core.compiling import agent_identity, repeatable
from tutelage.core.guidance import Guidance
from tutelage.core.replayed import ERRORS
from tutelage.core.rollout import Array, Rollout
from tutelage.core.statistics import LOSSES, counted
from tutelage.guides.guide import Guide
from tutelage.util.jax_setup.jax_settings import KEY_KIND
from tutelage.util.jax_setup.program_cache import CachedProgram

MOST_REUSED = 32

_reusable: dict[tuple, "CompiledUpdate"] = {}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class InitResult:
    state: Any
    aliases: tuple[tuple[int, ...], ...] = field(metadata={"static": True})
    """For each array of the state, those that start as the very same one, as a target network's do."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UpdateResult:
    leaves: list[Array]
    """The next state."""
    numbers: Array
    """The mean of each metric, followed by whether the losses and the policy are all finite."""
    errors: Array | None
    """The errors that set the priorities of prioritised replay."""
    metric_names: tuple[str, ...] = field(metadata={"static": True})
    unused_losses: tuple[tuple[str, str], ...] = field(metadata={"static": True})
    """Each guide whose loss the agent never asked for, with the kind of agent that it needs."""


def guidance_from(guides: Mapping[str, Guide]) -> Guidance:
    on_policy = {name: guide.policy_loss for name, guide in guides.items() if guide.policy_loss}
    on_features = {name: guide.feature_loss for name, guide in guides.items() if guide.feature_loss}
    return Guidance(on_policy, on_features)


class CompiledUpdate:
    """An agent's compiled calls. If `stacked`, `learn` takes a stack of batches, and learns from one after another."""

    def __init__(
        self,
        make_agent: Callable[[Guidance], Agent],
        guides: Mapping[str, Guide],
        stacked: bool,
        identity: tuple | None,
    ) -> None:
        self._make_agent = make_agent
        self._guides = guides
        self._stacked = stacked
        self._traced_init = jax.jit(self._init)
        # It runs once, so optimising it would take longer than it saves.
        self.init = repeatable(self._initial_leaves, identity, xla_backend_optimization_level=0)
        self.learn = repeatable(self._learn, identity)
        with jax.disable_jit(False):
            initial = self._traced_init.eval_shape(np.zeros(2, np.uint32))
        self.shapes = initial.state
        self.aliases = initial.aliases
        self.structure = jax.tree.structure(self.shapes)

    def compile(self, *arguments: Any) -> jax.stages.Compiled:
        """Compiles `learn` ahead of its first call."""
        if isinstance(self.learn, CachedProgram):
            return self.learn.compiled(*arguments)
        return self.learn.lower(*arguments).compile()

    def _initial_leaves(self, key: Array) -> list[Array]:
        return jax.tree.leaves(self._traced_init(key).state)

    def _init(self, key: Array) -> InitResult:
        agent = self._make_agent(guidance_from(self._guides))
        state = agent.init(jax.random.wrap_key_data(key, impl=KEY_KIND))
        leaves = jax.tree.leaves(state)
        aliases = tuple(tuple(index for index, other in enumerate(leaves) if other is leaf) for leaf in leaves)
        return InitResult(state, aliases)

    def _learn(self, leaves: list[Array], experience: Rollout, key: Array, progress: Array) -> UpdateResult:
        def learn_from_batch(state: Any, inputs: tuple[Rollout, Array]) -> tuple[Any, UpdateResult]:
            batch, key = inputs
            batch = as_seen(batch)
            for guide in self._guides.values():
                if guide.augment:
                    key, augment_key = jax.random.split(key)
                    batch = batch._replace(steps=guide.augment(batch.steps, augment_key))
            guidance = guidance_from(self._guides)  # a new one, since it notes which losses are asked for
            state, metrics = self._make_agent(guidance).learn(state, batch, key, progress)
            errors = metrics.pop(ERRORS, None)
            values = jnp.array(list(metrics.values()), jnp.float32)
            return state, UpdateResult([], values, errors, tuple(metrics), tuple(guidance.unused.items()))

        batches = experience if self._stacked else jax.tree.map(lambda array: array[None], experience)
        keys = jax.random.split(jax.random.wrap_key_data(key, impl=KEY_KIND), len(batches.actions))
        state = jax.tree.unflatten(self.structure, leaves)
        state, each = jax.lax.scan(learn_from_batch, state, (batches, keys))

        # Whatever goes wrong in an optimiser or a target network shows in these within the same call or the next.
        losses = each.numbers[:, np.flatnonzero([name.startswith(LOSSES) for name in each.metric_names])]
        # Only a finite number times 0 is 0, and XLA sums numbers many times faster than it does truth values.
        is_finite = sum((array * 0).sum() for array in (losses, *jax.tree.leaves(state.policy))) == 0
        sums, counts = counted(each.metric_names, each.numbers).sum(1)
        numbers = jnp.append(sums / counts, is_finite)
        errors = None if batches.weights is None else each.errors
        return UpdateResult(jax.tree.leaves(state), numbers, errors, each.metric_names, each.unused_losses)


def compiled_update(
    make_agent: Callable[[Guidance], Agent], guides: Mapping[str, Guide], stacked: bool
) -> CompiledUpdate:
    """Returns an agent's update. Other players and later runs in this process reuse one that cannot have changed."""
    guides = {name: guide for name, guide in guides.items() if guide.is_in_the_update}
    identity = None if guides else agent_identity(make_agent(Guidance()))
    if identity is None:
        return CompiledUpdate(make_agent, guides, stacked, identity)
    key = identity, jax.config.values["jax_disable_jit"], str(jax.config.values["jax_default_device"])
    _reusable[key] = _reusable.pop(key) if key in _reusable else CompiledUpdate(make_agent, guides, stacked, identity)
    if len(_reusable) > MOST_REUSED:
        del _reusable[next(iter(_reusable))]
    return _reusable[key]
