"""An agent's `init` and `learn`, compiled. The state is a flat list, because taking modules apart is slow."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.core.acting import as_seen
from tutelage.core.agent import Agent
from tutelage.core.compiling import repeatable
from tutelage.core.guidance import Augment
from tutelage.core.keys import KEY_KIND
from tutelage.core.replayed import ERRORS
from tutelage.core.rollout import Array, Rollout
from tutelage.core.statistics import LOSSES, counted

MOST_KEPT = 32

_kept: dict[tuple, "CompiledUpdate"] = {}


class CompiledUpdate:
    def __init__(self, agent: Agent, augments: Sequence[Augment] = ()) -> None:
        self._agent, self._augments = agent, augments
        self.metric_names: list[str] = []
        self.aliases: list[list[int]] = []
        """For each array of the state, those that start as the very same one, as a target network's do."""
        # It runs once, so optimising it would take longer than it saves.
        self.init = repeatable(self._init, xla_backend_optimization_level=0)
        self.update = repeatable(self._learn)
        with jax.disable_jit(False):
            self.shapes = self.init.eval_shape(np.zeros(2, np.uint32))
        self.structure = jax.tree.structure(self.shapes)

    @classmethod
    def of(cls, agent: Agent, guided: bool, augments: Sequence[Augment]) -> "CompiledUpdate":
        """Players with separate weights, and later runs in this process, reuse one that cannot have changed."""
        network = agent.settings.network
        if guided or augments or not type(agent).__module__.startswith("tutelage.") or (network and network.imports):
            return cls(agent, augments)
        key = (type(agent), agent.settings.model_dump_json(), json.dumps(agent.spaces.description))
        _kept[key] = _kept.pop(key) if key in _kept else cls(agent)
        if len(_kept) > MOST_KEPT:
            del _kept[next(iter(_kept))]
        return _kept[key]

    def _init(self, key: Array) -> Any:
        state = self._agent.init(jax.random.wrap_key_data(key, impl=KEY_KIND))
        leaves = jax.tree.leaves(state)
        self.aliases = [[place for place, other in enumerate(leaves) if other is leaf] for leaf in leaves]
        return state

    def _learn(
        self, leaves: list[Array], experience: Rollout, key: Array, progress: Array
    ) -> tuple[list, Array, Array]:
        """The next state; the metrics, followed by whether all is sound; and any errors for priorities."""

        def one_batch(state: Any, inputs: tuple[Rollout, Array]) -> tuple[Any, tuple[Array, Array]]:
            batch, key = as_seen(inputs[0]), inputs[1]
            for augment in self._augments:
                key, own = jax.random.split(key)
                batch = batch._replace(steps=augment(batch.steps, own))
            state, metrics = self._agent.learn(state, batch, key, progress)
            errors = metrics.pop(ERRORS, None)
            self.metric_names = list(metrics)
            return state, (jnp.array(list(metrics.values()), jnp.float32), errors)

        if experience.actions.ndim == 3:
            experience = jax.tree.map(lambda array: array[None], experience)
        keys = jax.random.split(jax.random.wrap_key_data(key, impl=KEY_KIND), len(experience.actions))
        state = jax.tree.unflatten(self.structure, leaves)
        state, (values, errors) = jax.lax.scan(one_batch, state, (experience, keys))
        # Whatever goes wrong in an optimiser or a target network shows in these within the same call or the next.
        losses = values[:, np.flatnonzero([name.startswith(LOSSES) for name in self.metric_names])]
        sound = jnp.stack([jnp.isfinite(array).all() for array in (losses, *jax.tree.leaves(state.policy))]).all()
        sums, counts = counted(self.metric_names, values).sum(1)
        return jax.tree.leaves(state), jnp.append(sums / counts, sound), None if experience.weights is None else errors
