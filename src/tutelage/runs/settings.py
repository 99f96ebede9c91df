"""The settings of training, evaluating and watching that belong to no agent."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from tutelage.collect.instructions import Asking
from tutelage.collect.pictures import Look
from tutelage.collect.recipe import Recipe
from tutelage.collect.site import Site
from tutelage.collect.supervision import Patience
from tutelage.collect.video_reward import Judging
from tutelage.core.code import Code
from tutelage.core.errors import UsageError
from tutelage.core.settings import (
    AnyCase,
    Count,
    FilePath,
    Horizon,
    Names,
    NonNegative,
    OptionalName,
    OrAuto,
    PathText,
    PlanningSettings,
    Positive,
    Settings,
    Texts,
    Whole,
    listed,
    spelt_as_settings,
)
from tutelage.core.text import DEFAULT_ENCODER
from tutelage.guides.settings import GuideSettings, TeacherChoice


class EnvSettings(Settings):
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
    """Give ALE/... games the standard preprocessing."""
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

    def recipe(self, env: Code) -> Recipe:
        if (self.video_label or self.frame_transfer) and not self.video_reward:
            raise UsageError("--video-label and --frame-transfer have no effect without --video-reward.")
        look = Look(self.pixels, self.crop, self.resize, self.grey)
        judging = Judging(self.video_reward, self.video_label, self.frame_transfer) if self.video_reward else None
        plain = Recipe(env, self.env_args, self.wrapper, self.action_repeat, self.dt, look=look, atari=self.atari)
        return replace(plain, render=self.pixels or bool(judging), asking=self.asking(), judging=judging)

    def asking(self) -> Asking:
        return Asking(self.text_encoder, self.tasks)

    def site(self) -> Site:
        if self.address and not self.workers:
            raise UsageError("--address needs --workers, with the number of them to place on the cluster.")
        return Site(self.workers, self.address)

    def patience(self) -> Patience:
        return Patience(self.step_timeout, self.start_timeout, self.max_restarts)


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


class RoleSettings(GuideSettings):
    """What a role may have of its own, besides its agent and that agent's settings."""

    weights: Annotated[Literal["shared", "separate"], AnyCase] = "shared"
    """Whether the players of a role learn one policy together, or one each."""
    init_from: PathText = ""
    """Start from the weights of this run or policy file."""


class RunSettings(RoleSettings, EnvSettings):
    steps: Count = 1_000_000
    """Calls to the environment's step, over all copies. The rollout that reaches this count is the last."""
    seed: Whole = 0
    """Decides the starting weights, the episodes and every random choice."""
    schedule_steps: OrAuto[Count] = None
    """Length of schedules such as the learning rate's; auto is --steps at the first train."""
    roles: RoleTables = Field(default_factory=dict)
    """For one role or player: NAME.SETTING=VALUE, NAME.agent=AGENT, or NAME=POLICY for one that does not learn."""
    eval_every: OrAuto[Whole] = None
    """Steps between evaluations; 0 is never, auto is a tenth of the run, kept between 25k and 1M."""
    eval_episodes: Count = 10
    """Episodes in each evaluation."""
    eval_sample: bool = False
    """Evaluate with the exploration noise as well as without it."""
    eval_env: OptionalName = None
    """Evaluate on this environment instead."""
    eval_env_args: dict[str, Any] = Field(default_factory=dict)
    """A keyword that differs in evaluation, such as held-out data."""
    best_by: str = "return"
    """What best.safetensors is best at: return, length, success_rate or a key of info; min:KEY for lowest."""
    video: bool = False
    """Film the policy at each evaluation."""
    video_copies: Annotated[Count, Field(le=64)] = 1
    """Copies shown side by side in those videos."""
    log_every: OrAuto[Count] = None
    """Steps between rows of metrics; auto is 1/200 of the run, at most 20k."""
    checkpoint_every: NonNegative = 60.0
    """Seconds between checkpoints."""
    callback: Names = ()
    """A function that sees each row of metrics and may add to it or stop the run, as module:name."""
    device: Annotated[Literal["auto", "cpu", "gpu"], AnyCase] = "auto"
    """auto takes a GPU, if there is one, for pictures, compiled worlds and a larger --size."""
    compile: bool = True
    """--no-compile runs the agent line by line, slowly, for a debugger."""

    @model_validator(mode="after")
    def _videos_need_evaluations(self) -> "RunSettings":
        if self.video and self.eval_every == 0:
            raise ValueError("--video films each evaluation, but --eval-every 0 turns them off.")
        return self

    @model_validator(mode="after")
    def _nothing_goes_unused(self) -> "RunSettings":
        teachers = {str(self.teacher), *(str(table.get("teacher")) for table in self.roles.values())}
        if "llm" not in teachers and (self.llm_url or self.llm_model or self.llm_offline):
            raise ValueError("The --llm options have no effect without --teacher llm.")
        if not teachers & {"llm", "planner"} and self.briefing:
            raise ValueError("--briefing has no effect without --teacher llm or --teacher planner.")
        return self

    @property
    def schedule_length(self) -> int:
        return self.schedule_steps or self.steps

    def with_lengths(self) -> "RunSettings":
        """Fixes what follows from the run's length, so that extending the run does not change it."""
        lengths = automatic_lengths(self.schedule_length) | ({} if self.teacher else {"teacher_steps": None})
        return self.model_copy(update={name: value for name, value in lengths.items() if getattr(self, name) is None})


