"""Tutelage trains reinforcement-learning agents, fast, and never loses a run.

Importing it registers the built-in worlds with Gymnasium and PettingZoo. JAX loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tutelage.core.briefing import Briefing
from tutelage.core.errors import TutelageError, UsageError
from tutelage.core.extras import EnvExtra, Extra, InfoNumber
from tutelage.util.gc_paused import gc_paused
from tutelage.worlds import register_worlds
from tutelage.worlds.game import Game, Players
from tutelage.worlds.world import Axis, Outcome, World

if TYPE_CHECKING:
    from tutelage.guides.guide import Guide, GuideContext
    from tutelage.runs.evaluate.check import check
    from tutelage.runs.evaluate.evaluation import Evaluation
    from tutelage.runs.policy.exporting import export
    from tutelage.runs.policy.policy import Policy, load
    from tutelage.runs.run import Run, chart, evaluate, imagine, watch
    from tutelage.runs.train.callbacks import Report
    from tutelage.runs.train.training import resume, train
    from tutelage.studies.report.report import report
    from tutelage.studies.seeds.launch import train_seeds
    from tutelage.studies.sweep.sweep import sweep
    from tutelage.video_reward.demos import demos, train_reward, train_transfer

__all__ = [
    "Axis",
    "Briefing",
    "EnvExtra",
    "Evaluation",
    "Extra",
    "Game",
    "Guide",
    "GuideContext",
    "InfoNumber",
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
    "guides.guide": ["Guide", "GuideContext"],
    "runs.train.callbacks": ["Report"],
    "runs.evaluate.check": ["check"],
    "video_reward.demos": ["demos", "train_reward", "train_transfer"],
    "runs.evaluate.evaluation": ["Evaluation"],
    "runs.policy.exporting": ["export"],
    "runs.policy.policy": ["Policy", "load"],
    "runs.run": ["Run", "chart", "evaluate", "imagine", "watch"],
    "runs.train.training": ["resume", "train"],
    "studies.report.report": ["report"],
    "studies.seeds.launch": ["train_seeds"],
    "studies.sweep.sweep": ["sweep"],
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            with gc_paused():
                return getattr(importlib.import_module(f"tutelage.{module}"), name)
    raise AttributeError(f"module 'tutelage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


register_worlds()
