"""Migrations of stored arrays to the current format. docs/format.md lists the changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tutelage.core.roles import Spaces
from tutelage.core.spaces import Description, Space, map_leaves
from tutelage.core.trees import Arrays, prefixed, under
from tutelage.runs.store.config_migrations import added_settings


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
    reward_digest = max((group["spaces"].get("judge", "") for group in groups.values()), default="")
    return header | {"groups": groups, "reward_digest": reward_digest, "env_extras": []}, migrated


def learner(arrays: Mapping[str, np.ndarray], spaces: Spaces) -> Arrays:
    """Migrates one learner's part of a checkpoint."""
    return dict(arrays) if "format" in arrays else _with_scalings(dict(arrays), spaces.observation)


def source(arrays: Mapping[str, np.ndarray], fresh: Arrays) -> Arrays:
    """Migrates the source's part of a checkpoint. `fresh` is that of a source which has not yet played."""
    migrated = {name: values for name, values in fresh.items() if name == "copies/rounding"} | dict(arrays)
    for name, values in arrays.items():
        if name.startswith("memory/") and name.endswith("/action") and name in fresh:  # it may lack its extras
            missing = fresh[name].shape[-1] - values.shape[-1]
            migrated[name] = np.pad(values, [(0, 0), (0, missing)])
    return migrated


def _with_layout(leaf: Description) -> Description:
    """Adds an image's layout. Format 1 stored none, and had this rule for what is an image."""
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
    """Converts format 1's normalizers, which had plain running moments for each part and clipped at 10 deviations."""
    marker = "moments/observation"
    for normalizer in {name.partition(marker)[0] for name in arrays if marker in name}:
        moments = under(f"{normalizer}moments", arrays)
        arrays = {name: values for name, values in arrays.items() if not name.startswith(normalizer + marker)}
        together = {f"pictures/{part.name}": [part] for part in space.pictures}
        if space.vectors:
            together["vectors"] = space.vectors
        for name, parts in together.items():
            scalings = [_scaling(**under(part.name, moments)) for part in parts]
            for field, pieces in zip(("curve", "statistics"), zip(*scalings, strict=True), strict=True):
                arrays[f"{normalizer}{name}/{field}"] = np.concatenate(pieces, -1, dtype=np.float32)
    return arrays


def _scaling(seen: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    zero = np.zeros_like(mean)
    deviation = np.sqrt(variance + (1e-6 * mean) ** 2 + 1e-10)
    curve = [mean, deviation, 1 / deviation, zero + 10, zero]
    gaps = [seen * (variance > 0), np.log(deviation), zero]
    return np.array(curve), np.array([[zero + seen, mean, variance], [zero, zero, zero], gaps])
