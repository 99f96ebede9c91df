"""The settings of a run that belong to no agent and no guide."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from tutelage.core.settings import AnyCase, Count, Names, NonNegative, OptionalName, OrAuto, PathText, Settings, Whole
from tutelage.envs.settings import EnvSettings
from tutelage.guides import GUIDES
from tutelage.runs.config.command_settings import RoleTables
from tutelage.util.spelling import option


class RoleSettings(Settings):
    """What a role may have of its own, besides its agent, and the settings of that agent and of guides."""

    weights: Annotated[Literal["shared", "separate"], AnyCase] = "shared"
    """Whether the players of a role learn one policy together (parameter sharing), or one each."""
    init_from: PathText = ""
    """Start from the weights of this run or policy file."""
    guide: Names = ()
    """A guide of your own, as file.py:Class; may be repeated. Its settings become flags."""


class RunSettings(RoleSettings, EnvSettings):
    """The settings of the training loop and its evaluations."""

    MAY_CHANGE: ClassVar[tuple[str, ...]] = (
        *("steps", "eval_every", "video", "video_copies", "log_every", "checkpoint_every", "callback"),
        *("device", "compile"),
    )

    steps: Count = 1_000_000
    """Total timesteps: calls to the environment's step, over all copies. The rollout that reaches it is the last."""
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
    """Evaluate the stochastic policy, with its exploration noise, as well as the deterministic one."""
    eval_env: OptionalName = None
    """Evaluate on this environment instead."""
    eval_env_args: dict[str, Any] = Field(default_factory=dict)
    """A keyword that differs in evaluation, such as held-out data."""
    best_by: str = "return"
    """What best.safetensors is best at: return, length, success_rate or a key of info; min:KEY for lowest."""
    video: bool = False
    """Record a video of the policy at each evaluation."""
    video_copies: Annotated[Count, Field(le=64)] = 1
    """Copies shown side by side in those videos."""
    log_every: OrAuto[Count] = None
    """Steps between rows of metrics; auto is 1/200 of the run, at most 20k."""
    checkpoint_every: NonNegative = 60.0
    """Seconds between checkpoints."""
    callback: Names = ()
    """A function that sees each row of metrics and may add to it or stop the run, as module:name."""
    device: Annotated[Literal["auto", "cpu", "gpu"], AnyCase] = "auto"
    """auto takes a GPU, if there is one, for images, compiled worlds and a larger --size."""
    compile: bool = True
    """--no-compile runs the agent line by line, slowly, for a debugger."""

    @model_validator(mode="after")
    def _videos_need_evaluations(self) -> "RunSettings":
        if self.video and self.eval_every == 0:
            raise ValueError(f"{option('video')} films each evaluation, but {option('eval_every', 0)} turns them off.")
        return self

    @property
    def schedule_length(self) -> int:
        return self.schedule_steps or self.steps

    def with_lengths(self) -> "RunSettings":
        """Fixes what follows from the run's length, so that extending the run does not change it."""
        lengths = automatic_lengths(self.schedule_length)
        return self.model_copy(update={name: value for name, value in lengths.items() if getattr(self, name) is None})


def automatic_lengths(schedule_steps: int) -> dict[str, Any]:
    return {
        "schedule_steps": schedule_steps,
        "eval_every": min(max(schedule_steps // 10, 25_000), 1_000_000),
        "log_every": min(max(schedule_steps // 200, 1), 20_000),
    }


RUN_MODELS: tuple[type[Settings], ...] = (RunSettings, *(guide.settings for guide in GUIDES.values()))
"""The settings that every run has."""
RUN_FIELDS = frozenset(name for model in RUN_MODELS for name in model.model_fields)
CHANGEABLE = frozenset(
    name for model in RUN_MODELS for base in model.__mro__ for name in vars(base).get("MAY_CHANGE", ())
)
"""The settings with which a run may resume at other values."""
