"""Tutelage trains reinforcement-learning agents, fast, and never loses a run.

Importing it registers the built-in worlds with Gymnasium and PettingZoo. JAX loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tutelage.core.briefing import Briefing
from tutelage.core.errors import TutelageError, UsageError
from tutelage.core.haste import uncollected
from tutelage.worlds import register_worlds
from tutelage.worlds.game import Game, Players
from tutelage.worlds.world import Axis, Outcome, World

if TYPE_CHECKING:
    from tutelage.runs.callbacks import Report
    from tutelage.runs.check import check
    from tutelage.runs.demos import demos, train_reward, train_transfer
    from tutelage.runs.evaluation import Evaluation
    from tutelage.runs.exporting import export
    from tutelage.runs.policy import Policy, load
    from tutelage.runs.run import Run, chart, evaluate, imagine, watch
    from tutelage.runs.training import resume, train
    from tutelage.studies.report import report
    from tutelage.studies.seeds import train_seeds
    from tutelage.studies.sweep import sweep

__all__ = [
    "Axis",
    "Briefing",
    "Evaluation",
    "Game",
    "Outcome",
    "Players",
    "Policy",
    "Report",
    "Run",
    "TutelageError",
    "UsageError",
    "World",
    "chart",
    "check",
    "demos",
    "evaluate",
    "export",
    "imagine",
    "load",
    "report",
    "resume",
    "sweep",
    "train",
    "train_reward",
    "train_seeds",
    "train_transfer",
    "watch",
]

_LAZY = {
    "runs.callbacks": ["Report"],
    "runs.check": ["check"],
    "runs.demos": ["demos", "train_reward", "train_transfer"],
    "runs.evaluation": ["Evaluation"],
    "runs.exporting": ["export"],
    "runs.policy": ["Policy", "load"],
    "runs.run": ["Run", "chart", "evaluate", "imagine", "watch"],
    "runs.training": ["resume", "train"],
    "studies.report": ["report"],
    "studies.seeds": ["train_seeds"],
    "studies.sweep": ["sweep"],
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            with uncollected():
                return getattr(importlib.import_module(f"tutelage.{module}"), name)
    raise AttributeError(f"module 'tutelage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


register_worlds()
