"""What agents learn from besides the reward. This module imports no guide, and so no JAX."""

import importlib
import inspect
import typing
from typing import TYPE_CHECKING, NamedTuple

from tutelage.core.errors import UsageError
from tutelage.core.settings import Settings
from tutelage.guides import settings
from tutelage.guides.teacher.choice import KickstartSettings
from tutelage.util.code import Code
from tutelage.util.spelling import option

if TYPE_CHECKING:
    from tutelage.guides.guide import Guide


class BuiltInGuide(NamedTuple):
    entry_point: str
    settings: type[Settings]
    includes: str = ""
    """Another guide whose work it does too."""


GUIDES = {
    "her": BuiltInGuide("her:Hindsight", settings.HindsightSettings),
    "relabel": BuiltInGuide("relabel:Relabelling", settings.RelabellingSettings),
    "teacher": BuiltInGuide("teacher.kickstart:Kickstart", KickstartSettings),
    "novelty": BuiltInGuide("novelty:Novelty", settings.NoveltySettings),
    "clip_rewards": BuiltInGuide("clip_rewards:RewardClipping", settings.ClippingSettings),
    "svo": BuiltInGuide("svo:SVO", settings.SVOSettings),
    "cpc": BuiltInGuide("cpc:CPC", settings.CPCSettings),
    "curl": BuiltInGuide("views:CURL", settings.CURLSettings, includes="drq"),
    "drq": BuiltInGuide("views:DrQ", settings.DrQSettings),
}
"""By the setting that switches each on, in the order in which they run. A user's own guides run before them."""


def built_in_guide(switch: str) -> "type[Guide]":
    module, name = GUIDES[switch].entry_point.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def own_guides(codes: tuple[Code, ...]) -> "dict[str, type[Guide]]":
    """The user's guides, by the names of their classes."""
    if not codes:
        return {}
    from tutelage.guides.guide import Guide

    guides: dict[str, type[Guide]] = {}
    for code in codes:
        if code.name in GUIDES:
            raise UsageError(f"{code} is a built-in guide, which {option(code.name)} switches on.")
        guide = code.load()
        if not (inspect.isclass(guide) and issubclass(guide, Guide)):
            raise UsageError(f"{code} is not a guide: that is a subclass of tutelage.Guide.")
        if guide.__name__ in guides or guide.__name__ in GUIDES:
            raise UsageError(f"Two guides are called {guide.__name__}. Give each once, or rename one.")
        guides[guide.__name__] = guide
    return guides


def guide_settings(guide: "type[Guide]") -> type[Settings]:
    """The class that annotates the constructor's `settings` argument, or one with no settings."""
    model = typing.get_type_hints(guide.__init__).get("settings")
    return model if inspect.isclass(model) and issubclass(model, Settings) else Settings


def guide_title(name: str) -> str:
    """What messages call a guide."""
    return option(name) if name in GUIDES else f"The guide {name}"
