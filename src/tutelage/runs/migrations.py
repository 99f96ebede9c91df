"""Migrations: what an earlier format stored, as the current one would have. docs/format.md lists the changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tutelage.collect.atari import OLDER_ID
from tutelage.collect.dm_control import DM_CONTROL
from tutelage.core.roles import Spaces
from tutelage.core.spaces import Description, Space, map_leaves
from tutelage.core.trees import Arrays, prefixed, under

ADDED_SETTINGS: dict[int, dict[str, dict[str, Any]]] = {
    2: {"": {"llm_max_tokens": 0}, "dau": {"smoothing": 0.0, "cap_values": False}},
}
"""By the format that added them and by agent ("" for all): settings with the value that earlier runs trained with."""


def added_settings(version: int, agent: str) -> dict[str, Any]:
    """The settings that a run in some format lacks. They do not take their defaults, which may differ."""
    added: dict[str, Any] = {}
    for since, tables in ADDED_SETTINGS.items():
        if version < since:
            added |= tables.get("", {}) | tables.get(agent, {})
    return added


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's config.toml, with settings that build the same agents and environment as it was trained with."""
    version = stored["format"]
    if version >= 2:
        return stored
    migrated = added_settings(version, stored["agent"]) | stored | _first_format_environment(stored)
    if "roles" in stored:
        migrated["roles"] = {
            name: ADDED_SETTINGS[2].get(table.get("agent"), {}) | table for name, table in stored["roles"].items()
        }
    return migrated


def inherited(stored: dict[str, Any]) -> dict[str, Any]:
    """Those of a run's settings that a migration may have set. The command that began the run did not name them."""
    earlier = added_settings(1, stored["agent"]) | _first_format_environment(stored)
    return {name: value for name, value in earlier.items() if stored.get(name) == value}


def _first_format_environment(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 left Atari's older ids bare, and filmed dm_control with the free camera."""
    env_id = stored["env"].rpartition(":")[2]
    if OLDER_ID.fullmatch(env_id):
        return {"atari": False}
    if env_id.startswith(DM_CONTROL) and (stored.get("pixels") or stored.get("video_reward")):
        arguments = stored.get("env_args", {})
        return {"env_args": arguments | {"render_kwargs": {"camera_id": -1} | arguments.get("render_kwargs", {})}}
    return {}


def policy_file(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if header["format"] >= 2:
        return header, arrays
    groups = {}
    migrated: Arrays = {}
    for name, group in header["groups"].items():
        spaces = group["spaces"] | {"observation": map_leaves(_with_layout, group["spaces"]["observation"])}
        settings = added_settings(header["format"], group["agent"]) | group["settings"]
        groups[name] = group | {"spaces": spaces, "settings": settings}
        migrated |= prefixed(name, _with_scalings(under(name, arrays), Space(spaces["observation"], "observation")))
    return header | {"groups": groups}, migrated


def learner(arrays: Mapping[str, np.ndarray], spaces: Spaces, fresh_state: Arrays) -> Arrays:
    """One learner's part of a checkpoint. `fresh_state` is the state that its agent starts from."""
    if "format" in arrays:
        return dict(arrays)
    added = {name: values for name, values in fresh_state.items() if name == "waiting_log_probs"}
    return prefixed("state", added) | _with_scalings(dict(arrays), spaces.observation)


def _with_layout(leaf: Description) -> Description:
    """Format 1 stored no layout, and had this rule for what is a picture."""
    shape = leaf["shape"] if leaf["kind"] == "Box" else []
    if len(shape) == 2 and leaf["dtype"] == "uint8" and min(shape) >= 16:
        return leaf | {"layout": "HW"}
    if len(shape) == 3:
        layout = "HWC" if shape[2] <= shape[0] else "CHW"
        height, width, channels = (shape[layout.index(axis)] for axis in "HWC")
        if min(height, width) >= 16 and channels <= 32:
            return leaf | {"layout": layout}
    return leaf


def _with_scalings(arrays: Arrays, space: Space) -> Arrays:
    """Format 1 had plain running moments for each part, and cut at 10 deviations."""
    marker = "moments/observation"
    for normalizer in {name.partition(marker)[0] for name in arrays if marker in name}:
        moments = under(f"{normalizer}moments", arrays)
        arrays = {name: values for name, values in arrays.items() if not name.startswith(normalizer + marker)}
        together = {f"pictures/{part.name}": [part] for part in space.pictures}
        together |= {"vectors": space.vectors} if space.vectors else {}
        for name, parts in together.items():
            scalings = [_scaling(**under(part.name, moments)) for part in parts]
            for field, pieces in zip(("curve", "statistics"), zip(*scalings, strict=True), strict=True):
                arrays[f"{normalizer}{name}/{field}"] = np.concatenate(pieces, -1, dtype=np.float32)
    return arrays


def _scaling(seen: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    zero, deviation = np.zeros_like(mean), np.sqrt(variance + (1e-6 * mean) ** 2 + 1e-10)
    curve = [mean, deviation, 1 / deviation, zero + 10, zero]
    gaps = [seen * (variance > 0), np.log(deviation), zero]
    return np.array(curve), np.array([[zero + seen, mean, variance], [zero, zero, zero], gaps])
