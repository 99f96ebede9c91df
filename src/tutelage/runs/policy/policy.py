"""A trained policy, for use in the user's own program."""

import secrets
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tutelage.core.acting import ActorMemory, Weights, stack_frames
from tutelage.core.distributions import Distribution
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.keys import Keys
from tutelage.core.rollout import Array, Step
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import PolicySet
from tutelage.util.code import Code
from tutelage.util.jax_setup.backend import on_cpu
from tutelage.util.jax_setup.jax_settings import default_settings_briefly


class Gaussian(NamedTuple):
    """A continuous action's distribution in the environment's units, before it is cut to the bounds."""

    mean: np.ndarray
    std: np.ndarray


class Decision(NamedTuple):
    """The result of `act_batch`. Actions and probabilities are nested like the action space, batch axis first."""

    actions: Any
    memory: ActorMemory
    probabilities: Any
    values: np.ndarray


class Policy:
    """A trained policy, which takes observations and gives actions in the environment's own terms."""

    @on_cpu()
    def __init__(self, policies: PolicySet, seed: int | None = None, player: str | None = None) -> None:
        trained = policies.of(player)
        self.step = policies.step
        """The step of its run at which this policy was stored."""
        self.action_repeat = policies.action_repeat
        self.samples = policies.samples
        """Whether it samples its actions by default, as it does if the deterministic ones were found to get stuck."""
        self.spaces = trained.agent.spaces
        self._actor = trained.actor(greedy=True)
        self._act = {sample: jax.jit(trained.actor(not sample).__call__) for sample in (False, True)}
        self._weights = jax.device_put(trained.weights(), jax.devices("cpu")[0])
        self._compiled_prediction = jax.jit(self._prediction)
        self._keys = Keys(secrets.randbits(64) if seed is None else seed, "act")
        self._decisions = 0
        self._blank = self.initial_memory(1)
        self.reset()

    def reset(self) -> None:
        """Clears the memory. Call it at each episode's start."""
        self._memory = self._blank
        self._first = True
        self._action: np.ndarray | None = None
        self._repeats = 0

    def act(self, observation: Any, *, sample: bool | None = None, mask: Any = None) -> Any:
        """Returns the action, sampled or deterministic. Call it at every step: it repeats actions as trained."""
        step = self._single_step(observation, mask)
        holds = self._action is not None and self._repeats < self.action_repeat
        if holds and step.mask is not None:
            holds = self.spaces.action.allows(step.mask[0], np.asarray(self._action)[0])
        if not holds:
            self._memory, self._action = self._decide(self._memory, step, sample)
            self._first = False
            self._repeats = 0
        self._repeats += 1
        return self.spaces.action.decode(np.asarray(self._action))[0]

    def probabilities(self, observation: Any, *, mask: Any = None) -> Any:
        """Returns what `act` would choose among, nested like the action. It leaves the memory as it is."""
        distribution, _ = self._predict(self._memory, self._single_step(observation, mask))
        return jax.tree.map(lambda batch: batch[0], self._nested(distribution))

    def value(self, observation: Any, *, mask: Any = None) -> float:
        """Returns the discounted return that the agent expects from here. It leaves the memory as it is."""
        _, values = self._predict(self._memory, self._single_step(observation, mask))
        return float(values[0])

    @on_cpu()
    def initial_memory(self, count: int) -> ActorMemory:
        return self._actor.initial_memory(count)

    def act_batch(
        self,
        observations: Any,
        memory: ActorMemory | None = None,
        *,
        first: Any = False,
        sample: bool | None = None,
        mask: Any = None,
    ) -> Decision:
        """Returns a decision for each of a list of observations, or of a vectorized environment's batch of them.

        Pass the last decision's `memory`, or None at the start; `first` flags the rows whose episode
        has just begun. Repeating actions is left to the caller.
        """
        if not isinstance(observations, list):
            parts = {part.name: np.asarray(part.select(observations)) for part in self.spaces.observation.parts}
            if any(values.ndim == 0 for values in parts.values()):
                raise UsageError("act_batch takes a batch of observations. For one, use act.")
            rows = zip(*parts.values(), strict=True)
            observations = [self.spaces.observation.assemble(dict(zip(parts, row, strict=True))) for row in rows]
        count = len(observations)
        step = self._step(observations, mask, np.broadcast_to(np.asarray(first, bool) | (memory is None), count))
        memory = self.initial_memory(count) if memory is None else memory
        distribution, values = self._predict(memory, step)
        memory, actions = self._decide(memory, step, sample)
        nested = self.spaces.action.assemble(self.spaces.action.decode_parts(actions))
        return Decision(nested, memory, self._nested(distribution), values)

    def _decide(self, memory: ActorMemory, step: Step, sample: bool | None) -> tuple[ActorMemory, np.ndarray]:
        act = self._act[self.samples if sample is None else sample]
        self._decisions += 1
        with default_settings_briefly():
            memory, actions = act(self._weights, memory, step, self._keys[self._decisions])
        return memory, np.asarray(actions)

    def _predict(self, memory: ActorMemory, step: Step) -> tuple[Distribution, np.ndarray]:
        with default_settings_briefly():
            return jax.device_get(self._compiled_prediction(self._weights, memory, step))

    def _prediction(self, weights: Weights, memory: ActorMemory, step: Step) -> tuple[Distribution, Array]:
        _, distribution, value = self._actor.policy(weights).predict(memory.agent, stack_frames(memory.frames, step)[1])
        return distribution._replace(logits=distribution.probabilities()), value

    def _single_step(self, observation: Any, mask: Any) -> Step:
        return self._step([observation], None if mask is None else [mask], np.array([self._first]))

    def _step(self, observations: list, masks: Any, first: np.ndarray) -> Step:
        count = len(observations)
        parts = self.spaces.observation.parts
        arrays = {part.name: np.empty((count, *part.shape), part.stored_dtype) for part in parts}
        for part in parts:
            for row, observation in enumerate(observations):
                part.write(observation, arrays[part.name][row, ...])
            if not np.isfinite(arrays[part.name]).all():
                raise ContractError(f"{part.name} holds a number that is not finite")
        if masks is None and self.spaces.mask == "observation":
            masks = [observation["action_mask"] for observation in observations]
        if masks is None and self.spaces.mask:
            source = 'info["action_mask"]' if self.spaces.mask == "info" else "env.action_masks()"
            raise UsageError(f"This policy was trained with an action mask, so it needs one: mask={source}.")
        flags = None if masks is None else np.stack([self.spaces.action.flatten_mask(mask) for mask in masks])
        no = np.zeros(count, bool)
        return Step(arrays, np.zeros(count, np.float32), first, no, no, ~no, flags)

    def _nested(self, distribution: Distribution) -> Any:
        """Returns a distribution nested like the action space. Its `logits` must already be probabilities."""
        space = self.spaces.action
        probs, mean, log_std = distribution
        parts: dict[str, Any] = {}
        for part in space.parts:
            columns = space.columns[part.name]
            shape = (len(mean), *part.shape)
            if part.discrete:
                parts[part.name] = probs[:, columns, : max(part.levels)].reshape(*shape, -1)
            else:
                entries = slice(columns.start - len(space.choices), columns.stop - len(space.choices))
                centre, radius = space.scales[part.name]
                std = radius * np.exp(log_std[:, entries]).reshape(shape)
                parts[part.name] = Gaussian(centre + radius * mean[:, entries].reshape(shape), std)
        return space.assemble(parts)


def load(
    run: Path | str,
    *,
    player: str | None = None,
    best: bool = False,
    at: int | None = None,
    seed: int | None = None,
    trust: bool = False,
    agent: Any = None,
    network: Any = None,
) -> Policy:
    """Loads a policy from a run's folder or a policy file. It needs no environment.

    Where several policies were trained, `player` names a player or a role. `seed` fixes sampled actions. An agent or
    network class that has no importable name is given again, as `agent=` or `network=`.
    """
    given = {name: Code.given(value) for name, value in (("agent", agent), ("network", network)) if value}
    with on_cpu():
        return Policy(policy_file.read(policy_file.locate(run, best, at), trust, given=given), seed, player)
