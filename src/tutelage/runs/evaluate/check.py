"""What is wrong with an environment, and which agents fit it."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tutelage.agents import AGENTS, load_agent, settings_class
from tutelage.collect.factory import EnvFactory
from tutelage.core.errors import UsageError
from tutelage.core.guidance import Guidance
from tutelage.core.roles import Spaces
from tutelage.core.settings import checked, validated
from tutelage.envs.probe import probe
from tutelage.envs.random_play import RandomPlay, RandomPlayProber
from tutelage.envs.settings import EnvSettings
from tutelage.util.code import Code
from tutelage.util.jax_setup.backend import running_on
from tutelage.util.spelling import option


@dataclass(frozen=True)
class Findings:
    """What `check` found out about an environment."""

    env: str
    roles: dict[str, list[str]]
    turn_based: bool
    compiled: bool
    observation: str
    action: str
    mask: str | None
    renders: bool
    time_limit: int | None
    steps_per_second: float
    random_return: float | None
    random_length: float | None
    problems: list[str]
    """Faults that training would meet."""
    notes: list[str]
    agents: dict[str, str | None]
    """None for an agent that fits, and the reason for one that does not."""


def check(env: Any, **options: Any) -> Findings:
    """Plays an environment at random for a few seconds. Raises UsageError if it does not work at all."""
    settings = checked(EnvSettings, options)
    code = Code.given(env)
    with running_on("cpu"):
        factory = EnvFactory.open(settings.env_config(code), settings.placement(), settings.timeouts())
        trial: RandomPlay = probe(factory.env_config, factory.timeouts, factory.placement, RandomPlayProber, "trial")
    specs = factory.specs
    roles = {role: factory.spaces_of(specs.members(role)[0]) for role in specs.spaces}

    def each(describe: Callable[[Spaces], object]) -> str:
        texts = {role: str(describe(spaces)) for role, spaces in roles.items()}
        return "; ".join(f"{role}: {text}" if specs.is_game else text for role, text in texts.items())

    unread = [name for spaces in roles.values() for name in spaces.observation.left_out]
    notes = [f"{name} is text that no {option('text_encoder')} reads." for name in unread]
    notes += [*factory.shortcomings(), *factory.habits.accommodations()]
    leaves = [part for spaces in roles.values() for part in spaces.observation.leaves]
    for name in (part.name for part in leaves if part.origin is not None):
        notes.append(f"{name} changes too little beside its size for 32 bits, so it is held relative to an origin.")
    fault = trial.fault or factory.study_fault
    return Findings(
        env=code.name,
        roles={role: list(specs.members(role)) for role in roles},
        turn_based=specs.kind == "turns",
        compiled=factory.world is not None,
        observation=each(lambda spaces: spaces.observation),
        action=each(lambda spaces: spaces.action),
        mask=next((spaces.mask for spaces in roles.values() if spaces.mask), None),
        renders=factory.env_info.renders,
        time_limit=factory.env_info.time_limit,
        steps_per_second=trial.steps_per_second,
        random_return=statistics.fmean(trial.returns) if trial.returns else None,
        random_length=statistics.fmean(trial.lengths) if trial.lengths else None,
        problems=[f"It failed {fault.place}: {fault.cause}\n{fault.stack}".rstrip()] if fault else [],
        notes=notes + trial.notes,
        agents={name: _objection(name, roles.values()) for name in AGENTS},
    )


def _objection(name: str, roles: Iterable[Spaces]) -> str | None:
    agent = load_agent(Code(name))
    try:
        for spaces in roles:
            agent(validated(settings_class(agent), agent.defaults(spaces)), spaces, Guidance())
    except UsageError as error:
        return str(error)
    return None
