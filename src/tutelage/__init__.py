"""Tutelage trains reinforcement-learning agents, fast, and never loses a run.

Importing it registers the built-in worlds with Gymnasium and PettingZoo. JAX loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tutelage.core.briefing import Briefing
from tutelage.core.errors import TutelageError, UsageError
from tutelage.worlds import register_worlds
from tutelage.worlds.game import Game, Players
from tutelage.worlds.world import Axis, Outcome, World

if TYPE_CHECKING:
    from tutelage.runs.callbacks import Report
    from tutelage.runs.check import check
    from tutelage.runs.demos import demos, train_reward, train_transfer
    from tutelage.runs.evaluation import Evaluation
    from tutelage.runs.policy import Policy, load
    from tutelage.runs.run import Run, chart, evaluate, imagine, watch
    from tutelage.runs.training import resume, train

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
    "imagine",
    "load",
    "resume",
    "train",
    "train_reward",
    "train_transfer",
    "watch",
]

_LAZY = {
    "Evaluation": "evaluation",
    "Policy": "policy",
    "Report": "callbacks",
    "Run": "run",
    "chart": "run",
    "check": "check",
    "demos": "demos",
    "evaluate": "run",
    "imagine": "run",
    "load": "policy",
    "resume": "training",
    "train": "training",
    "train_reward": "demos",
    "train_transfer": "demos",
    "watch": "run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tutelage' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tutelage.runs.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_worlds()
