"""Everyone who plays in a run: its learners, and the policies that stay as they are."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tutelage.agents import load_agent
from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import Episodes, PlayerGroup, Source
from tutelage.core.acting import Weights
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.extras import InfoNumber, from_the_env
from tutelage.core.trees import under
from tutelage.guides.guide import Guide, GuideContext
from tutelage.replay.replay_buffer import ReplayBuffer
from tutelage.runs.config.config import RunConfig
from tutelage.runs.config.roles import learning_groups
from tutelage.runs.config.schema import LearnerConfig
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import LoadedPolicy, PolicySet
from tutelage.runs.store.folder import RunFolder
from tutelage.runs.train.learner import Learner
from tutelage.runs.train.preloading import preloaded_rows, stored_group
from tutelage.util.code import Code
from tutelage.util.gc_paused import gc_paused
from tutelage.util.jax_setup.backend import require_memory
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunPlayers:
    """A learner for each set of weights, and the fixed policies."""

    config: RunConfig
    factory: EnvFactory
    learners: dict[str, Learner]
    fixed: PolicySet
    env_extras: tuple[str, ...]
    """The names of the extras that the environment is asked for."""

    @classmethod
    @gc_paused()
    def gather(
        cls, config: RunConfig, factory: EnvFactory, stack: ExitStack, resumed: RunFolder | None, trusted: bool
    ) -> "RunPlayers":
        fixed = PolicySet(action_repeat=config.run.action_repeat)
        for assignment in config.roles.values():
            if not isinstance(assignment.plays, Code):
                continue
            if resumed and resumed.policy.exists():  # the file has the fixed players, whatever became of their source
                stored = policy_file.read(resumed.policy, trusted, config.codes)
                fixed = fixed.joined(stored.assigned_to(assignment.players, factory.specs, resumed))
            else:
                fixed = fixed.joined(policy_file.fixed(assignment.plays, assignment.players, factory, trusted))
        shared: dict[str, Any] = {}
        learners = {
            name: _learner(name, players, learner_config, factory, stack, resumed, trusted, shared)
            for name, (players, learner_config) in learning_groups(config.roles).items()
        }
        env_extras = {name for learner in learners.values() for name in from_the_env(learner.extras)}
        return cls(config, factory, learners, fixed, tuple(sorted(env_extras)))

    def source(self) -> Source:
        """Returns the source of the training rollouts, whose steps carry the extras that the learners declared."""
        factory = self.factory
        policy_mapping = dict(self.policies(0).policy_mapping(greedy=False))
        for name, learner in self.learners.items():
            players = policy_mapping[name].players
            policy_mapping[name] = PlayerGroup(players, learner.actor)
            extras = {key: extra for key, extra in learner.extras.items() if key in self.env_extras}
            factory = factory.with_extras(factory.specs.players[players[0]], extras)
        return factory.source(policy_mapping, self.config.copies, self.config.env.name)

    @gc_paused()
    def compile(self) -> None:
        """Compiles learning now, so that a run which cannot fit is refused before it starts."""
        on_host, on_device = Counter[str](), Counter[str]()
        scratch = f"learning (lower {option('envs')}, {option('rollout_steps')} or {option('batch_size')})"
        for learner in self.learners.values():
            on_host.update(learner.buffer_needs)
            on_device.update(learner.network_needs)
            on_device |= Counter({scratch: learner.compile()})
        require_memory(on_host, on_device)

    def policies(self, steps: int) -> PolicySet:
        progress = steps / self.config.run.schedule_length
        groups = {}
        for name, (players, learner_config) in learning_groups(self.config.roles).items():
            learner = self.learners[name]
            role = self.factory.specs.players[players[0]]
            groups[name] = LoadedPolicy(learner_config.agent, learner.agent, learner.policy, progress, role, players)
        policies = self.fixed.joined(PolicySet(groups))
        digest = self.factory.env_info.reward_digest
        return replace(policies, step=steps, reward_digest=digest, env_extras=self.env_extras)

    def weights(self, progress: float) -> dict[str, Weights]:
        return self.fixed.weights() | {name: learner.weights(progress) for name, learner in self.learners.items()}

    def guides(self) -> Iterator[tuple[str, Guide]]:
        return ((name, guide) for name, learner in self.learners.items() for guide in learner.guides.values())

    def warn_of_absent_info(self, episodes: Episodes) -> None:
        """Names the keys of info that some learner reads and that none of these episodes has had."""
        present = [name.removeprefix("info/") for name in episodes if name.startswith("info/")]
        extras = [extra for learner in self.learners.values() for extra in learner.extras.values()]
        for key in sorted({extra.key for extra in extras if isinstance(extra, InfoNumber)}):
            if not any(name == key or name.endswith(f"/{key}") for name in present):
                logger.warning("No episode so far has had %s in its info.%s", key, suggestion(key, present))

    def labelled(self, metrics: dict[str, float], group: str) -> dict[str, float]:
        return {f"{name}/{group}": value for name, value in metrics.items()} if self.factory.specs.is_game else metrics

    def warm_start(self) -> None:
        """Gives a new run the weights of `init_from` and the experience of `preload`."""
        for name, (players, learner_config) in learning_groups(self.config.roles).items():
            learner = self.learners[name]
            if init_from := learner_config.run.init_from:
                header, arrays = policy_file.contents(policy_file.locate(init_from))
                try:
                    group, theirs = stored_group(header, players[0])
                    if difference := learner.agent.spaces.mismatch(theirs):
                        raise UsageError(f"It does not fit: {difference}.")
                    learner.adopt(under(group, arrays), theirs.observation)
                except UsageError as error:
                    setting = option("init_from", init_from)
                    raise UsageError(f"{setting} needs the same agent, spaces and network settings. {error}") from None
            if isinstance(learner.buffer, ReplayBuffer) and (sources := learner.buffer.settings.preload):
                learner.buffer.preload(preloaded_rows(sources, players[0], self.factory))


def _learner(
    name: str,
    players: tuple[str, ...],
    config: LearnerConfig,
    factory: EnvFactory,
    stack: ExitStack,
    resumed: RunFolder | None,
    trusted: bool,
    shared: dict[str, Any],
) -> Learner:
    run = config.run
    spaces = factory.spaces_of(players[0])
    # To an agent, each of its players in each copy is one more stream.
    settings = config.settings.model_copy(update={"envs": config.settings.envs * len(players)})
    borrow = partial(policy_file.borrow, player=players[0], factory=factory, trusted=trusted)
    classes = config.guide_classes()
    bounds = [np.inf, *(guide.reward_bound for guide in classes.values() if guide.reward_bound is not None)]
    folder = resumed.guides / name if resumed else None
    context = GuideContext(run.schedule_length, settings, spaces, players, factory, bounds[-1], borrow, folder, shared)
    guides = {}
    for guide_name, guide_class in classes.items():
        guides[guide_name] = stack.enter_context(closing(guide_class(config.guide_settings[guide_name], context)))
    make_agent = partial(load_agent(config.agent), settings, spaces)
    env_extras = factory.specs.extras_of(factory.specs.players[players[0]])
    return Learner(make_agent, run.seed, name, run.steps, guides, env_extras)
