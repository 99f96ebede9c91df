"""The settings of an environment, and of the commands that play in one."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, model_validator

from tutelage.core.errors import UsageError
from tutelage.core.settings import (
    Count,
    FilePath,
    Horizon,
    Names,
    OptionalName,
    OrAuto,
    PathText,
    PlanningSettings,
    Positive,
    Settings,
    Texts,
    Whole,
    listed,
)
from tutelage.envs.config import EnvConfig
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.supervision import Timeouts
from tutelage.envs.wrappers.instructions import InstructionConfig
from tutelage.envs.wrappers.pictures import ImageConfig
from tutelage.envs.wrappers.video_reward import VideoRewardConfig
from tutelage.guides.teacher.choice import TeacherChoice
from tutelage.util.code import Code
from tutelage.util.spelling import spelt_as_settings
from tutelage.util.text_encoder import DEFAULT_ENCODER


class EnvSettings(Settings):
    MAY_CHANGE: ClassVar[tuple[str, ...]] = ("workers", "address", "step_timeout", "start_timeout", "max_restarts")

    env_args: dict[str, Any] = Field(default_factory=dict)
    """A keyword for the environment's constructor; env:NAME reads a variable, which is never stored."""
    wrapper: Names = ()
    """A Gymnasium wrapper to put around the environment, as module:Name; may be repeated."""
    pixels: bool = False
    """Learn from the environment's rendered frames instead of its observations."""
    crop: Annotated[tuple[Whole, ...], BeforeValidator(listed)] = ()
    """Keep this part of each picture: top, left, height and width."""
    resize: Annotated[tuple[Annotated[Count, Field(le=4096)], ...], BeforeValidator(listed), Field(max_length=2)] = ()
    """Then scale it to this height and width, or this side; with --pixels the default is 64."""
    grey: bool = False
    """Drop each picture's colour."""
    atari: bool = True
    """Give Atari games the standard preprocessing."""
    text_encoder: PathText = DEFAULT_ENCODER
    """Reads text in observations: a model on the Hugging Face hub or in a folder, code (one-hot tasks), or none."""
    tasks: Texts = ()
    """Ask only for these of the environment's tasks."""
    video_reward: FilePath = ""
    """An ONNX classifier that gives the rewards, from a film of each episode."""
    video_label: str = ""
    """The classifier's label for success, where the environment has no tasks and there is a choice."""
    frame_transfer: FilePath = ""
    """An ONNX model that redraws the film in the look of the classifier's clips."""
    action_repeat: Count = 1
    """Each action is taken this many times."""
    dt: OrAuto[Positive] = None
    """Seconds that a step takes, for dau and for reports in simulated time; auto is the environment's `dt`."""
    workers: OrAuto[Whole] = None
    """Processes that step the environment; 0 is this process, auto is one to a core. Results do not change."""
    address: str = ""
    """Place the --workers on the Ray cluster at this address, or auto. A run does not store it."""
    step_timeout: OrAuto[Positive] = None
    """Seconds before a step or reset counts as hung; auto is 20, or ten times the slowest so far."""
    start_timeout: OrAuto[Positive] = None
    """The same for construction and the first reset and step; auto is 180, or ten times --step-timeout."""
    max_restarts: Whole = 10
    """Give up when one copy needs more restarts than this without getting anywhere."""
    eval_max_steps: OrAuto[Count] = None
    """Evaluation cuts an episode here, and says so; auto is 10,000 if the environment has no time limit."""

    @model_validator(mode="after")
    def _crop_is_a_box(self) -> "EnvSettings":
        if self.crop and not (len(self.crop) == 4 and all(self.crop[2:])):
            raise ValueError("--crop takes four numbers: top, left, height and width, the last two above 0.")
        return self

    def env_config(self, env: Code) -> EnvConfig:
        if (self.video_label or self.frame_transfer) and not self.video_reward:
            raise UsageError("--video-label and --frame-transfer have no effect without --video-reward.")
        image_config = ImageConfig(self.pixels, self.crop, self.resize, self.grey)
        video_reward_config = (
            VideoRewardConfig(self.video_reward, self.video_label, self.frame_transfer) if self.video_reward else None
        )
        plain = EnvConfig(
            env, self.env_args, self.wrapper, self.action_repeat, self.dt, image_config=image_config, atari=self.atari
        )
        return replace(
            plain,
            render=self.pixels or bool(video_reward_config),
            instruction_config=self.instruction_config(),
            video_reward_config=video_reward_config,
        )

    def instruction_config(self) -> InstructionConfig:
        return InstructionConfig(self.text_encoder, self.tasks)

    def placement(self) -> WorkerPlacement:
        if self.address and not self.workers:
            raise UsageError("--address needs --workers, with the number of them to place on the cluster.")
        return WorkerPlacement(self.workers, self.address)

    def timeouts(self) -> Timeouts:
        return Timeouts(self.step_timeout, self.start_timeout, self.max_restarts)


