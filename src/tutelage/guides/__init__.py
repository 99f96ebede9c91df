"""What agents learn from besides the reward. This module imports no guide, and so no JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tutelage.guides.guide import Guide

GUIDES = {
    "her": "hindsight:Hindsight",
    "relabel": "relabelling:Relabelling",
    "teacher": "teacher.kickstart:Kickstart",
    "clip_rewards": "clipping:Clipping",
    "svo": "social:Social",
    "cpc": "contrastive:Contrastive",
    "curl": "views:Curl",
    "drq": "views:Shifts",
}
"""By the setting that switches each on."""


def wanted_guides(settings: Any) -> "dict[str, type[Guide]]":
    places = {switch: place.split(":") for switch, place in GUIDES.items() if getattr(settings, switch)}
    return {
        switch: getattr(importlib.import_module(f"{__name__}.{module}"), name)
        for switch, (module, name) in places.items()
    }
