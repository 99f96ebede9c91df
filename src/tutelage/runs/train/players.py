"""Everyone who plays in a run: its learners, and the policies that stay as they are."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tutelage.agents import load_agent
from tutelage.collect.factory import Environment
from tutelage.collect.source import Cast
from tutelage.core.acting import Weights
from tutelage.core.errors import UsageError
from tutelage.core.roles import Lineup, Spaces
from tutelage.core.trees import under
from tutelage.guides import GUIDES, load_guide
from tutelage.guides.guide import Context, Guide
from tutelage.replay.replay_buffer import Replay
from tutelage.runs.config.config import Config
from tutelage.runs.config.roles import Learning, learning_groups
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import Snapshot, Trained
from tutelage.runs.store import tensor_file
from tutelage.runs.store.folder import RunFolder
from tutelage.runs.train.learner import Learner
from tutelage.runs.train.preloading import preloaded_rows, stored_group
from tutelage.util.backend import require_memory
from tutelage.util.code import Code
from tutelage.util.gc_paused import uncollected


@dataclass(frozen=True)
class Company:
    config: Config
    lineup: Lineup
    learners: dict[str, Learner]
    fixed: Snapshot

    @classmethod
    @uncollected()
    def gather(
        cls, config: Config, environment: Environment, stack: ExitStack, resumed: RunFolder | None, trusted: bool
    ) -> "Company":
        fixed = Snapshot(action_repeat=config.run.action_repeat)
        for assignment in config.roles.values():
            if isinstance(policy := assignment.plays, Code):
                fixed = fixed.joined(_frozen(policy, assignment.players, config, environment, resumed, trusted))
        shared: dict[str, Any] = {}
        learners = {
            name: _learner(name, players, learning, environment, stack, resumed, trusted, shared)
            for name, (players, learning) in learning_groups(config.roles).items()
        }
        return cls(config, environment.lineup, learners, fixed)

    @uncollected()
    def compile(self) -> None:
        """Compiles learning now, so that a run which cannot fit is refused before it starts."""
        on_host, on_device = Counter[str](), Counter[str]()
        for learner in self.learners.values():
            on_host.update(learner.feed_needs)
            on_device.update(learner.network_needs)
            on_device |= Counter({"learning (lower --envs, --rollout-steps or --batch-size)": learner.compile()})
        require_memory(on_host, on_device)

    def snapshot(self, steps: int) -> Snapshot:
        progress, groups = steps / self.config.run.schedule_length, {}
        for name, (players, learning) in learning_groups(self.config.roles).items():
            learner, role = self.learners[name], self.lineup.players[players[0]]
            groups[name] = Trained(learning.agent, learner.agent, learner.policy, progress, role, players)
        return replace(self.fixed.joined(Snapshot(groups)), step=steps)

    def cast(self) -> Cast:
        return self.snapshot(0).cast(greedy=False)

    def weights(self, progress: float) -> dict[str, Weights]:
        return self.fixed.weights() | {name: learner.weights(progress) for name, learner in self.learners.items()}

    def guides(self) -> Iterator[tuple[str, Guide]]:
        return ((name, guide) for name, learner in self.learners.items() for guide in learner.guides.values())

    def labelled(self, metrics: dict[str, float], group: str) -> dict[str, float]:
        return {f"{name}/{group}": value for name, value in metrics.items()} if self.lineup.is_game else metrics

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
            if isinstance(learner.feed, Replay) and (sources := learner.feed.settings.preload):
                learner.feed.preload(preloaded_rows(sources, players[0], learner.agent.spaces, run.action_repeat))


def _frozen(
    policy: Code,
    players: tuple[str, ...],
    config: Config,
    environment: Environment,
    resumed: RunFolder | None,
    trusted: bool,
) -> Snapshot:
    """A run's own policy file has its frozen players too, so it resumes with them whatever became of their source."""
    if resumed and resumed.policy.exists():
        return policy_file.read(resumed.policy, trusted, config.codes).seated(players, environment.lineup, resumed)
    return policy_file.fixed(policy, players, environment, trusted)


def _learner(
    name: str,
    players: tuple[str, ...],
    learning: Learning,
    environment: Environment,
    stack: ExitStack,
    resumed: RunFolder | None,
    trusted: bool,
    shared: dict[str, Any],
) -> Learner:
    run, spaces = learning.run, environment.spaces_of(players[0])
    # To an agent, each of its players in each copy is one more stream.
    settings = learning.settings.model_copy(update={"envs": learning.settings.envs * len(players)})
    if spaces.judge and resumed and resumed.policy.exists():
        stored = tensor_file.read_header(resumed.policy, "policy")["groups"][name]["spaces"]
        if stored.get("judge", "") != spaces.judge:
            raise UsageError(f"{resumed} was rewarded by another {run.video_reward} than is there now. Put it back.")
    borrow = partial(policy_file.borrow, player=players[0], environment=environment, trusted=trusted)
    switches = tuple(switch for switch in GUIDES if getattr(run, switch))
    folder = resumed.guides / name if resumed else None
    context = Context(switches, run.schedule_length, settings, spaces, players, environment, borrow, folder, shared)
    guides = {switch: stack.enter_context(closing(load_guide(switch)(run, context))) for switch in switches}
    return Learner(partial(load_agent(learning.agent), settings, spaces), run.seed, name, run.steps, guides)
