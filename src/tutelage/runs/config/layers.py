"""Layers of settings, such as a preset, a file and the user's keywords, and how one lies on another."""

from collections.abc import Callable, Mapping
from typing import Any

from tutelage.runs.config.command_settings import role_tables

Layer = dict[str, Any]
ARGUMENT_TABLES = ("env_args", "eval_env_args")


def stacked(lower: Layer, upper: Layer) -> Layer:
    """Two layers as one. The upper wins, entry by entry in the tables of arguments and roles."""
    both = lower | upper
    for name in ARGUMENT_TABLES:
        if isinstance(lower.get(name), dict) and isinstance(upper.get(name), dict):
            both[name] = lower[name] | upper[name]
    below, above = role_tables(lower.get("roles")), role_tables(upper.get("roles"))
    if isinstance(below, dict) and isinstance(above, dict):
        both["roles"] = below | {name: _stacked_role(below.get(name, {}), table) for name, table in above.items()}
    return both


def _stacked_role(lower: Layer, upper: Layer) -> Layer:
    """A fixed policy has no settings, so it neither takes those below it nor lies under any."""
    return upper if "policy" in lower or "policy" in upper else lower | upper


def without(layer: Layer, is_unwanted: Callable[[str, Any], bool]) -> Layer:
    """A layer with some settings left out, also from the roles' tables."""
    kept = {name: value for name, value in layer.items() if not is_unwanted(name, value)}
    if isinstance(kept.get("roles"), Mapping):
        kept["roles"] = {role: without(table, is_unwanted) for role, table in kept["roles"].items()}
    return kept


def overridden(stored: Layer, given: Layer) -> Layer:
    """A run's settings without those given anew. Its roles' tables also hold mere defaults, so they lose them too."""
    anew = given.keys() - {*ARGUMENT_TABLES, "roles"}
    return without(stored, lambda name, _: name in anew)
