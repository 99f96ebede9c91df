"""Everyone who plays in a run: its learners, and the policies that stay as they are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tutelage.agents import load_agent
from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import PlayerGroup, Source
from tutelage.core.acting import Weights
from tutelage.core.errors import UsageError
from tutelage.core.extras import from_the_env
from tutelage.core.roles import Spaces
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
from tutelage.util.backend import require_memory
from tutelage.util.code import Code
from tutelage.util.gc_paused import gc_paused


@dataclass(frozen=True)
class RunPlayers:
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
            if isinstance(policy := assignment.plays, Code):
                fixed = fixed.joined(_frozen(policy, assignment.players, config, factory, resumed, trusted))
        shared: dict[str, Any] = {}
        learners = {
            name: _learner(name, players, learning, factory, stack, resumed, trusted, shared)
            for name, (players, learning) in learning_groups(config.roles).items()
        }
        env_extras = {name for learner in learners.values() for name in from_the_env(learner.extras)}
        return cls(config, factory, learners, fixed, tuple(sorted(env_extras)))

    def asking_only(self, env_extras: Sequence[str]) -> "RunPlayers":
        """For a run that resumes, whose stored steps have room for no other extras."""
        return replace(self, env_extras=tuple(env_extras))

    def source(self) -> Source:
        """The source of the training rollouts, whose steps carry the extras that the learners have declared."""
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
        for learner in self.learners.values():
            on_host.update(learner.buffer_needs)
            on_device.update(learner.network_needs)
            on_device |= Counter({"learning (lower --envs, --rollout-steps or --batch-size)": learner.compile()})
        require_memory(on_host, on_device)

    def policies(self, steps: int) -> PolicySet:
        progress, groups = steps / self.config.run.schedule_length, {}
        for name, (players, learning) in learning_groups(self.config.roles).items():
            learner, role = self.learners[name], self.factory.specs.players[players[0]]
            groups[name] = LoadedPolicy(learning.agent, learner.agent, learner.policy, progress, role, players)
        policies = self.fixed.joined(PolicySet(groups))
        return replace(
            policies, step=steps, reward_digest=self.factory.env_info.reward_digest, env_extras=self.env_extras
        )

    def weights(self, progress: float) -> dict[str, Weights]:
        return self.fixed.weights() | {name: learner.weights(progress) for name, learner in self.learners.items()}

    def guides(self) -> Iterator[tuple[str, Guide]]:
        return ((name, guide) for name, learner in self.learners.items() for guide in learner.guides.values())

    def labelled(self, metrics: dict[str, float], group: str) -> dict[str, float]:
        return {f"{name}/{group}": value for name, value in metrics.items()} if self.factory.specs.is_game else metrics

    def give_head_start(self) -> None:
        """What a new run takes from others: weights, and experience."""
        for name, (players, learning) in learning_groups(self.config.roles).items():
            learner, run = self.learners[name], learning.run
            if run.init_from:
                header, arrays = policy_file.contents(policy_file.locate(run.init_from))
                try:
                    group = stored_group(header, players[0])
                    theirs = Spaces.from_description(header["groups"][group]["spaces"])
                    if difference := learner.agent.spaces.mismatch(theirs):
                        raise UsageError(f"It does not fit: {difference}.")
                    learner.adopt(under(group, arrays), theirs.observation)
                except UsageError as error:
                    raise UsageError(
                        f"--init-from {run.init_from} needs the same agent, spaces and network settings. {error}"
                    ) from None
            if isinstance(learner.buffer, ReplayBuffer) and (sources := learner.buffer.settings.preload):
                learner.buffer.preload(preloaded_rows(sources, players[0], self.factory))


def _frozen(
    policy: Code,
    players: tuple[str, ...],
    config: RunConfig,
    factory: EnvFactory,
    resumed: RunFolder | None,
    trusted: bool,
) -> PolicySet:
    """A run's own policy file has its frozen players too, so it resumes with them whatever became of their source."""
    if resumed and resumed.policy.exists():
        return policy_file.read(resumed.policy, trusted, config.codes).seated(players, factory.specs, resumed)
    return policy_file.fixed(policy, players, factory, trusted)


def _learner(
    name: str,
    players: tuple[str, ...],
    learning: LearnerConfig,
    factory: EnvFactory,
    stack: ExitStack,
    resumed: RunFolder | None,
    trusted: bool,
    shared: dict[str, Any],
) -> Learner:
    run, spaces = learning.run, factory.spaces_of(players[0])
    # To an agent, each of its players in each copy is one more stream.
    settings = learning.settings.model_copy(update={"envs": learning.settings.envs * len(players)})
    borrow = partial(policy_file.borrow, player=players[0], factory=factory, trusted=trusted)
    classes = learning.guide_classes()
    bounds = [np.inf, *(guide.reward_bound for guide in classes.values() if guide.reward_bound is not None)]
    folder = resumed.guides / name if resumed else None
    context = GuideContext(run.schedule_length, settings, spaces, players, factory, bounds[-1], borrow, folder, shared)
    guides = {}
    for guide_name, guide_class in classes.items():
        guides[guide_name] = stack.enter_context(closing(guide_class(learning.guide_settings[guide_name], context)))
    make_agent = partial(load_agent(learning.agent), settings, spaces)
    env_extras = factory.specs.extras_of(factory.specs.players[players[0]])
    return Learner(make_agent, run.seed, name, run.steps, guides, env_extras)
