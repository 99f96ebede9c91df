"""What a call to `train` or `resume` asks for, before any environment is built."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tutelage.agents import load_agent, settings_class
from tutelage.core.errors import UsageError
from tutelage.core.settings import reject_unknown
from tutelage.runs.config import arguments, data_files
from tutelage.runs.config.config import recalled, recalled_arguments
from tutelage.runs.config.data_files import DataFile
from tutelage.runs.config.harmless import ArgumentScreen
from tutelage.runs.config.layers import ARGUMENT_TABLES, Layer, overridden, stacked, without
from tutelage.runs.config.run_settings import CHANGEABLE, RunSettings, automatic_lengths
from tutelage.runs.config.schema import LearnerConfig, Schema
from tutelage.runs.config.toml_file import read_settings
from tutelage.runs.store import config_migrations
from tutelage.runs.store.folder import RunFolder
from tutelage.util.code import Code
from tutelage.util.files import FORMAT
from tutelage.util.spelling import option, ungrouped

logger = logging.getLogger(__name__)

FIXED_AT_THE_START = ("schedule_steps", "eval_every", "log_every", "warmup_steps")
"""The settings whose defaults follow the run's length. A run that is extended keeps them."""


@dataclass(frozen=True)
class Request:
    """An agent, an environment and the layers of settings for a run."""

    agent: Code
    env: Code
    given: Layer
    """The user's keywords, over any file of settings."""
    inherited: Layer = field(default_factory=dict)
    """What a run that is carried on keeps, unless it is given."""
    given_names: Sequence[str] | None = None
    stored_files: Sequence[DataFile] | None = None

    @classmethod
    def to_train(
        cls, agent: Any, env: Any, keywords: Layer, config: Path | str | None = None, trust: bool = False
    ) -> "Request":
        """Returns the request of a call to `train`. `config` is a TOML file of settings."""
        agent = Code.given(agent)
        given = ungrouped(keywords)
        names = set(given)
        if config:
            path = Path(config)
            from_file = file_layer(path, agent, given, trust)
            as_read = read_settings(path.expanduser())
            guide = given.get("guide", from_file.get("guide"))
            require_known(agent, _as_written(from_file, as_read), guide, f" (in {path})")
            names.update(as_read.get("given", from_file))
            given = stacked(from_file, given)
        require_known(agent, ungrouped(keywords), given.get("guide"))
        return cls(agent, Code.given(env), given, given_names=list(names))

    @classmethod
    def to_resume(cls, folder: RunFolder, keywords: Layer, trust: bool) -> "Request":
        given = ungrouped(keywords)
        stored = folder.stored()
        values = recalled(stored, trust, recalled(stored, trust)["agent"])
        agent, env = values.pop("agent"), values.pop("env")
        require_known(agent, given | _as_written(values, stored), values["guide"])
        if fixed := given.keys() - CHANGEABLE:
            instead = option("init_from", folder.name)
            raise UsageError(f"{option(min(fixed))} cannot change within a run. Start a new one with {instead}.")
        files = []
        for name in values.keys() & set(ARGUMENT_TABLES):
            values[name], named = recalled_arguments(values[name], stored.get("project", ""), folder.path)
            files += named
        if any(not code.storable for code in values.get("callback", ())) and "callback" not in given:
            logger.warning("The run had a callback with no importable name, and resumes without it.")
            values["callback"] = tuple(code for code in values["callback"] if code.storable)
        given_names = list({*stored["given"], *given}) if "given" in stored else None
        return cls(agent, env, given, overridden(values, given), given_names, files)

    def carrying_on(self, stored: dict[str, Any]) -> "Request":
        """Returns the request for a folder that holds a run, which keeps some values whose defaults have changed."""
        fixed = {name: stored[name] for name in FIXED_AT_THE_START if name in stored}
        return replace(self, inherited=config_migrations.inherited(stored) | fixed)

    @property
    def values(self) -> Layer:
        return stacked(self.inherited, self.given)

    @cached_property
    def asked(self) -> LearnerConfig:
        """The settings as far as they follow without the environment. Mistakes in them are thus found at once."""
        asked = LearnerConfig.resolve(self.agent, self.values)
        for code in (*asked.run.callback, *asked.run.wrapper):
            if not callable(code.load()):
                raise UsageError(f"{code} is not a function or a class.")
        return asked

    @property
    def envs(self) -> list[Code]:
        """The environments for training and for evaluation."""
        return [self.env, self.asked.run.eval_env] if self.asked.run.eval_env else [self.env]

    def files(self) -> Sequence[DataFile]:
        """Returns the files that the environment is given. A new run's are looked for in the working directory."""
        if self.stored_files is not None:
            return self.stored_files
        screen = ArgumentScreen(*self.envs)
        named = data_files.named_in(data_files.leaves([self.asked.run.env_args, self.asked.run.eval_env_args]), screen)
        captured = data_files.named_in(arguments.captured(code for code in self.envs if not code.storable), screen)
        return [*named, *(file for file in captured if file.path.is_file())]


def require_known(agent: Code, names: Layer, guide: Any, where: str = "") -> None:
    """Refuses a setting that neither the run, the agent nor a guide has."""
    if "seeds" in names:
        raise UsageError(f"seeds is not a setting of one run{where}. Use tutelage train --seeds, or call train_seeds.")
    reject_unknown(names, RunSettings, *Schema.of(agent, guide).models, where=where)


def _as_written(values: Layer, stored: dict[str, Any]) -> Layer:
    """Leaves out what a migration added to a stored config, since some of that is for other kinds of agent."""
    added = config_migrations.added_settings(stored.get("format", FORMAT), stored.get("agent", ""))
    return without(values, lambda name, _: name in added)


def guides_in(path: Path, trust: bool) -> Any:
    """Returns the user's guides that a TOML file names."""
    values = read_settings(path.expanduser())
    return (recalled(values, trust) if _came_with_a_run(path.expanduser(), values) else values).get("guide")


def _came_with_a_run(path: Path, values: Layer) -> bool:
    """Whether a file may be someone else's. It must not be the only one to say whether it is."""
    return "format" in values or any(path.parent.glob("*.safetensors"))


def file_layer(path: Path, agent: Code, keywords: Layer, trust: bool) -> Layer:
    """Returns the settings in a TOML file, without those that the keywords above it replace or imply."""
    path = path.expanduser()
    values = read_settings(path)
    project = str(values.get("project", ""))
    if _came_with_a_run(path, values):
        values = recalled(values, trust, agent)
        if "steps" in keywords and isinstance(length := values.get("schedule_steps"), int):
            automatic = automatic_lengths(length)
            values = without(values, lambda name, value: name in automatic and value == automatic[name])
        values = overridden(values, keywords)
    for name in ARGUMENT_TABLES:
        if isinstance(values.get(name), dict):
            kept = {key: value for key, value in values[name].items() if key not in keywords.get(name, ())}
            values[name], _ = recalled_arguments(kept, project, path.absolute().parent)
    unwanted = {"agent", "env", *settings_class(load_agent(agent)).implied(keywords)}
    return {name: value for name, value in values.items() if name not in unwanted}
