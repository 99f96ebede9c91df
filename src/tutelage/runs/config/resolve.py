"""From what the user gave to a run that is ready to start. Nothing here writes a file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tutelage.agents import load_agent, settings_class
from tutelage.collect.factory import EnvFactory
from tutelage.core.errors import UsageError
from tutelage.core.roles import Spaces
from tutelage.core.settings import flag, parse_count, reject_unknown, validated
from tutelage.envs.config import EnvConfig
from tutelage.guides import GUIDES, guide_settings, load_guide
from tutelage.runs.config.config import RunConfig
from tutelage.runs.config.presets import environment_settings, preset_for
from tutelage.runs.config.roles import LearnerConfig, assignments, learning_groups
from tutelage.runs.config.run_settings import RunSettings
from tutelage.util.code import Code


def check_settings(agent: Code, given: dict[str, Any], where: str = "") -> RunSettings:
    """The checks that need no environment, and so can come first."""
    model = settings_class(load_agent(agent))
    if clash := model.model_fields.keys() & RunSettings.model_fields.keys():
        raise UsageError(f"{agent} defines {min(clash)}, which is a setting of every run. Give it another name.")
    if "seeds" in given:
        raise UsageError(f"seeds is not a setting of one run{where}. Call train_seeds.")
    reject_unknown(given, RunSettings, model, where=where)
    validated(model, model.implied(given) | given)
    settings = validated(RunSettings, given)
    for code in (*settings.callback, *settings.wrapper):
        if not callable(code.load()):
            raise UsageError(f"{code} is not a function or a class.")
    return settings


@dataclass(frozen=True)
class Setup:
    config: RunConfig
    factory: EnvFactory
    eval_factory: EnvFactory

    @classmethod
    def resolve(cls, agent: Code, env: Code, given: dict[str, Any]) -> "Setup":
        asked = check_settings(agent, given)
        factory = _opened(asked.env_config(env), asked, given)
        first = next(iter(factory.specs.players))
        if from_preset := environment_settings(preset_for(agent, first, factory), given):
            given = given | from_preset
            asked = check_settings(agent, given)
            factory = _opened(asked.env_config(env), asked, given)
        factory = factory.repeating(LearnerConfig.resolve(agent, first, factory, given).run.action_repeat)
        if encoders := {its.text_encoder for its in factory.specs.spaces.values()} - {None}:
            given = given | {"text_encoder": encoders.pop()}  # with its revision
        top = LearnerConfig.resolve(agent, first, factory, given)
        config = RunConfig(agent, env, top.run, top.settings, assignments(top, factory, given))
        _require_switches(config, given)
        if any(load_guide(switch).reads_text for switch in _switches(config)):
            factory = factory.with_specs(factory.specs.verbatim())
        if factory.habits.shared and factory.placement.workers == 0 and top.run.eval_every:
            raise UsageError(factory.sharing_refusal)
        return cls(config, factory, _eval_factory(top.run, factory, given))

    def as_trained(self, stored: Mapping[str, Spaces]) -> "Setup":
        """For a run that resumes, with the spaces that its policies have."""
        evaluation = self.eval_factory.read_as(stored)
        return Setup(self.config, self.factory.as_trained(stored), evaluation)

    def shortcomings(self) -> list[str]:
        factories = {id(factory): factory for factory in (self.factory, self.eval_factory)}
        said = (f"{each.env_config.env}: {text}" for each in factories.values() for text in each.shortcomings())
        return list(dict.fromkeys(said))

    @property
    def device(self) -> str:
        """Small networks that act one step at a time are faster on the CPU."""
        gains = self.factory.world is not None or any(its.has_images for its in self.factory.specs.spaces.values())
        gains |= self.config.learning.is_large
        return "cpu" if self.config.run.device == "auto" and not gains else self.config.run.device


def _opened(env_config: EnvConfig, settings: RunSettings, given: dict[str, Any]) -> EnvFactory:
    """Someone who asks for one copy may have a simulator that allows no more."""
    return EnvFactory.open(
        env_config, settings.placement(), settings.timeouts(), alone=parse_count(given.get("envs")) == 1
    )


def _switches(config: RunConfig) -> set[str]:
    """Those of the guides that any learner has."""
    learners = [learning.run for _, learning in learning_groups(config.roles).values()]
    return {switch for switch in GUIDES if any(getattr(run, switch) for run in learners)}


def _require_switches(config: RunConfig, given: dict[str, Any]) -> None:
    """A stored run names every switch, so its settings pass."""
    for switch in GUIDES:
        unused = given.keys() & guide_settings(switch).model_fields.keys()
        unused -= {"llm_max_tokens"} if given.get("llm_max_tokens") == 0 else set()
        if unused and switch not in given and switch not in _switches(config):
            raise UsageError(f"{flag(min(unused))} has no effect without {flag(switch)}.")


def _eval_factory(settings: RunSettings, training: EnvFactory, given: dict[str, Any]) -> EnvFactory:
    env_config = training.env_config
    if settings.eval_env and settings.eval_env != env_config.env:
        env_config = replace(env_config, env=settings.eval_env, arguments={}, spec=None)
    env_config = replace(env_config, arguments={**env_config.arguments, **settings.eval_env_args}).for_evaluation()
    if (
        not (settings.eval_env or settings.eval_env_args)
        and env_config.arguments.keys() == training.env_config.arguments.keys()
    ):
        return training
    factory = _opened(env_config, settings, given).read_as(training.specs.spaces)
    if difference := training.specs.mismatch(factory.specs):
        raise UsageError(f"The evaluation environment does not match the training one: {difference}.")
    return factory
