"""The settings that choose a teacher, for training and for `eval teacher` alike."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tutelage.core.errors import UsageError
from tutelage.core.settings import (
    AnyCase,
    Count,
    NonNegative,
    OptionalName,
    OrAuto,
    PathText,
    Positive,
    Settings,
    Whole,
    path_as_text,
)
from tutelage.util.code import Code
from tutelage.util.spelling import option

KEY_VARIABLE = "TUTELAGE_LLM_KEY"


def _server(url: Code | None) -> Code | None:
    parts = urlsplit(url.name) if url else None
    if parts and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
        raise ValueError("it should be an address such as http://localhost:8080/v1")
    return url


class TeacherSettings(Settings):
    MAY_CHANGE: ClassVar[tuple[str, ...]] = (
        "llm_url",
        "llm_budget",
        "llm_timeout",
        "llm_retries",
        "llm_concurrency",
        "llm_cache",
        "llm_offline",
        "llm_max_tokens",
    )

    teacher: Annotated[OptionalName, BeforeValidator(path_as_text)] = None
    """Learn from a run or policy file, module:function, planner (a table of plans) or llm."""
    briefing: OptionalName = None
    """For planner and llm: a tutelage.Briefing as module:name, if the environment is not a world with its own."""
    llm_url: Annotated[OptionalName, AfterValidator(_server)] = None
    """An OpenAI-compatible server, such as http://localhost:8080/v1. The key is read from TUTELAGE_LLM_KEY."""
    llm_model: str = ""
    """The model's name on that server."""
    llm_samples: Annotated[Count, Field(le=100)] = 5
    """Plans sampled for each situation. Their frequencies make the labels."""
    llm_temperature: OrAuto[NonNegative] = None
    """Sampling temperature; auto leaves it to the server."""
    llm_max_tokens: Whole = 2048
    """The most tokens in one answer, reasoning included; 0 leaves it to the server."""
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
    def _no_secret_in_the_address(self) -> "TeacherSettings":
        parts = urlsplit(self.llm_url.name) if self.llm_url else None
        if parts and ("@" in parts.netloc or parts.query):
            url = option("llm_url")
            raise ValueError(f"{url} is stored, so it cannot hold a password or a query. Set {KEY_VARIABLE}.")
        return self


class KickstartSettings(TeacherSettings):
    teacher_weight: Positive = 1.0
    """Weight of the kickstarting (distillation) loss at the start."""
    teacher_steps: OrAuto[Count] = None
    """Steps over which that weight fades to zero; auto is a quarter of --schedule-steps."""
    teacher_labels: Annotated[Literal["soft", "hard"], AnyCase] = "soft"
    """Learn the teacher's probabilities, or one action sampled from them."""

    @classmethod
    def check_together(cls, learners: Sequence[Self]) -> None:
        teachers = {str(settings.teacher) for settings in learners}
        for settings in learners:
            if "llm" not in teachers and (settings.llm_url or settings.llm_model or settings.llm_offline):
                raise UsageError(f"The LLM's settings have no effect without {option('teacher', 'llm')}.")
            if not teachers & {"llm", "planner"} and settings.briefing:
                planners = f"{option('teacher', 'llm')} or {option('teacher', 'planner')}"
                raise UsageError(f"{option('briefing')} has no effect without {planners}.")