def role_tables(given: Any) -> Any:
    """A table of settings for each name, from entries such as NAME = POLICY, NAME.KEY = VALUE and NAME = TABLE."""
    if not isinstance(given, Mapping):
        return given
    tables: dict[str, dict[str, Any]] = {}
    for entry, value in given.items():
        name, _, key = str(entry).partition(".")
        table = {key: value} if key else value if isinstance(value, Mapping) else {"policy": value}
        if table.get("policy") == "":
            raise UsageError(f"The role {name} is given an empty policy.")
        tables[name] = tables.get(name, {}) | spelt_as_settings(table, f"The role {name}")
    return tables


RoleTables = Annotated[dict[str, dict[str, Any]], BeforeValidator(role_tables)]


class PolicyChoice(Settings):
    best: bool = False
    """Use the policy that did best in the periodic evaluations."""
    at: Whole | None = None
    """Use the stored policy nearest to this step."""
    trust: bool = False
    """Import the code that the run names, even if you did not train it here."""


class PlaySettings(PolicyChoice, EnvSettings):
    """Those that are not given are as in the run."""

    env: OptionalName = None
    """The environment to play, if not the run's own."""
    seed: Annotated[Whole, Field(lt=2**30)] = 0
    """Episode i is reset with this seed plus i."""
    roles: RoleTables = Field(default_factory=dict)
    """NAME=POLICY hands a role or a player to another policy, such as random or another run."""
    sample: bool = False
    """Draw actions at random from the policy instead of taking the likeliest."""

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


class EvalSettings(TeacherChoice, PlanningSettings, AskSettings):
    episodes: Annotated[Count, Field(le=10_000_000)] = 20
    """Episodes to play."""
    record: Path | None = None
    """Store the episodes in this .npz file."""

    @property
    def is_a_test(self) -> bool:
        """Recorded episodes are for learning from."""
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
    """Steps that it then predicts."""
    episodes: Annotated[Count, Field(le=1000)] = 20
    """Episodes that the errors are averaged over. The video shows six."""


class WatchSettings(TeacherChoice, PlanningSettings, AskSettings):
    out: Path | None = None
    """An .mp4 or .gif file, or a .png for plots of the episode; by default in the run's videos folder."""
    copies: Annotated[Count, Field(le=64)] = 1
    """Copies shown side by side."""
    episodes: OrAuto[Count] = None
    """Episodes to show; auto is one for each copy."""
    live: bool = False
    """Show it in a window instead of writing a file."""


class DemoSettings(EnvSettings):
    out: Path = Path("clips")
    """The folder to fill; by default clips."""
    policy: OptionalName = None
    """A function of an observation, as module:name, in place of the environment's own script."""
    clips: Annotated[Count, Field(le=100_000)] = 200
    """For each task. As many as all of those together show none done."""
    frames: Annotated[Count, Field(ge=2, le=1000)] = 7
    """Of each clip, evenly spread over its episode."""
    size: Annotated[Count, Field(ge=16, le=1024)] = 64
    """Each frame is scaled to a square of this side."""
    seed: Annotated[Whole, Field(lt=10**7)] = 0
    """Decides the episodes and the slips."""


class ExportSettings(PolicyChoice):
    out: Path | None = None
    """An .onnx file; by default policy.onnx in the run's folder."""
    player: str = ""
    """Whose policy, where several were trained."""
