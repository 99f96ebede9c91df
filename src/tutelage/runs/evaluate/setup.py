"""Policies and an environment brought together for `eval` and `watch`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tutelage.collect.factory import Environment
from tutelage.collect.source import Cast, Group
from tutelage.core.acting import Weights
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.roles import SOLO
from tutelage.core.settings import PlanningSettings, Settings, flag, reject_unknown, ungrouped, validated
from tutelage.envs.recorded import SUFFIX, Recorded
from tutelage.envs.scripts import RANDOM, SCRIPTED
from tutelage.guides.teacher.actor import Solo
from tutelage.guides.teacher.choice import TeacherChoice
from tutelage.guides.teacher.factory import hire
from tutelage.guides.teacher.teachers import Teacher
from tutelage.runs.config import data_files
from tutelage.runs.config.arguments import hide
from tutelage.runs.config.command_settings import EnvSettings, EvalSettings, PlaySettings
from tutelage.runs.config.config import Config, recalled, recalled_arguments
from tutelage.runs.config.harmless import Screen
from tutelage.runs.config.roles import policy_code
from tutelage.runs.config.run_settings import RunSettings
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy_set import Snapshot
from tutelage.runs.store.folder import RunFolder
from tutelage.util.code import Code
from tutelage.worlds.searching import Searching

logger = logging.getLogger(__name__)

MOST_COPIES = 16
TEACHER, CEM = "teacher", "cem"
OWN_SETTINGS: dict[str, type[Settings]] = {TEACHER: TeacherChoice, CEM: PlanningSettings}


@dataclass(frozen=True)
class Stage:
    settings: Any
    environment: Environment
    name: str
    snapshot: Snapshot
    step: int | None = None
    """If the policy is a stored one."""
    folder: RunFolder | None = None
    copies: int = MOST_COPIES
    solo: Solo | None = None
    recorded: Recorded | None = None

    @classmethod
    def set_up(
        cls, source: Any, model: type[PlaySettings], options: dict[str, Any], live: Config | None = None
    ) -> "Stage":
        """`source` is a run, a policy file or a script. `live` has the code of a run trained in this process."""
        options, policy = ungrouped(options), policy_code(source)
        reject_unknown(options, model)
        asked, is_stored = validated(model, options), policy_file.is_stored(policy)
        own = {name: its for name, its in OWN_SETTINGS.items() if isinstance(asked, its)}
        special = policy.name if policy.name in own and not is_stored else ""
        for name, its in own.items():
            if name != special and (unused := asked.model_fields_set & its.model_fields.keys()):
                raise UsageError(f"{flag(min(unused))} is for the policy called {name}, as in: tutelage eval {name}.")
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
        environment = _open(settings, f"The policy file {source}", alone=trained == 1)
        environment = environment.read_as({group.role: group.agent.spaces for group in stored.groups.values()})
        others, players = _opponents(settings, environment)
        snapshot = stored.seated(players, environment.lineup, "The policy").joined(others)
        copies = MOST_COPIES if environment.world else max(min(trained, MOST_COPIES), 1)
        return cls(settings, environment, Path(source).absolute().name, snapshot, stored.step, folder, copies)

    @classmethod
    def _for_script(cls, script: Code, settings: PlaySettings) -> "Stage":
        environment = _open(settings, script.short_name)
        others, players = _opponents(settings, environment)
        snapshot = policy_file.fixed(script, players, environment, settings.trust).joined(others)
        return cls(settings, environment, script.short_name, snapshot)

    @classmethod
    def _for_recording(cls, path: Path, settings: Any) -> "Stage":
        """By default all of its episodes are evaluated."""
        recorded, given = Recorded(path), settings.model_fields_set
        seed = settings.seed if "seed" in given else recorded.seed
        left = recorded.seed + len(recorded.episodes) - seed
        whole = {"episodes": left} if isinstance(settings, EvalSettings) and "episodes" not in given else {}
        settings = settings.model_copy(update={"seed": seed, **whole})
        if seed < recorded.seed or not 0 < (getattr(settings, "episodes", 1) or getattr(settings, "copies", 1)) <= left:
            raise UsageError(f"{path} has only the episodes with seeds {recorded.seed} to {seed + left - 1}.")
        environment = _open(settings, path.name, is_a_test=False)
        space = environment.lineup.only("A recording").action
        shapes = {name: values.shape[1:] for name, values in recorded.arrays.items()}
        if any(shapes.get(part.name) != part.shape for part in space.parts):
            raise UsageError(f"The actions in {path} are not those of {settings.env}, which are {space}.")
        snapshot = Snapshot(scripts={SOLO: Code(str(path))}, action_repeat=settings.action_repeat)
        return cls(settings, environment, path.stem, snapshot, recorded=recorded)

    @classmethod
    def _for_teacher(cls, settings: Any) -> "Stage":
        environment = _open(settings, "The teacher")
        environment = environment.with_lineup(environment.lineup.verbatim())
        spaces = environment.lineup.only("The teacher alone")
        _opponents(settings, environment)
        usual = Code("llm" if settings.llm_url or settings.llm_model or settings.llm_offline else "planner")
        settings = settings.model_copy(update={"teacher": settings.teacher or usual})
        borrow = partial(policy_file.borrow, player=SOLO, environment=environment, trusted=settings.trust)
        teachers: list[Teacher] = []
        teachers.append(hire(settings, spaces, environment, borrow, teachers))
        solo = Solo(teachers[0], spaces.action)
        return cls(settings, environment, TEACHER, Snapshot(), solo=solo)

    @classmethod
    def _for_cem(cls, settings: Any) -> "Stage":
        environment = _open(settings, CEM)
        spaces = environment.lineup.only(CEM)
        _opponents(settings, environment)
        if environment.world is None:
            raise UsageError(
                "cem plans with a compiled world's own rules, so it needs one (see tutelage list) that nothing "
                "wraps, as --wrapper, --video-reward and the options for pictures do. For any other, train planet."
            )
        spaces.action.require_bounds(CEM)
        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        search = validated(PlanningSettings, environment.preset(CEM, SOLO) | given)
        wrapper = Code(
            CEM, target=partial(Searching, spaces=spaces, settings=search, action_repeat=settings.action_repeat)
        )
        environment = replace(environment, recipe=replace(environment.recipe, wrappers=(wrapper,)))
        snapshot = Snapshot(scripts={SOLO: Code(SCRIPTED)}, action_repeat=settings.action_repeat)
        return cls(settings, environment, CEM, snapshot, copies=1)

    @property
    def title(self) -> str:
        return f"{self.name} on {self.environment.recipe.env.short_name}"

    @property
    def cast(self) -> Cast:
        return {SOLO: Group((SOLO,), self.solo)} if self.solo else self.snapshot.cast(not self.settings.sample)

    @property
    def weights(self) -> Mapping[str, Weights]:
        return self.snapshot.weights()


def _opponents(settings: PlaySettings, environment: Environment) -> tuple[Snapshot, tuple[str, ...]]:
    """The policies that --role gives, and the players that it leaves. A player's own beats its role's."""
    lineup, sources = environment.lineup, dict[str, str]()
    for name, table in sorted(settings.roles.items(), key=lambda entry: entry[0] not in lineup.spaces):
        if table.keys() != {"policy"}:
            raise UsageError(f"Outside training, --role takes only a policy, as in --role {name}=random.")
        sources |= dict.fromkeys(lineup.named(name), name)
    snapshot = Snapshot()
    for name in dict.fromkeys(sources.values()):
        players = tuple(player for player in lineup.players if sources.get(player) == name)
        snapshot = snapshot.joined(
            policy_file.fixed(policy_code(settings.roles[name]["policy"]), players, environment, settings.trust)
        )
    return snapshot, tuple(player for player in lineup.players if player not in sources)


def environment_of(run: Mapping[str, Any]) -> dict[str, Any]:
    return {name: run[name] for name in ("env", *EnvSettings.model_fields) if name in run}


def _inherited(folder: RunFolder, asked: PlaySettings, live: Config | None) -> dict[str, Any]:
    """The run's environment and how it is run, with the arguments that were asked for on top."""
    values = {"env": live.env, **dict(live.run)} if live else recalled(folder.stored(), asked.trust, RunSettings)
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


def _open(settings: PlaySettings, player: str, is_a_test: bool = True, alone: bool = False) -> Environment:
    if settings.env is None:
        raise UsageError(f"{player} needs an environment to play in: add --env.")
    hide([settings.env_args], [settings.env, *settings.wrapper], Screen(settings.env))
    recipe = settings.recipe(settings.env)
    recipe = recipe.for_evaluation() if is_a_test and settings.is_a_test else recipe
    alone = alone or 1 in (getattr(settings, "episodes", None), getattr(settings, "copies", None))
    environment = Environment.open(recipe, settings.site(), settings.patience(), alone)
    if environment.traits.names_no_task:
        logger.warning("The sentence is like none of the tasks, so it earns no reward and has no success rate.")
    return environment
