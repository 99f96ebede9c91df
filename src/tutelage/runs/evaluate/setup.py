"""Policies and an environment brought together for `eval` and `watch`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import PlayerGroup, PolicyMapping
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.roles import SOLO
from tutelage.core.settings import PlanningSettings, Settings, checked, validated
from tutelage.envs.extras import text_extras
from tutelage.envs.recorded import SUFFIX, Recorded
from tutelage.envs.scripts import RANDOM, SCRIPTED
from tutelage.envs.settings import EnvSettings
from tutelage.guides.teacher.actor import TeacherActor
from tutelage.guides.teacher.choice import TeacherSettings
from tutelage.guides.teacher.factory import make_teacher
from tutelage.guides.teacher.teachers import Teacher
from tutelage.runs.config import data_files
from tutelage.runs.config.arguments import hide
from tutelage.runs.config.command_settings import EvalSettings, PlaySettings
from tutelage.runs.config.config import RunConfig, recalled, recalled_arguments
from tutelage.runs.config.harmless import ArgumentScreen
from tutelage.runs.config.layers import Layer
from tutelage.runs.config.roles import policy_code
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import PolicySet
from tutelage.runs.store.folder import RunFolder
from tutelage.util.code import Code
from tutelage.util.spelling import option, ungrouped
from tutelage.worlds.searching import CEMPlanner

logger = logging.getLogger(__name__)

MOST_COPIES = 16


class PolicyKind(StrEnum):
    """What the user can mean by a policy."""

    STORED = "run or policy file"
    RECORDING = "recording"
    TEACHER = "teacher"
    CEM = "cem"
    SCRIPT = "script or function"

    @classmethod
    def of(cls, policy: Code, asked: PlaySettings) -> "PolicyKind":
        if policy.target is None and policy.name.lower().endswith(SUFFIX):
            return cls.RECORDING
        if policy_file.is_stored(policy):
            return cls.STORED
        if policy.name in OWN_SETTINGS and isinstance(asked, OWN_SETTINGS[policy.name]):
            return cls(policy.name)
        if policy.imports or policy.name in POLICY_NAMES or (asked.env and "/" not in policy.name):
            return cls.SCRIPT
        return cls.STORED  # a missing one, which its builder reports


TEACHER, CEM = PolicyKind.TEACHER.value, PolicyKind.CEM.value
OWN_SETTINGS: dict[str, type[Settings]] = {TEACHER: TeacherSettings, CEM: PlanningSettings}
POLICY_NAMES = (RANDOM, SCRIPTED, TEACHER, CEM)


@dataclass(frozen=True)
class EvalSetup:
    """An environment, with a policy for each of its players."""

    settings: Any
    factory: EnvFactory
    name: str
    policies: PolicySet
    step: int | None = None
    """The step at which the policy was stored, if it was."""
    folder: RunFolder | None = None
    copies: int = MOST_COPIES
    teacher_actor: TeacherActor | None = None
    recorded: Recorded | None = None

    @classmethod
    def set_up(
        cls, source: Any, model: type[PlaySettings], options: dict[str, Any], live: RunConfig | None = None
    ) -> "EvalSetup":
        """Sets up any kind of policy. `live` has the code of a run that was trained in this process."""
        options = ungrouped(options)
        policy = policy_code(source)
        asked = checked(model, options)
        kind = PolicyKind.of(policy, asked)
        for name, own in OWN_SETTINGS.items():
            unused = asked.model_fields_set & own.model_fields.keys()
            if unused and kind != name and isinstance(asked, own):
                raise UsageError(f"{option(min(unused))} is for the policy called {name}, as in: tutelage eval {name}.")
        if kind not in (PolicyKind.STORED, PolicyKind.RECORDING) and (asked.best or asked.at is not None):
            choices = f"{option('best')} and {option('at')}"
            raise UsageError(f"{choices} choose among a run's policies, but {policy} is not a run.")
        builders: dict[PolicyKind, Callable[[Any], EvalSetup]] = {
            PolicyKind.STORED: partial(cls._for_stored, source, options, live),
            PolicyKind.RECORDING: partial(cls._for_recording, policy),
            PolicyKind.TEACHER: cls._for_teacher,
            PolicyKind.CEM: cls._for_cem,
            PolicyKind.SCRIPT: partial(cls._for_script, policy),
        }
        return builders[kind](asked)

    @classmethod
    def _for_stored(cls, source: Any, options: Layer, live: RunConfig | None, asked: PlaySettings) -> "EvalSetup":
        policy = policy_code(source)
        if not policy_file.is_stored(policy) and (hint := suggestion(policy.name, POLICY_NAMES)):
            raise UsageError(f"There is no run or policy {source}.{hint}")
        path = policy_file.locate(source, asked.best, asked.at)
        folder = RunFolder(source) if Path(source).expanduser().is_dir() else None
        stored = policy_file.read(path, asked.trust, live.live_codes if live else ())
        groups = stored.groups.values()
        values = RunEnvironment(folder, live, asked.trust).as_asked(asked) if folder else {}
        arguments = {"env_args": values["env_args"]} if folder else {}  # they already include those in `options`
        values |= {"action_repeat": stored.action_repeat, "sample": stored.samples}
        if encoders := [group.agent.spaces.text_encoder for group in groups if group.agent.spaces.text_encoder]:
            values["text_encoder"] = encoders[0]
        settings = validated(type(asked), values | options | arguments)
        # A simulator may allow no more instances than training had.
        trained_copies = min(group.agent.settings.envs // len(group.players) for group in groups)
        factory = _open(settings, f"The policy file {source}", alone=trained_copies == 1)
        factory = factory.read_as({group.role: group.agent.spaces for group in groups})
        others, players = _opponents(settings, factory)
        policies = stored.assigned_to(players, factory.specs, "The policy").joined(others)
        copies = MOST_COPIES if factory.world else max(min(trained_copies, MOST_COPIES), 1)
        return cls(settings, factory, Path(source).absolute().name, policies, stored.step, folder, copies)

    @classmethod
    def _for_script(cls, script: Code, settings: PlaySettings) -> "EvalSetup":
        factory = _open(settings, script.short_name)
        others, players = _opponents(settings, factory)
        policies = policy_file.fixed(script, players, factory, settings.trust).joined(others)
        return cls(settings, factory, script.short_name, policies)

    @classmethod
    def _for_recording(cls, policy: Code, settings: Any) -> "EvalSetup":
        """Plays recorded actions again. By default all of the episodes are evaluated."""
        path = Path(policy.name).expanduser().absolute()
        recorded = Recorded(path)
        given = settings.model_fields_set
        seed = settings.seed if "seed" in given else recorded.seed
        left = recorded.seed + len(recorded.episodes) - seed
        whole = {"episodes": left} if isinstance(settings, EvalSettings) and "episodes" not in given else {}
        settings = settings.model_copy(update={"seed": seed, **whole})
        episodes = getattr(settings, "episodes", 1) or getattr(settings, "copies", 1)
        if seed < recorded.seed or not 0 < episodes <= left:
            raise UsageError(f"{path} has only the episodes with seeds {recorded.seed} to {seed + left - 1}.")
        factory = _open(settings, path.name, is_a_test=False)
        space = factory.specs.only("A recording").action
        shapes = {name: values.shape[1:] for name, values in recorded.arrays.items()}
        if any(shapes.get(part.name) != part.shape for part in space.parts):
            raise UsageError(f"The actions in {path} are not those of {settings.env}, which are {space}.")
        policies = PolicySet(scripts={SOLO: Code(str(path))}, action_repeat=settings.action_repeat)
        return cls(settings, factory, path.stem, policies, recorded=recorded)

    @classmethod
    def _for_teacher(cls, settings: Any) -> "EvalSetup":
        factory = _open(settings, "The teacher")
        spaces = factory.specs.only("The teacher alone")
        factory = factory.with_extras(SOLO, text_extras(spaces.observation))
        _opponents(settings, factory)
        usual = Code("llm" if settings.llm_url or settings.llm_model or settings.llm_offline else "planner")
        settings = settings.model_copy(update={"teacher": settings.teacher or usual})
        borrow = partial(policy_file.borrow, player=SOLO, factory=factory, trusted=settings.trust)
        teachers: list[Teacher] = []
        teachers.append(make_teacher(settings, spaces, factory, borrow, teachers))
        return cls(settings, factory, TEACHER, PolicySet(), teacher_actor=TeacherActor(teachers[0], spaces.action))

    @classmethod
    def _for_cem(cls, settings: Any) -> "EvalSetup":
        factory = _open(settings, CEM)
        spaces = factory.specs.only(CEM)
        _opponents(settings, factory)
        if factory.world is None:
            raise UsageError(
                "cem plans with a compiled world's own rules, so it needs one (see tutelage list) that nothing "
                f"wraps, as {option('wrapper')}, {option('video_reward')} and the options for pictures do. "
                "For any other, train planet."
            )
        spaces.action.require_bounds(CEM)
        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        search = validated(PlanningSettings, factory.preset(CEM, SOLO) | given)
        wrapper = partial(CEMPlanner, spaces=spaces, settings=search, action_repeat=settings.action_repeat)
        factory = replace(factory, env_config=replace(factory.env_config, wrappers=(Code(CEM, target=wrapper),)))
        policies = PolicySet(scripts={SOLO: Code(SCRIPTED)}, action_repeat=settings.action_repeat)
        return cls(settings, factory, CEM, policies, copies=1)

    @property
    def title(self) -> str:
        return f"{self.name} on {self.factory.env_config.env.short_name}"

    @property
    def policy_mapping(self) -> PolicyMapping:
        if self.teacher_actor:
            return {SOLO: PlayerGroup((SOLO,), self.teacher_actor)}
        return self.policies.policy_mapping(greedy=not self.settings.sample)


class RunEnvironment:
    """The settings of a run's environment: from `live` if it was trained in this process, or else from its config."""

    def __init__(self, folder: RunFolder, live: RunConfig | None, trusted: bool) -> None:
        self._folder = folder
        self._live = live
        self._values = {"env": live.env, **dict(live.run)} if live else recalled(folder.stored(), trusted)

    def as_asked(self, asked: PlaySettings) -> Layer:
        """Returns the settings of the training environment, with the arguments that were asked for on top."""
        env = self._values["env"]
        same_env = asked.env is None or asked.env.matches(env.name) or asked.env.first_format_name == env.untagged
        arguments = self._values.get("env_args", {}) if same_env else {}
        settings = self._settings(env, {name: value for name, value in arguments.items() if name not in asked.env_args})
        return settings | {"env_args": settings["env_args"] | asked.env_args}

    def as_evaluated(self) -> Layer:
        """Returns the settings of the environment of the run's own evaluations."""
        env = self._values.get("eval_env") or self._values["env"]
        arguments = self._values.get("env_args", {}) if env == self._values["env"] else {}
        return self._settings(env, arguments | self._values.get("eval_env_args", {}))

    def _settings(self, env: Code, arguments: Layer) -> Layer:
        if self._live:
            arguments = data_files.reachable(arguments, self._live.files)
        else:
            arguments, _ = recalled_arguments(arguments, self._folder.stored().get("project", ""), self._folder.path)
        settings = {name: self._values[name] for name in EnvSettings.model_fields if name in self._values}
        return settings | {"env": env, "env_args": arguments}


