"""From what the user gave to a run that is ready to start. Nothing here writes a file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tutelage.collect.factory import EnvFactory
from tutelage.core.errors import UsageError
from tutelage.core.roles import Spaces
from tutelage.core.settings import parse_count, validated
from tutelage.envs.config import EnvConfig
from tutelage.envs.settings import EnvSettings
from tutelage.guides import GUIDES
from tutelage.runs.config import arguments
from tutelage.runs.config.config import RunConfig
from tutelage.runs.config.harmless import ArgumentScreen
from tutelage.runs.config.presets import environment_settings, preset_for
from tutelage.runs.config.request import Request
from tutelage.runs.config.roles import assignments, learner_config, learning_groups
from tutelage.runs.config.run_settings import RunSettings
from tutelage.util.spelling import option


@dataclass(frozen=True)
class RunSetup:
    """A run's resolved config, with its environments for training and for evaluation."""

    config: RunConfig
    factory: EnvFactory
    eval_factory: EnvFactory

    @classmethod
    def resolve(cls, request: Request) -> "RunSetup":
        """Opens the environment, and resolves each learner's settings for it."""
        agent, given = request.agent, request.values
        asked = request.asked.run
        # Private values are hidden before the environment can quote them.
        arguments.hide(
            [asked.env_args, asked.eval_env_args], [*request.envs, *asked.wrapper], ArgumentScreen(*request.envs)
        )
        files = request.files()
        factory = _opened(asked.env_config(request.env), asked, given)
        first = next(iter(factory.specs.players))
        if from_preset := environment_settings(preset_for(agent, first, factory), given):
            given = given | from_preset
            env_settings = validated(EnvSettings, given)
            factory = _opened(env_settings.env_config(request.env), env_settings, given)
        if vector := factory.env_info.vector:
            if parse_count(given.get("envs", vector.size)) != vector.size:
                size = f"{request.env} is a vector of {vector.size} copies"
                raise UsageError(f"{size}, so {option('envs')} must be that.")
            given = given | {"envs": vector.size}
        if encoders := {spaces.text_encoder for spaces in factory.specs.spaces.values()} - {None}:
            given = given | {"text_encoder": encoders.pop()}  # with its revision

        main = learner_config(agent, first, factory, given)
        if main.run.action_repeat != factory.env_config.action_repeat:  # a default, on which others may depend
            factory = factory.with_action_repeat(main.run.action_repeat)
            main = learner_config(agent, first, factory, given)
        config = RunConfig(request.env, main, assignments(main, factory, given), files, request.given_names)
        _require_effect(config, request.given)
        if factory.habits.shared and factory.placement.workers == 0 and main.run.eval_every:
            raise UsageError(factory.sharing_refusal)
        return cls(config, factory, _eval_factory(main.run, factory, given))

    def as_trained(self, stored: Mapping[str, Spaces]) -> "RunSetup":
        """Returns the setup of a run that resumes, with the spaces that its policies have."""
        return RunSetup(self.config, self.factory.as_trained(stored), self.eval_factory.read_as(stored))

    def shortcomings(self) -> list[str]:
        factories = {id(factory): factory for factory in (self.factory, self.eval_factory)}
        texts = (f"{each.env_config.env}: {text}" for each in factories.values() for text in each.shortcomings())
        return list(dict.fromkeys(texts))

    @property
    def device(self) -> str:
        """The device to run on. Small networks that act one step at a time are faster on the CPU."""
        has_images = any(spaces.has_images for spaces in self.factory.specs.spaces.values())
        suits_a_gpu = self.factory.world is not None or has_images or self.config.main.settings.is_large
        return "cpu" if self.config.run.device == "auto" and not suits_a_gpu else self.config.run.device


def _opened(env_config: EnvConfig, settings: EnvSettings, given: dict[str, Any]) -> EnvFactory:
    alone = parse_count(given.get("envs")) == 1  # the simulator may then allow no more than one copy
    return EnvFactory.open(env_config, settings.placement(), settings.timeouts(), alone)


def _require_effect(config: RunConfig, given: dict[str, Any]) -> None:
    """Refuses a guide's settings that would do nothing. A stored run's config names every switch, and so passes."""
    learners = [learner for _, learner in learning_groups(config.roles).values()]
    for name, settings in config.main.guide_settings.items():
        settings.check_together([each.guide_settings[name] for each in learners if name in each.guide_settings])
    for switch, guide in GUIDES.items():
        users = [learner for learner in learners if switch in learner.switches]
        unused = given.keys() & guide.settings.model_fields.keys()
        if unused and not users and switch not in given:
            raise UsageError(f"{option(min(unused))} has no effect without {option(switch)}.")
        if any(guide.includes in learner.switches for learner in users):
            raise UsageError(f"{option(switch)} already does what {option(guide.includes)} does. Give one of them.")


def _eval_factory(settings: RunSettings, training: EnvFactory, given: dict[str, Any]) -> EnvFactory:
    env_config = training.env_config
    if settings.eval_env and settings.eval_env != env_config.env:
        env_config = replace(env_config, env=settings.eval_env, arguments={}, spec=None)
    env_config = replace(env_config, arguments={**env_config.arguments, **settings.eval_env_args}).for_evaluation()
    has_same_arguments = env_config.arguments.keys() == training.env_config.arguments.keys()
    if has_same_arguments and not (settings.eval_env or settings.eval_env_args):
        return training
    factory = _opened(env_config, settings, given).read_as(training.specs.spaces)
    if difference := training.specs.mismatch(factory.specs):
        raise UsageError(f"The evaluation environment does not match the training one: {difference}.")
    return factory
