"""From what the user gave to a run that is ready to start. Nothing here writes a file."""

from dataclasses import dataclass, replace
from typing import Any

from tutelage.agents import load_agent, settings_class
from tutelage.collect.environment import Environment
from tutelage.core.code import Code
from tutelage.core.errors import UsageError
from tutelage.core.settings import flag, reject_unknown, validated
from tutelage.guides import GUIDES, guide_settings
from tutelage.runs.assignments import Learning, assignments, learning_groups
from tutelage.runs.config import Config
from tutelage.runs.run_settings import RunSettings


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
    config: Config
    environment: Environment
    eval_environment: Environment

    @classmethod
    def resolve(cls, agent: Code, env: Code, given: dict[str, Any]) -> "Setup":
        asked = check_settings(agent, given)
        environment = Environment.open(asked.recipe(env), asked.site(), asked.patience())
        first = next(iter(environment.lineup.players))
        environment = environment.repeating(Learning.resolve(agent, first, environment, given).run.action_repeat)
        if encoders := {its.text_encoder for its in environment.lineup.spaces.values()} - {None}:
            given = given | {"text_encoder": encoders.pop()}  # with its revision
        top = Learning.resolve(agent, first, environment, given)
        config = Config(agent, env, top.run, top.settings, assignments(top, environment, given))
        _require_switches(config, given)
        return cls(config, environment, _eval_environment(top.run, environment))

    @property
    def device(self) -> str:
        """Small networks that act one step at a time are faster on the CPU."""
        gains = self.environment.world is not None or any(
            its.has_images for its in self.environment.lineup.spaces.values()
        )
        gains |= self.config.learning.is_large
        return "cpu" if self.config.run.device == "auto" and not gains else self.config.run.device


def _require_switches(config: Config, given: dict[str, Any]) -> None:
    """A stored run names every switch, so its settings pass."""
    learners = [learning.run for _, learning in learning_groups(config.roles).values()]
    for switch in GUIDES:
        unused = given.keys() & guide_settings(switch).model_fields.keys()
        if unused and switch not in given and not any(getattr(run, switch) for run in learners):
            raise UsageError(f"{flag(min(unused))} has no effect without {flag(switch)}.")


def _eval_environment(settings: RunSettings, training: Environment) -> Environment:
    recipe = training.recipe
    if settings.eval_env and settings.eval_env != recipe.env:
        recipe = replace(recipe, env=settings.eval_env, arguments={}, spec=None)
    recipe = replace(recipe, arguments={**recipe.arguments, **settings.eval_env_args}).for_evaluation()
    if (
        not (settings.eval_env or settings.eval_env_args)
        and recipe.arguments.keys() == training.recipe.arguments.keys()
    ):
        return training
    environment = Environment.open(recipe, settings.site(), settings.patience())
    if difference := training.lineup.mismatch(environment.lineup):
        raise UsageError(f"The evaluation environment does not match the training one: {difference}.")
    return environment
