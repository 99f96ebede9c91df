"""The settings of the commands that play or export a policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tutelage.core.errors import UsageError
from tutelage.core.settings import Count, Horizon, OptionalName, OrAuto, PlanningSettings, Settings, Texts, Whole
from tutelage.envs.settings import EnvSettings
from tutelage.envs.wrappers.instructions import InstructionConfig
from tutelage.guides.teacher.choice import TeacherSettings
from tutelage.util.spelling import spelt_as_settings


def role_tables(given: Any) -> Any:
    """Returns a table of settings for each name, from the entries NAME = POLICY, NAME.KEY = VALUE and NAME = TABLE."""
    if not isinstance(given, Mapping):
        return given
    tables: dict[str, dict[str, Any]] = {}
    for entry, value in given.items():
        name, _, key = str(entry).partition(".")
        table = {key: value} if key else value
        if not isinstance(table, Mapping):
            table = {"policy": value}
        if table.get("policy") == "":
            raise UsageError(f"The role {name} is given an empty policy.")
        tables[name] = tables.get(name, {}) | spelt_as_settings(table, f"The role {name}")
    return tables


RoleTables = Annotated[dict[str, dict[str, Any]], BeforeValidator(role_tables)]


class PolicyChoice(Settings):
    """Which of a run's policies to load."""

    best: bool = False
    """Use the policy that did best in the periodic evaluations."""
    at: Whole | None = None
    """Use the stored policy nearest to this step."""
    trust: bool = False
    """Import the code that the run names, even if you did not train it here."""


class PlaySettings(PolicyChoice, EnvSettings):
    """The settings for playing a policy. Those that are not given are as in the run."""

    env: OptionalName = None
    """The environment to play, if not the run's own."""
    seed: Annotated[Whole, Field(lt=2**30)] = 0
    """Episode i is reset with this seed plus i."""
    roles: RoleTables = Field(default_factory=dict)
    """NAME=POLICY hands a role or a player to another policy, such as random or another run."""
    sample: bool = False
    """Sample actions from the stochastic policy instead of the likeliest. It is on if those get stuck."""

    @property
    def is_a_test(self) -> bool:
        """Whether a world may use what it holds out from training."""
        return True


class AskSettings(PlaySettings):
    say: str = ""
    """Give this instruction in every episode."""
    shuffle_instructions: bool = False
    """As a control, give the instruction of another task that fits the scene."""

    def instruction_config(self) -> InstructionConfig:
        return InstructionConfig(self.text_encoder, self.tasks, self.say, self.shuffle_instructions)


class OwnEnvSettings(PlaySettings):
    @property
    def is_a_test(self) -> bool:
        return False


class EvalSettings(TeacherSettings, PlanningSettings, AskSettings):
    episodes: Annotated[Count, Field(le=10_000_000)] = 20
    """Episodes to play."""
    record: Path | None = None
    """Store the episodes in this .npz file."""

    @property
    def is_a_test(self) -> bool:
        """Whether nothing is recorded, since recorded episodes are for learning from."""
        return self.record is None


class ChartSettings(PlaySettings):
    out: Path | None = None
    """A .png file; by default chart.png in the run's folder."""
    blend: Annotated[Texts, Field(max_length=2)] = ()
    """Two instructions: draw the action as they are mixed, in the scene of the episode with --seed."""


class ImagineSettings(PlaySettings):
    out: Path | None = None
    """A .png file for the sheet; by default imagine.png in the run's folder. The video goes beside it."""
    context: Annotated[Count, Field(le=1000)] = 5
    """Real steps that the model sees."""
    horizon: Horizon = 30
    """The imagination horizon: steps that the model then predicts open-loop."""
    episodes: Annotated[Count, Field(le=1000)] = 20
    """Episodes that the errors are averaged over. The video shows six."""


class WatchSettings(TeacherSettings, PlanningSettings, AskSettings):
    out: Path | None = None
    """An .mp4 or .gif file, or a .png for plots of the episode; by default in the run's videos folder."""
    copies: Annotated[Count, Field(le=64)] = 1
    """Copies shown side by side."""
    episodes: OrAuto[Count] = None
    """Episodes to show; auto is one for each copy."""
    live: bool = False
    """Show it in a window instead of writing a file."""


class ExportSettings(PolicyChoice):
    out: Path | None = None
    """An .onnx file; by default policy.onnx in the run's folder."""
    player: str = ""
    """Whose policy, where several were trained."""
    sample: bool = False
    """Have the model sample its discrete actions. It is on if the likeliest ones get stuck."""