def automatic_lengths(schedule_steps: int) -> dict[str, Any]:
    return {
        "schedule_steps": schedule_steps,
        "eval_every": min(max(schedule_steps // 10, 25_000), 1_000_000),
        "teacher_steps": max(schedule_steps // 4, 1),
        "log_every": min(max(schedule_steps // 200, 1), 20_000),
    }


CHANGEABLE = frozenset(
    [
        "steps",
        "workers",
        "address",
        "step_timeout",
        "start_timeout",
        "max_restarts",
        "eval_every",
        "video",
        "video_copies",
        "log_every",
        "checkpoint_every",
        "callback",
        "device",
        "compile",
        *("llm_url", "llm_budget", "llm_timeout", "llm_retries", "llm_concurrency", "llm_cache", "llm_offline"),
    ]
)
"""Settings that do not touch what is learnt, so a run may resume with other values."""


class PlaySettings(EnvSettings):
    """Those that are not given are as in the run."""

    env: OptionalName = None
    """The environment to play, if not the run's own."""
    seed: Annotated[Whole, Field(lt=2**30)] = 0
    """Episode i is reset with this seed plus i."""
    best: bool = False
    """Use the policy that did best in the periodic evaluations."""
    at: Whole | None = None
    """Use the stored policy nearest to this step."""
    roles: RoleTables = Field(default_factory=dict)
    """NAME=POLICY hands a role or a player to another policy, such as random or another run."""
    sample: bool = False
    """Draw actions at random from the policy instead of taking the likeliest."""
    trust: bool = False
    """Import the code that the run names, even if you did not train it here."""

    @property
    def is_a_test(self) -> bool:
        """Whether a world may use what it holds out from training."""
        return True


class AskSettings(PlaySettings):
    say: str = ""
    """Give this instruction in every episode."""
    shuffle_instructions: bool = False
    """As a control, give the instruction of another task that fits the scene."""

    def asking(self) -> Asking:
        return Asking(self.text_encoder, self.tasks, self.say, self.shuffle_instructions)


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


class ExportSettings(Settings):
    out: Path | None = None
    """An .onnx file; by default policy.onnx in the run's folder."""
    best: bool = False
    """Use the policy that did best in the periodic evaluations."""
    at: Whole | None = None
    """Use the stored policy nearest to this step."""
    player: str = ""
    """Whose policy, where several were trained."""
    trust: bool = False
    """Import the code that the run names, even if you did not train it here."""
