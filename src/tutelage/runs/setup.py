"""From what the user gave to a run that is ready to start. Nothing here writes a file."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tutelage.agents import load_agent, settings_class
from tutelage.collect.environment import Environment
from tutelage.collect.replay import Replay
from tutelage.core.code import Code
from tutelage.core.errors import UsageError
from tutelage.core.guidance import Guidance
from tutelage.core.roles import SOLO
from tutelage.core.settings import flag, reject_unknown, validated
from tutelage.core.trees import under
from tutelage.guides import wanted_guides
from tutelage.guides.guide import Context
from tutelage.runs import policy_file, storage
from tutelage.runs.config import Config
from tutelage.runs.folder import RunFolder
from tutelage.runs.learner import Learner
from tutelage.runs.preloading import preloaded_rows
from tutelage.runs.settings import RunSettings

logger = logging.getLogger(__name__)


def check_settings(agent: Code, given: dict[str, Any], where: str = "") -> RunSettings:
    """The checks that need no environment, and so can come first."""
    model = settings_class(load_agent(agent))
    if clash := model.model_fields.keys() & RunSettings.model_fields.keys():
        raise UsageError(f"{agent} defines {min(clash)}, which is a setting of every run. Give it another name.")
    reject_unknown(given, RunSettings, model, where=where)
    validated(model, given)
    settings = validated(RunSettings, given)
    for code in (*settings.callback, *settings.wrapper):
        if not callable(code.load()):
            raise UsageError(f"{code} is not a function or a class.")
    return settings


@dataclass(frozen=True)
class Setup:
    config: Config
    environment: Environment
    eval_environment: Environment

    @classmethod
    def resolve(cls, agent: Code, env: Code, given: dict[str, Any]) -> "Setup":
        """Stacks the agent's defaults, those for these spaces, the world's preset and what was given."""
        asked = check_settings(agent, given)
        environment = Environment.open(asked.recipe(env), asked.workers, asked.patience())
        agent_class = load_agent(agent)
        values = {**agent_class.defaults(environment.roles[SOLO]), **environment.preset(agent.name), **given}
        run = validated(RunSettings, values).with_lengths()
        config = Config(agent, env, run, validated(settings_class(agent_class), values))
        environment = replace(environment, recipe=replace(environment.recipe, action_repeat=run.action_repeat))
        for name in environment.traits.spaces.observation.left_out:
            logger.warning("%s is text, so the agent does not see it.", name)
        return cls(config, environment, _eval_environment(run, environment))

    @property
    def device(self) -> str:
        """Small networks that act one step at a time are faster on the CPU."""
        gains = self.environment.world is not None or self.environment.traits.spaces.has_images
        return "cpu" if self.config.run.device == "auto" and not gains else self.config.run.device

    def learners(self, stack: ExitStack, resumed: RunFolder | None, trusted: bool) -> dict[str, Learner]:
        run, learning = self.config.run, self.config.learning
        learners = {}
        for role, spaces in self.environment.roles.items():
            opener = partial(policy_file.open_policy, role=role, trusted=trusted, action_repeat=run.action_repeat)
            context = Context(
                run, learning, spaces, self.environment, opener, resumed.guides / role if resumed else None
            )
            guides = {name: stack.enter_context(closing(guide(context))) for name, guide in wanted_guides(run).items()}
            guidance = Guidance({name: guide.policy_loss for name, guide in guides.items() if guide.policy_loss})
            agent = load_agent(self.config.agent)(learning, spaces, guidance)
            learners[role] = Learner(agent, run.seed, role, run.steps, guides)
            for name, need in guidance.ignored.items():
                raise UsageError(f"{flag(name)} needs an agent with {need}, which {self.config.agent} is not here.")
        return learners

    def give_head_start(self, learners: dict[str, Learner]) -> None:
        """What a new run takes from others: weights, and experience."""
        if self.config.run.init_from:
            self._start_from(self.config.run.init_from, learners)
        for role, learner in learners.items():
            if isinstance(learner.feed, Replay) and (sources := learner.feed.settings.preload):
                learner.feed.preload(preloaded_rows(sources, role, learner.agent.spaces, self.config.run.action_repeat))

    def _start_from(self, source: str, learners: dict[str, Learner]) -> None:
        arrays = storage.read(policy_file.locate(source), "policy")[1]
        for role, learner in learners.items():
            try:
                learner.adopt(under(role, arrays))
            except UsageError as error:
                raise UsageError(
                    f"--init-from {source} needs the same agent, spaces and network settings. {error}"
                ) from None


def _eval_environment(settings: RunSettings, training: Environment) -> Environment:
    if not (settings.eval_env or settings.eval_env_args):
        return training
    recipe = training.recipe
    if settings.eval_env and settings.eval_env != recipe.env:
        recipe = replace(recipe, env=settings.eval_env, arguments={}, spec=None)
    recipe = replace(recipe, arguments={**recipe.arguments, **settings.eval_env_args})
    environment = Environment.open(recipe, settings.workers, settings.patience())
    if difference := training.traits.spaces.mismatch(environment.traits.spaces):
        raise UsageError(f"The evaluation environment does not match the training one: {difference}.")
    return environment
