"""What agents learn from besides the reward. This module imports no guide, and so no JAX."""

import importlib
import typing
from typing import TYPE_CHECKING

from tutelage.core.settings import Settings

if TYPE_CHECKING:
    from tutelage.guides.guide import Guide

GUIDES = {
    "her": "her:Hindsight",
    "relabel": "relabel:Relabelling",
    "teacher": "teacher.kickstart:Kickstart",
    "clip_rewards": "clip_rewards:Clipping",
    "svo": "svo:Social",
    "cpc": "cpc:Contrastive",
    "curl": "views:Curl",
    "drq": "views:Shifts",
}
"""By the setting that switches each on, in the order in which they run."""


def load_guide(switch: str) -> "type[Guide]":
    module, name = GUIDES[switch].split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def guide_settings(switch: str) -> type[Settings]:
    """The annotation of the constructor's `settings` argument, as for an agent."""
    return typing.get_type_hints(load_guide(switch).__init__)["settings"]
