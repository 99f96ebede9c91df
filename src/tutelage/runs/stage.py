"""A policy and an environment brought together for `eval` and `watch`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tutelage.collect.environment import Environment
from tutelage.collect.scripts import BUILT_IN
from tutelage.core.acting import Chooser, Weights
from tutelage.core.code import Code
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.roles import SOLO
from tutelage.core.settings import flag, reject_unknown, ungrouped, validated
from tutelage.guides.settings import TeacherChoice
from tutelage.guides.teacher.hiring import hire
from tutelage.guides.teacher.solo import Solo
from tutelage.runs import policy_file
from tutelage.runs.arguments import restored
from tutelage.runs.config import Config, recalled
from tutelage.runs.folder import RunFolder
from tutelage.runs.policy_file import Snapshot
from tutelage.runs.settings import EnvSettings, PlaySettings, RunSettings

MOST_COPIES = 16
TEACHER = "teacher"


@dataclass(frozen=True)
class Stage:
    settings: Any
    environment: Environment
    title: str
    folder: RunFolder | None = None
    snapshot: Snapshot | None = None
    script: Code | None = None
    copies: int = MOST_COPIES
    solo: Solo | None = None

    @classmethod
    def set_up(
        cls, source: Any, model: type[PlaySettings], options: dict[str, Any], live: Config | None = None
    ) -> "Stage":
        """`source` is a run, a policy file or a script. `live` has the code of a run trained in this process."""
        options = ungrouped(options)
        reject_unknown(options, model)
        asked = validated(model, options)
        is_path = isinstance(source, str | Path) and Path(source).expanduser().exists()
        if (
            not is_path
            and asked.at is None
            and not asked.best
            and source == TEACHER
            and isinstance(asked, TeacherChoice)
        ):
            return cls._for_teacher(asked)
        if unused := asked.model_fields_set & TeacherChoice.model_fields.keys():
            raise UsageError(f"{flag(min(unused))} is for the policy called teacher, as in: tutelage eval teacher.")
        if not is_path and (callable(source) or str(source) in BUILT_IN or ":" in str(source)):
            return cls._for_script(Code.given(source), asked)
        if not is_path and (hint := suggestion(str(source), (*BUILT_IN, TEACHER))):
            raise UsageError(f"There is no run or policy {source}.{hint}")

        path = policy_file.locate(source, asked.best, asked.at)
        folder = RunFolder(source) if Path(source).expanduser().is_dir() else None
        given = {"agent": live.agent, **dict(live.learning)} if live else {}
        snapshot = policy_file.read(path, asked.trust, given)
        inherited = _inherited(folder, asked, live) if folder else {}
        arguments = {"env_args": inherited["env_args"]} if inherited else {}
        settings = validated(model, inherited | {"action_repeat": snapshot.action_repeat} | options | arguments)
        environment = _open(settings, f"The policy file {source}")
        agent = snapshot.roles[SOLO].agent
        if difference := agent.spaces.mismatch(environment.traits.spaces):
            raise UsageError(f"The policy does not fit {environment.recipe.env}: {difference}.")
        title = f"{Path(source).absolute().name} on {environment.recipe.env.short_name}"
        # A simulator may allow no more instances than training had.
        copies = MOST_COPIES if environment.world else min(agent.settings.envs, MOST_COPIES)
        return cls(settings, environment, title, folder, snapshot, None, copies)

    @classmethod
    def _for_script(cls, script: Code, settings: PlaySettings) -> "Stage":
        if settings.best or settings.at is not None:
            raise UsageError(f"--best and --at choose among a run's policies, but {script} is not a run.")
        if script.imports and not callable(script.load()):
            raise UsageError(f"{script} is not a function of an observation.")
        environment = _open(settings, script.short_name)
        if script.name == "scripted" and not environment.traits.has_script:
            raise UsageError(f"{settings.env} has no scripted policy. Name a function of your own, as module:name.")
        return cls(
            settings,
            environment,
            f"{script.short_name} on {environment.recipe.env.short_name}",
            script=script,
        )

    @classmethod
    def _for_teacher(cls, settings: Any) -> "Stage":
        environment = _open(settings, "The teacher")
        usual = Code("llm" if settings.llm_url or settings.llm_model or settings.llm_offline else "planner")
        settings = settings.model_copy(update={"teacher": settings.teacher or usual})
        opener = partial(
            policy_file.open_policy, role=SOLO, trusted=settings.trust, action_repeat=settings.action_repeat
        )
        spaces = environment.roles[SOLO]
        solo = Solo(hire(settings, spaces, environment, opener), spaces.action)
        return cls(settings, environment, f"teacher on {environment.recipe.env.short_name}", solo=solo)

    @property
    def actors(self) -> Mapping[str, Chooser]:
        if self.solo:
            return {SOLO: self.solo}
        return self.snapshot.actors(greedy=not self.settings.sample) if self.snapshot else {}

    @property
    def weights(self) -> Mapping[str, Weights]:
        return self.snapshot.weights() if self.snapshot else {}


def _inherited(folder: RunFolder, asked: PlaySettings, live: Config | None) -> dict[str, Any]:
    """The run's environment and how it is run, with the arguments that were asked for on top."""
    values = {"env": live.env, **dict(live.run)} if live else recalled(folder.stored(), asked.trust, RunSettings)
    same_env = asked.env is None or asked.env == values["env"]
    kept = {
        name: value for name, value in values.get("env_args", {}).items() if same_env and name not in asked.env_args
    }
    inherited = {name: values[name] for name in ("env", *EnvSettings.model_fields) if name in values}
    return inherited | {"env_args": (kept if live else restored(kept)) | asked.env_args}


def _open(settings: PlaySettings, player: str) -> Environment:
    if settings.env is None:
        raise UsageError(f"{player} needs an environment to play in: add --env.")
    return Environment.open(settings.recipe(settings.env), settings.workers, settings.patience())