def _opponents(settings: PlaySettings, factory: EnvFactory) -> tuple[PolicySet, tuple[str, ...]]:
    """Returns the policies that `roles` gives, and the players that it leaves. A player's own beats its role's."""
    specs = factory.specs
    sources: dict[str, str] = {}
    for name, table in sorted(settings.roles.items(), key=lambda entry: entry[0] not in specs.spaces):
        if table.keys() != {"policy"}:
            example = option("roles", {name: "random"})
            raise UsageError(f"Outside training, {option('roles')} takes only a policy, as in {example}.")
        sources |= dict.fromkeys(specs.named(name), name)
    policies = PolicySet()
    for name in dict.fromkeys(sources.values()):
        players = tuple(player for player in specs.players if sources.get(player) == name)
        policy = policy_code(settings.roles[name]["policy"])
        policies = policies.joined(policy_file.fixed(policy, players, factory, settings.trust))
    return policies, tuple(player for player in specs.players if player not in sources)


def _open(settings: PlaySettings, player: str, is_a_test: bool = True, alone: bool = False) -> EnvFactory:
    if settings.env is None:
        raise UsageError(f"{player} needs an environment to play in: add {option('env')}.")
    hide([settings.env_args], [settings.env, *settings.wrapper], ArgumentScreen(settings.env))
    env_config = settings.env_config(settings.env)
    env_config = env_config.for_evaluation() if is_a_test and settings.is_a_test else env_config
    alone = alone or 1 in (getattr(settings, "episodes", None), getattr(settings, "copies", None))
    factory = EnvFactory.open(env_config, settings.placement(), settings.timeouts(), alone)
    if factory.env_info.names_no_task:
        logger.warning("The sentence is like none of the tasks, so it earns no reward and has no success rate.")
    return factory
