"""The settings of reports and sweeps."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tutelage.core.settings import AnyCase, Count, Settings, Whole, listed

MOST_SEEDS = 1000


def _policies(given: Any) -> Any:
    is_several = isinstance(given, Iterable) and not (isinstance(given, str) or callable(given))
    return list(given) if is_several else listed(given)


class SeedSettings(Settings):
    seeds: Annotated[Count, Field(le=MOST_SEEDS)] = 1
    """Train this many seeds from --seed on, side by side, each in a folder of its own under --out."""


class ReportSettings(Settings):
    out: Path = Path("report.html")
    """An .html page (by default report.html), the curves as .png or .pdf, or the numbers as .csv."""
    baseline: Annotated[tuple[Any, ...], BeforeValidator(_policies)] = ("random",)
    """Policies to compare with on the same episodes: random, scripted, module:function, a run, or none."""
    episodes: Annotated[Whole, Field(le=100_000)] = 0
    """Score each run's latest policy on this many fresh episodes; 0 uses its last evaluation."""
    metric: str = ""
    """What the curves show first; by default the return."""
    video: bool = True
    """Film the best run's policy for the page."""
    trust: bool = False
    """Import the code that the runs name, even if you did not train them here."""


class SweepFile(Settings):
    """The keys of a sweep's TOML file."""

    agent: str
    env: str
    search: Annotated[Literal["grid", "random", "optuna"], AnyCase] = "optuna"
    trials: Annotated[Count, Field(le=100_000)] = 20
    best_by: str = "return"
    stages: Annotated[Count, Field(le=100)] = 5
    early_stopping: bool = True
    check_seeds: Annotated[Count, Field(le=MOST_SEEDS)] = 3
    cores: Count = 1
    settings: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Any]

    @property
    def sign(self) -> int:
        """The factor that turns a score, which is maximised, back into the `best_by` metric."""
        return -1 if self.best_by.startswith("min:") else 1
