"""Policies and an environment brought together for `eval` and `watch`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import PlayerGroup, PolicyMapping
from tutelage.core.acting import Weights
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.roles import SOLO
from tutelage.core.settings import PlanningSettings, Settings, reject_unknown, validated
from tutelage.envs.extras import text_extras
from tutelage.envs.recorded import SUFFIX, Recorded
from tutelage.envs.scripts import RANDOM, SCRIPTED
from tutelage.envs.settings import EnvSettings
from tutelage.guides.teacher.actor import TeacherActor
from tutelage.guides.teacher.choice import TeacherChoice
from tutelage.guides.teacher.factory import make_teacher
from tutelage.guides.teacher.teachers import Teacher
from tutelage.runs.config import data_files
from tutelage.runs.config.arguments import hide
from tutelage.runs.config.command_settings import EvalSettings, PlaySettings
from tutelage.runs.config.config import RunConfig, recalled, recalled_arguments
from tutelage.runs.config.harmless import Screen
from tutelage.runs.config.roles import policy_code
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import PolicySet
from tutelage.runs.store.folder import RunFolder
from tutelage.util.code import Code
from tutelage.util.spelling import option, ungrouped
from tutelage.worlds.searching import Searching

logger = logging.getLogger(__name__)

MOST_COPIES = 16
TEACHER, CEM = "teacher", "cem"
OWN_SETTINGS: dict[str, type[Settings]] = {TEACHER: TeacherChoice, CEM: PlanningSettings}


@dataclass(frozen=True)
class EvalSetup:
    settings: Any
    factory: EnvFactory
    name: str
    policies: PolicySet
    step: int | None = None
    """If the policy is a stored one."""
    folder: RunFolder | None = None
    copies: int = MOST_COPIES
    solo: TeacherActor | None = None
    recorded: Recorded | None = None

    @classmethod
    def set_up(
        cls, source: Any, model: type[PlaySettings], options: dict[str, Any], live: RunConfig | None = None
    ) -> "EvalSetup":
        """`source` is a run, a policy file or a script. `live` has the code of a run trained in this process."""
        options, policy = ungrouped(options), policy_code(source)
        reject_unknown(options, model)
        asked, is_stored = validated(model, options), policy_file.is_stored(policy)
        own = {name: its for name, its in OWN_SETTINGS.items() if isinstance(asked, its)}
        special = policy.name if policy.name in own and not is_stored else ""
        for name, its in own.items():
            if name != special and (unused := asked.model_fields_set & its.model_fields.keys()):
                raise UsageError(f"{option(min(unused))} is for the policy called {name}, as in: tutelage eval {name}.")
        if policy.target is None and policy.name.lower().endswith(SUFFIX):
            return cls._for_recording(Path(policy.name).expanduser().absolute(), asked)
        names = (RANDOM, SCRIPTED, *OWN_SETTINGS)
        if not is_stored and (policy.imports or policy.name in names or (asked.env and "/" not in policy.name)):
            if asked.best or asked.at is not None:
                raise UsageError(f"--best and --at choose among a run's policies, but {policy} is not a run.")
            builders = {TEACHER: cls._for_teacher, CEM: cls._for_cem}
            return builders.get(special, partial(cls._for_script, policy))(asked)
        if not is_stored and (hint := suggestion(policy.name, names)):
            raise UsageError(f"There is no run or policy {source}.{hint}")

        path = policy_file.locate(source, asked.best, asked.at)
        folder = RunFolder(source) if Path(source).expanduser().is_dir() else None
        stored = policy_file.read(path, asked.trust, live.live_codes if live else ())
        inherited = _inherited(folder, asked, live) if folder else {}
        arguments = {"env_args": inherited["env_args"]} if inherited else {}
        encoders = [*filter(None, (its.agent.spaces.text_encoder for its in stored.groups.values()))]
        recorded = {"action_repeat": stored.action_repeat} | ({"text_encoder": encoders[0]} if encoders else {})
        settings = validated(model, inherited | recorded | options | arguments)
        # A simulator may allow no more instances than training had.
        trained = min(its.agent.settings.envs // len(its.players) for its in stored.groups.values())
        factory = _open(settings, f"The policy file {source}", alone=trained == 1)
        factory = factory.read_as({group.role: group.agent.spaces for group in stored.groups.values()})
        others, players = _opponents(settings, factory)
        policies = stored.seated(players, factory.specs, "The policy").joined(others)
        copies = MOST_COPIES if factory.world else max(min(trained, MOST_COPIES), 1)
        return cls(settings, factory, Path(source).absolute().name, policies, stored.step, folder, copies)

    @classmethod
    def _for_script(cls, script: Code, settings: PlaySettings) -> "EvalSetup":
        factory = _open(settings, script.short_name)
        others, players = _opponents(settings, factory)
        policies = policy_file.fixed(script, players, factory, settings.trust).joined(others)
        return cls(settings, factory, script.short_name, policies)

    @classmethod
    def _for_recording(cls, path: Path, settings: Any) -> "EvalSetup":
        """By default all of its episodes are evaluated."""
        recorded, given = Recorded(path), settings.model_fields_set
        seed = settings.seed if "seed" in given else recorded.seed
        left = recorded.seed + len(recorded.episodes) - seed
        whole = {"episodes": left} if isinstance(settings, EvalSettings) and "episodes" not in given else {}
        settings = settings.model_copy(update={"seed": seed, **whole})
        if seed < recorded.seed or not 0 < (getattr(settings, "episodes", 1) or getattr(settings, "copies", 1)) <= left:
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
        solo = TeacherActor(teachers[0], spaces.action)
        return cls(settings, factory, TEACHER, PolicySet(), solo=solo)

    @classmethod
    def _for_cem(cls, settings: Any) -> "EvalSetup":
        factory = _open(settings, CEM)
        spaces = factory.specs.only(CEM)
        _opponents(settings, factory)
        if factory.world is None:
            raise UsageError(
                "cem plans with a compiled world's own rules, so it needs one (see tutelage list) that nothing "
                "wraps, as --wrapper, --video-reward and the options for pictures do. For any other, train planet."
            )
        spaces.action.require_bounds(CEM)
        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        search = validated(PlanningSettings, factory.preset(CEM, SOLO) | given)
        wrapper = Code(
            CEM, target=partial(Searching, spaces=spaces, settings=search, action_repeat=settings.action_repeat)
        )
        factory = replace(factory, env_config=replace(factory.env_config, wrappers=(wrapper,)))
        policies = PolicySet(scripts={SOLO: Code(SCRIPTED)}, action_repeat=settings.action_repeat)
        return cls(settings, factory, CEM, policies, copies=1)

    @property
    def title(self) -> str:
        return f"{self.name} on {self.factory.env_config.env.short_name}"

    @property
    def policy_mapping(self) -> PolicyMapping:
        return (
            {SOLO: PlayerGroup((SOLO,), self.solo)}
            if self.solo
            else self.policies.policy_mapping(not self.settings.sample)
        )

    @property
    def weights(self) -> Mapping[str, Weights]:
        return self.policies.weights()


def _opponents(settings: PlaySettings, factory: EnvFactory) -> tuple[PolicySet, tuple[str, ...]]:
    """The policies that --role gives, and the players that it leaves. A player's own beats its role's."""
    specs, sources = factory.specs, dict[str, str]()
    for name, table in sorted(settings.roles.items(), key=lambda entry: entry[0] not in specs.spaces):
        if table.keys() != {"policy"}:
            raise UsageError(f"Outside training, --role takes only a policy, as in --role {name}=random.")
        sources |= dict.fromkeys(specs.named(name), name)
    policies = PolicySet()
    for name in dict.fromkeys(sources.values()):
        players = tuple(player for player in specs.players if sources.get(player) == name)
        policies = policies.joined(
            policy_file.fixed(policy_code(settings.roles[name]["policy"]), players, factory, settings.trust)
        )
    return policies, tuple(player for player in specs.players if player not in sources)


def environment_of(run: Mapping[str, Any]) -> dict[str, Any]:
    return {name: run[name] for name in ("env", *EnvSettings.model_fields) if name in run}


def _inherited(folder: RunFolder, asked: PlaySettings, live: RunConfig | None) -> dict[str, Any]:
    """The run's environment and how it is run, with the arguments that were asked for on top."""
    values = {"env": live.env, **dict(live.run)} if live else recalled(folder.stored(), asked.trust)
    env = values["env"]
    same_env = asked.env is None or asked.env.answers_to(env.name) or asked.env.first_format_name == env.untagged
    kept = {
        name: value for name, value in values.get("env_args", {}).items() if same_env and name not in asked.env_args
    }
    if live:
        kept = data_files.reachable(kept, live.files)
    else:
        kept, _ = recalled_arguments(kept, folder.stored().get("project", ""), folder.path)
    return environment_of(values) | {"env_args": kept | asked.env_args}


def _open(settings: PlaySettings, player: str, is_a_test: bool = True, alone: bool = False) -> EnvFactory:
    if settings.env is None:
        raise UsageError(f"{player} needs an environment to play in: add --env.")
    hide([settings.env_args], [settings.env, *settings.wrapper], Screen(settings.env))
    env_config = settings.env_config(settings.env)
    env_config = env_config.for_evaluation() if is_a_test and settings.is_a_test else env_config
    alone = alone or 1 in (getattr(settings, "episodes", None), getattr(settings, "copies", None))
    factory = EnvFactory.open(env_config, settings.placement(), settings.timeouts(), alone)
    if factory.env_info.names_no_task:
        logger.warning("The sentence is like none of the tasks, so it earns no reward and has no success rate.")
    return factory
