"""One group's agent with its state, its guides and its buffer, and the guard against divergence."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import jax
import numpy as np

from tutelage.core.acting import Actor, Weights
from tutelage.core.agent import Agent, Policy
from tutelage.core.errors import TutelageError, UsageError
from tutelage.core.extras import EnvExtra, Extras, merged_extras, replayed
from tutelage.core.guidance import Guidance
from tutelage.core.keys import Keys
from tutelage.core.roles import UNEVEN
from tutelage.core.rollout import Rollout, Tree
from tutelage.core.scaling import Scaling
from tutelage.core.settings import EpisodeSettings, ReplaySettings
from tutelage.core.spaces import Space
from tutelage.core.statistics import LOSSES, Moments
from tutelage.core.trees import Arrays, byte_size, from_arrays, prefixed, to_arrays, under
from tutelage.guides import guide_title
from tutelage.guides.guide import Guide, Turn
from tutelage.guides.state import conformed, copied
from tutelage.nets.normalizer import Normalizer, map_normalizers
from tutelage.replay.buffer import Buffer, ChunkStore
from tutelage.replay.episode_buffer import EpisodeBuffer
from tutelage.replay.replay_buffer import ReplayBuffer
from tutelage.runs.store import migrations
from tutelage.runs.train.update import UpdateResult, compiled_update, guidance_from
from tutelage.util.files import FORMAT
from tutelage.util.jax_setup.backend import require_memory, running_thread
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

MOST_DIVERGED_IN_A_ROW = 5
ADOPTED_SAMPLES = 20_000
"""The number of samples that the running statistics of an adopted policy count for."""


class DivergedError(TutelageError):
    """Several updates in a row gave numbers that are not finite."""


class AnnotatedRollout(NamedTuple):
    """A rollout as the guides left it, with their next states and their metrics."""

    rollout: Rollout
    states: dict[str, Tree]
    metrics: dict[str, float]


class Learner:
    """An agent in training. `env_extras` are the extras that the environment's steps always carry."""

    def __init__(
        self,
        make: Callable[[Guidance], Agent],
        seed: int,
        group: str,
        steps: int,
        guides: Mapping[str, Guide],
        env_extras: Extras,
    ) -> None:
        self.agent = make(guidance_from(guides))
        own_extras = getattr(self.agent, "extras", {})
        self.extras = merged_extras(*(guide.extras for guide in guides.values()), own_extras)
        """All that the agent and its guides declare."""
        acted_extras = {name: extra for name, extra in own_extras.items() if not isinstance(extra, EnvExtra)}
        self.guides = guides
        self.diverged = 0
        """Updates thrown away since the last sound one."""
        self._keys = Keys(seed, f"learn {group}")
        self._guide_keys = {name: Keys(seed, f"{name} {group}") for name in guides}
        self._guide_states = {name: copied(guide.initial_state()) for name, guide in guides.items()}
        self._calls = 0
        is_compiled = not jax.config.values["jax_disable_jit"]  # a debugger is to find the update in its own thread
        self._thread = running_thread() if self.agent.settings.overlap and is_compiled else None
        self._started: Future[UpdateResult] | None = None
        buffer_class = _buffer_class(self.agent)
        self._update = compiled_update(make, guides, buffer_class.stacks)
        self._shapes, self._structure = self._update.shapes, self._update.structure
        numbered = jax.tree.unflatten(self._structure, range(len(jax.tree.leaves(self._shapes))))
        self._policy_places = jax.tree.leaves(numbered.policy)
        self.actor = Actor(self.agent, self._shapes.policy, greedy=False, extras=acted_extras)
        stored_extras = replayed(merged_extras(env_extras, self.extras))
        if buffer_class is ReplayBuffer:
            self.buffer: Buffer = ReplayBuffer(self.actor, stored_extras, seed, list(guides.values()))
        else:
            self.buffer = buffer_class(self.actor, stored_extras)
        self.buffer_needs = self.buffer.memory_needs(steps)
        self.network_needs = {f"the networks (lower {option('hidden')})": 3 * byte_size(self._shapes)}
        require_memory(self.buffer_needs, self.network_needs)
        with jax.disable_jit(False):
            leaves = self._update.init(Keys(seed, f"init {group}")[0])
        # Through the host, as after a resume, so that the first update sees the same kind of arrays as later ones.
        self._leaves = [jax.device_put(np.asarray(leaf)) for leaf in leaves]

    def weights(self, progress: float) -> Weights:
        return Weights([self._leaves[place] for place in self._policy_places], np.float32(progress))

    @property
    def policy(self) -> Policy:
        return jax.tree.unflatten(self._structure, self._leaves).policy

    def adopt(self, arrays: Mapping[str, np.ndarray], space: Space) -> None:
        """Takes the weights of a policy that was trained in `space`, also into target networks.

        The optimiser stays fresh, and the policy's running statistics soon give way to this run's own.
        """
        own = self.agent.spaces.observation
        policy = from_arrays(map_normalizers(lambda _: Normalizer(space), self.policy), arrays)
        policy = map_normalizers(lambda normalizer: normalizer.measured_in(own), policy)
        policy = jax.tree.map(_forgetful, policy, is_leaf=lambda node: isinstance(node, Moments | Scaling))
        adopted = dict(zip(self._policy_places, jax.tree.leaves(policy), strict=True))
        for place, aliases in enumerate(self._update.aliases):
            self._leaves[place] = next((adopted[alias] for alias in aliases if alias in adopted), self._leaves[place])

    def annotate(self, rollout: Rollout, steps: int, turn: int) -> AnnotatedRollout:
        """Returns what the guides make of a turn's rollout. Nothing here changes until that is learnt from."""
        states = {}
        metrics: dict[str, float] = {}
        for name, guide in self.guides.items():
            now = Turn(steps, self._guide_keys[name][turn])
            before = self._guide_states[name]
            state, rollout, numbers = guide.annotate(copied(before), rollout, now)
            states[name] = conformed(state, before, guide_title(name))
            metrics |= numbers
        carried = rollout.steps.extras or {}
        if missing := self.buffer.extras.keys() - carried.keys():
            name = min(missing)
            raise UsageError(f"A guide declares the extra {name}, so its `annotate` must add that to the steps.")
        steps_to_learn = rollout.steps._replace(extras={name: carried[name] for name in self.buffer.extras} or None)
        return AnnotatedRollout(rollout._replace(steps=steps_to_learn), states, metrics)

    def start_learning(self, progress: float) -> None:
        """With `overlap`, starts the next update in a thread. Nothing here changes until `learn` takes its result."""
        self._started = None
        if self._thread and (experience := self.buffer.due(progress)) is not None:
            self._started = self._thread.submit(self._updated, experience, progress)

    def learn(self, annotated: AnnotatedRollout, steps: int, progress: float) -> list[dict[str, float]]:
        """Takes a rollout of `steps` steps, learns whatever is due, and returns the metrics of each call.

        With `overlap`, what is due comes from the rollouts before this one, once the first update has been made.
        """
        self._guide_states = annotated.states
        metrics = [annotated.metrics]
        lags = self.agent.settings.overlap and self._calls > 0
        if not lags:
            self.buffer.add(annotated.rollout, steps)
        if self._started:
            metrics.append(self._keep(self._started.result()))
            self._started = None
        while (experience := self.buffer.due(progress)) is not None:
            metrics.append(self._keep(self._updated(experience, progress)))
        if lags:
            self.buffer.add(annotated.rollout, steps)
        return metrics

    def _updated(self, experience: Rollout, progress: float) -> UpdateResult:
        return self._update.learn(self._leaves, experience, self._keys[self._calls], np.float32(progress))

    def _keep(self, result: UpdateResult) -> dict[str, float]:
        """Takes on an update's state, unless it is not finite, and returns its metrics."""
        self._calls += 1
        *values, is_finite = np.asarray(result.numbers).tolist()
        metrics = dict(zip(result.metric_names, values, strict=True))
        self.buffer.learnt(result.errors if is_finite else None)
        if is_finite:
            self._leaves = result.leaves
            self.diverged = 0
            return metrics

        self.diverged += 1
        broken = [name for name, value in metrics.items() if name.startswith(LOSSES) and not np.isfinite(value)]
        culprits = ", ".join(broken) or "weights"
        if self.diverged >= MOST_DIVERGED_IN_A_ROW:
            raise DivergedError(
                f"Learning diverged: {self.diverged} updates in a row gave numbers that are not finite "
                f"({culprits}). None was kept. Try a lower {option('learning_rate')}, or smaller rewards."
            )
        logger.warning("An update gave numbers that are not finite (%s) and was thrown away.", culprits)
        return {}

    def snapshot(self, chunks: ChunkStore) -> Arrays:
        state = jax.tree.unflatten(self._structure, self._leaves)
        arrays = prefixed("state", to_arrays(state)) | prefixed("feed", self.buffer.snapshot(chunks))
        arrays |= prefixed("guides", to_arrays(self._guide_states))
        return arrays | {"calls": np.array(self._calls), "format": np.array(FORMAT)}

    def restore(self, snapshot: Mapping[str, np.ndarray], chunks: ChunkStore) -> None:
        snapshot = migrations.learner(snapshot, self.agent.spaces)
        self._leaves = jax.tree.leaves(from_arrays(self._shapes, under("state", snapshot)))
        self._guide_states = from_arrays(self._guide_states, under("guides", snapshot))
        self._calls = int(snapshot["calls"])
        self.buffer.restore(under("feed", snapshot), chunks)

    def compile(self) -> int:
        """Compiles the learning call, and returns the bytes of its scratch memory."""
        arguments = (jax.tree.leaves(self._shapes), self.buffer.example(), self._keys[0], np.float32(0))
        if any(guide.is_in_the_update for guide in self.guides.values()):
            with jax.disable_jit(False):
                unused_losses = self._update.learn.eval_shape(*arguments).unused_losses
            for name, need in unused_losses:
                raise UsageError(f"{guide_title(name)} needs an agent {need}, which this one is not.")
        if jax.config.values["jax_disable_jit"]:
            return 0
        return getattr(self._update.compile(*arguments).memory_analysis(), "temp_size_in_bytes", 0)


def _forgetful(node: Tree) -> Tree:
    if isinstance(node, Moments):
        return node._replace(seen=node.seen.clip(max=ADOPTED_SAMPLES))
    return node.forgetful(ADOPTED_SAMPLES) if isinstance(node, Scaling) else node


def _buffer_class(agent: Agent) -> type[Buffer]:
    """Returns the kind of buffer that an agent learns from, which the class of its settings says."""
    if isinstance(agent.settings, ReplaySettings):
        if agent.spaces.has_gaps and agent.settings.looks_back:
            settings = f"{option('memory')} or {option('frame_stack')}"
            raise UsageError(f"An agent with replay cannot have {settings} in {UNEVEN}. Use ppo.")
        return ReplayBuffer
    return EpisodeBuffer if isinstance(agent.settings, EpisodeSettings) else Buffer
