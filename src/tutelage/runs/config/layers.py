"""Layers of settings, such as a preset, a file and the user's keywords, and how one lies on another."""

from collections.abc import Callable, Mapping
from typing import Any

from tutelage.runs.config.command_settings import role_tables

Layer = dict[str, Any]
ARGUMENT_TABLES = ("env_args", "eval_env_args")


def stacked(lower: Layer, upper: Layer) -> Layer:
    """Returns two layers as one. The upper wins, entry by entry in the tables of arguments and roles."""
    both = lower | upper
    for name in ARGUMENT_TABLES:
        if isinstance(lower.get(name), dict) and isinstance(upper.get(name), dict):
            both[name] = lower[name] | upper[name]
    below, above = role_tables(lower.get("roles")), role_tables(upper.get("roles"))
    if isinstance(below, dict) and isinstance(above, dict):
        both["roles"] = below | above
        for name in below.keys() & above.keys():
            if "policy" not in below[name] | above[name]:  # a fixed policy has no settings to stack
                both["roles"][name] = below[name] | above[name]
    return both


def without(layer: Layer, is_unwanted: Callable[[str, Any], bool]) -> Layer:
    """Returns a layer with some settings left out, also from the roles' tables."""
    kept = {name: value for name, value in layer.items() if not is_unwanted(name, value)}
    if isinstance(kept.get("roles"), Mapping):
        kept["roles"] = {role: without(table, is_unwanted) for role, table in kept["roles"].items()}
    return kept


def overridden(stored: Layer, given: Layer) -> Layer:
    """Returns a run's settings without those given anew. Roles' tables also hold mere defaults, so lose them too."""
    anew = given.keys() - {*ARGUMENT_TABLES, "roles"}
    return without(stored, lambda name, _: name in anew)
