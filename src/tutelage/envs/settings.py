"""The settings that say how an environment is built and run."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, model_validator

from tutelage.core.errors import UsageError
from tutelage.core.settings import Count, FilePath, Names, OrAuto, PathText, Positive, Settings, Texts, Whole, listed
from tutelage.envs.config import EnvConfig
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.supervision import Timeouts
from tutelage.envs.wrappers.instructions import InstructionConfig
from tutelage.envs.wrappers.pictures import ImageConfig
from tutelage.envs.wrappers.video_reward import VideoRewardConfig
from tutelage.util.code import Code
from tutelage.util.spelling import option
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
    """Keep this part of each image: top, left, height and width."""
    resize: Annotated[tuple[Annotated[Count, Field(le=4096)], ...], BeforeValidator(listed), Field(max_length=2)] = ()
    """Then scale it to this height and width, or this side; with --pixels the default is 64."""
    grey: bool = False
    """Convert each image to greyscale."""
    atari: bool = True
    """Give Atari games the standard preprocessing: frame skip, greyscale, 84x84 and no-op starts."""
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
    """Action repeat (frame skip): each action is taken this many times."""
    dt: OrAuto[Positive] = None
    """Seconds that a step takes, for dau and for reports in simulated time; auto is the environment's `dt`."""
    workers: OrAuto[Whole] = None
    """Processes that step the environment; 0 is this process, auto is up to 8. Results do not change."""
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
            raise ValueError(f"{option('crop')} takes four numbers: top, left, height and width, the last two above 0.")
        return self

    def env_config(self, env: Code) -> EnvConfig:
        if (self.video_label or self.frame_transfer) and not self.video_reward:
            idle = f"{option('video_label')} and {option('frame_transfer')}"
            raise UsageError(f"{idle} have no effect without {option('video_reward')}.")
        video_reward_config = VideoRewardConfig(self.video_reward, self.video_label, self.frame_transfer)
        return EnvConfig(
            env=env,
            arguments=self.env_args,
            wrappers=self.wrapper,
            action_repeat=self.action_repeat,
            dt=self.dt,
            render=self.pixels or bool(self.video_reward),
            image_config=ImageConfig(self.pixels, self.crop, self.resize, self.grey),
            atari=self.atari,
            instruction_config=self.instruction_config(),
            video_reward_config=video_reward_config if self.video_reward else None,
        )

    def instruction_config(self) -> InstructionConfig:
        return InstructionConfig(self.text_encoder, self.tasks)

    def placement(self) -> WorkerPlacement:
        if self.address and not self.workers:
            address, workers = option("address"), option("workers")
            raise UsageError(f"{address} needs {workers}, with the number of them to place on the cluster.")
        return WorkerPlacement(self.workers, self.address)

    def timeouts(self) -> Timeouts:
        return Timeouts(self.step_timeout, self.start_timeout, self.max_restarts)
