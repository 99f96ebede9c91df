"""The settings of all guides."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tutelage.core.code import Code
from tutelage.core.settings import (
    AnyCase,
    Count,
    Fraction,
    NonNegative,
    Number,
    OptionalName,
    OrAuto,
    PathText,
    Positive,
    Settings,
    Whole,
    listed,
    path_as_text,
)

KEY_VARIABLE = "TUTELAGE_LLM_KEY"


def _server(url: Code | None) -> Code | None:
    parts = urlsplit(url.name) if url else None
    if parts and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
        raise ValueError("it should be an address such as http://localhost:8080/v1")
    return url


class TeacherChoice(Settings):
    """Which teacher, for training and for `eval teacher` alike."""

    teacher: Annotated[OptionalName, BeforeValidator(path_as_text)] = None
    """Learn from a run or policy file, module:function, planner (a table of plans) or llm."""
    briefing: OptionalName = None
    """For planner and llm: a tutelage.Briefing as module:name, if the environment is not a world with its own."""
    llm_url: Annotated[OptionalName, AfterValidator(_server)] = None
    """An OpenAI-compatible server, such as http://localhost:8080/v1. The key is read from TUTELAGE_LLM_KEY."""
    llm_model: str = ""
    """The model's name on that server."""
    llm_samples: Annotated[Count, Field(le=100)] = 5
    """Plans drawn for each situation. Their frequencies make the labels."""
    llm_temperature: OrAuto[NonNegative] = None
    """How freely the model answers; auto leaves it to the server."""
    llm_budget: Whole = 2500
    """The most queries that the run may send, retries included."""
    llm_timeout: Positive = 60.0
    """Seconds that one query may take."""
    llm_retries: Annotated[Whole, Field(le=10)] = 2
    """Further tries after a query fails or its answer is malformed."""
    llm_concurrency: Annotated[Count, Field(le=256)] = 4
    """Queries under way at once."""
    llm_cache: PathText = ""
    """The .jsonl file of answers that runs share; by default one in your data directory."""
    llm_offline: bool = False
    """Contact no server, and use the stored answers alone."""

    @model_validator(mode="after")
    def _no_secret_in_the_address(self) -> "TeacherChoice":
        parts = urlsplit(self.llm_url.name) if self.llm_url else None
        if parts and ("@" in parts.netloc or parts.query):
            raise ValueError(f"--llm.url is stored, so it cannot hold a password or a query. Set {KEY_VARIABLE}.")
        return self


class GuideSettings(TeacherChoice):
    teacher_weight: Positive = 1.0
    """Weight of the teacher's loss at the start."""
    teacher_steps: OrAuto[Count] = None
    """Steps over which that weight fades to zero; auto is a quarter of --schedule-steps."""
    teacher_labels: Annotated[Literal["soft", "hard"], AnyCase] = "soft"
    """Learn the teacher's probabilities, or one action drawn from them."""
    clip_rewards: bool = False
    """Learn from rewards cut to the range -1 to 1. Returns are reported uncut."""
    svo: Annotated[tuple[Annotated[Number, Field(ge=-180, le=180)], ...], BeforeValidator(listed)] = ()
    """Social value orientation in degrees, for all players or for each: 0 selfish, 45 prosocial, 90 altruistic."""
    svo_rule: Annotated[Literal["blend", "angle"], AnyCase] = "blend"
    """blend mixes a player's reward with its peers'; angle fines it when their split is not the one it wants."""
    svo_smoothing: Annotated[Number, Field(ge=1)] = 5.0
    """Rewards are averaged over about this many steps."""
    svo_weight: NonNegative = 1.0
    """With the rule angle, the fine at each step for each radian."""
    cpc: bool = False
    """Contrastive predictive coding, for agents with memory."""
    cpc_steps: Annotated[Count, Field(le=64)] = 4
    """How many steps ahead memory has to predict."""
    cpc_weight: Positive = 0.1
    """Weight of its loss."""
    curl: bool = False
    """CURL, for pictures: a contrastive loss on random crops."""
    curl_weight: Positive = 0.01
    """Weight of its loss."""
    drq: bool = False
    """DrQ, for pictures: each is shifted at random whenever it is replayed."""
    her: bool = False
    """Hindsight relabelling, for environments with achieved_goal, desired_goal and compute_reward."""
    her_share: Fraction = 0.8
    """The share of samples whose goal is swapped for one reached later in their episode."""
    relabel: bool = False
    """Replay each episode as an attempt at any task that fits its scene, for environments with instructions."""
    relabel_boost: Annotated[Number, Field(ge=1)] = 8.0
    """A step that paid 1 for a task is replayed for it this many times as often as one that paid nothing."""
