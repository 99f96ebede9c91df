"""One role's agent with its state: the compiled learning call, and the guard against divergence."""

import logging
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.collect.table import as_steps, record_dtype
from tutelage.core.acting import Actor, Weights, as_seen
from tutelage.core.agent import Agent, Policy
from tutelage.core.errors import TutelageError
from tutelage.core.keys import KEY_KIND, Keys
from tutelage.core.rollout import Array, Rollout
from tutelage.core.trees import Arrays, byte_size, from_arrays, prefixed, to_arrays, under
from tutelage.runs.backend import require_memory

logger = logging.getLogger(__name__)

MOST_DIVERGED_IN_A_ROW = 5


class DivergedError(TutelageError):
    pass


class Learner:
    """The state is held as a flat list, because taking modules apart at every call is slow."""

    def __init__(self, agent: Agent, seed: int, role: str) -> None:
        self.agent = agent
        self.diverged = 0
        """Updates thrown away since the last sound one."""
        self._keys = Keys(seed, f"learn {role}")
        self._calls = 0
        self._metric_names: list[str] = []

        init = jax.jit(lambda key: agent.init(jax.random.wrap_key_data(key, impl=KEY_KIND)))
        init_key = Keys(seed, f"init {role}")[0]
        with jax.disable_jit(False):
            self._blueprint = init.eval_shape(init_key)
        self._structure = jax.tree.structure(self._blueprint)
        numbered = jax.tree.unflatten(self._structure, range(len(jax.tree.leaves(self._blueprint))))
        self._policy_places = jax.tree.leaves(numbered.policy)
        self._update = self._prepared()
        with jax.disable_jit(False):
            self._leaves = jax.tree.leaves(from_arrays(self._blueprint, to_arrays(init(init_key))))

    def actor(self, greedy: bool) -> Actor:
        return Actor(self.agent, self._blueprint.policy, greedy)

    def weights(self, progress: float) -> Weights:
        return Weights([self._leaves[place] for place in self._policy_places], np.float32(progress))

    @property
    def policy(self) -> Policy:
        return jax.tree.unflatten(self._structure, self._leaves).policy

    def adopt(self, policy: Mapping[str, np.ndarray]) -> None:
        """Takes another policy's weights, keeping a fresh optimiser."""
        for place, leaf in zip(self._policy_places, jax.tree.leaves(from_arrays(self.policy, policy)), strict=True):
            self._leaves[place] = leaf

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        leaves, numbers = self._update(self._leaves, rollout, self._keys[self._calls], np.float32(progress))
        self._calls += 1
        *values, sound = np.asarray(numbers).tolist()
        metrics = dict(zip(self._metric_names, values, strict=True))
        if sound:
            self._leaves, self.diverged = leaves, 0
            return metrics

        self.diverged += 1
        culprits = ", ".join(name for name, value in metrics.items() if not np.isfinite(value)) or "weights"
        if self.diverged >= MOST_DIVERGED_IN_A_ROW:
            raise DivergedError(
                f"Learning diverged: {self.diverged} updates in a row gave numbers that are not finite "
                f"({culprits}). None was kept. Try a lower --learning-rate, or smaller rewards."
            )
        logger.warning("An update gave numbers that are not finite (%s) and was thrown away.", culprits)
        return {}

    def snapshot(self) -> Arrays:
        state = jax.tree.unflatten(self._structure, self._leaves)
        return prefixed("state", to_arrays(state)) | {"calls": np.array(self._calls)}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._leaves = jax.tree.leaves(from_arrays(self._blueprint, under("state", snapshot)))
        self._calls = int(snapshot["calls"])

    def _learn(self, leaves: list[Array], rollout: Rollout, key: Array, progress: Array) -> tuple[list[Array], Array]:
        state = jax.tree.unflatten(self._structure, leaves)
        state, metrics = self.agent.learn(
            state, as_seen(rollout), jax.random.wrap_key_data(key, impl=KEY_KIND), progress
        )
        self._metric_names = list(metrics)
        leaves = jax.tree.leaves(state)
        values = jnp.array(list(metrics.values()), jnp.float32)
        sound = jnp.stack([jnp.isfinite(array).all() for array in (values, *leaves)]).all()
        return leaves, jnp.append(values, sound)

    def _prepared(self) -> Any:
        """Compiles the learning call now, so that a run which cannot fit in memory is refused before it starts."""
        settings, spaces = self.agent.settings, self.agent.spaces
        rows = (settings.rollout_steps + 1, settings.envs)
        needs = {
            "rollouts (lower --envs or --rollout-steps)": 3 * rows[0] * rows[1] * record_dtype(spaces).itemsize,
            "the networks (lower --hidden)": 3 * byte_size(self._blueprint),
        }
        require_memory(needs)
        if jax.config.values["jax_disable_jit"]:
            return self._learn

        one = as_steps(np.zeros((), record_dtype(spaces)), spaces)
        steps = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*rows, *x.shape), x.dtype), one)
        actions = jax.ShapeDtypeStruct((rows[0] - 1, rows[1], spaces.action.size), np.float32)
        memory = jax.eval_shape(lambda: self.actor(greedy=False).initial_memory(settings.envs))
        arguments = (
            jax.tree.leaves(self._blueprint),
            Rollout(steps, actions, memory),
            self._keys[0],
            np.float32(0),
        )
        compiled = jax.jit(self._learn).lower(*arguments).compile()
        scratch = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
        require_memory(needs | {"learning (lower --envs, --rollout-steps or --batch-size)": scratch}, on_device=True)
        return compiled
