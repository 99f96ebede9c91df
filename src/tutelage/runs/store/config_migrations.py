"""Migrations of settings: a run in an earlier format keeps the behaviour that it was trained with."""

import re
from typing import Any

from tutelage.envs.wrappers.atari import OLDER_ID
from tutelage.envs.wrappers.dm_control import DM_CONTROL

ADDED_SETTINGS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "": {
            "llm_max_tokens": 0,
            "guide": [],
            "overlap": False,
            "convolve_grids": False,
            "layer_norm": False,
            "ordered": False,
            "novelty": False,
            "novelty_weight": 1.0,
            "novelty_finds": 200,
        },
        "dau": {"smoothing": 0.0, "cap_values": False},
        "ppo": {"max_kl": 0.0},
        "sac": {"policy_delay": 1, "choice_entropy": 0.3},
    },
}
"""New settings with the value that earlier runs trained with, by the format that added them and agent ("" for all)."""
FORMER_DEFAULTS: dict[str, tuple] = {
    "updates_per_step": (0.5,),
    "n_step": (1,),
    "gamma": (0.995,),
    "gae_lambda": (0.97,),
    "horizon": (15,),
    "target_entropy": (-1.0,),
    "initial_temperature": (0.02,),
}
"""Values that settings took by default in format 1, and no longer do."""
MOVED_WORLDS = re.compile(r"^tutelage\.worlds\.(?:cartpole|pendulum|line):(\w+)$")


def added_settings(version: int, agent: str) -> dict[str, Any]:
    """Returns the settings that a run in some format lacks. They do not take their defaults, which may differ."""
    added: dict[str, Any] = {}
    for since, tables in ADDED_SETTINGS.items():
        if version < since:
            added |= tables.get("", {}) | tables.get(agent, {})
    return added


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's config, with settings that build the same agents and environment as it was trained with."""
    version = stored["format"]
    if version >= 2:
        return stored
    migrated = added_settings(version, stored["agent"]) | stored | _first_format_environment(stored)
    migrated["env"] = MOVED_WORLDS.sub(r"tutelage/\1-v0", stored["env"])
    if "roles" in stored:
        added = ADDED_SETTINGS[2]
        migrated["roles"] = {name: added.get(table.get("agent"), {}) | table for name, table in stored["roles"].items()}
    return migrated


def roles_as_stored(roles: dict[str, dict], version: int) -> dict[str, dict]:
    """Returns role tables without the settings that a format lacks. Which tables hold those depends on the agents."""
    stored = {}
    for role, table in roles.items():
        added = added_settings(version, table.get("agent", ""))
        stored[role] = {name: value for name, value in table.items() if name not in added or value != added[name]}
    return stored


def inherited(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that a migration may have set. The command that began the run did not name them."""
    earlier = added_settings(1, stored["agent"]) | _first_format_environment(stored)
    kept = {name: value for name, value in earlier.items() if stored.get(name) == value}
    defaults = {name: stored[name] for name, values in FORMER_DEFAULTS.items() if stored.get(name) in values}
    kept |= {name: value for name, value in defaults.items() if name not in stored.get("given", ())}
    return kept


def _first_format_environment(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns settings that act as format 1 did: Atari's older ids stay bare, and dm_control has the free camera."""
    env_id = stored["env"].rpartition(":")[2]
    if OLDER_ID.fullmatch(env_id):
        return {"atari": False}
    if env_id.startswith(DM_CONTROL) and (stored.get("pixels") or stored.get("video_reward")):
        arguments = stored.get("env_args", {})
        return {"env_args": arguments | {"render_kwargs": {"camera_id": -1} | arguments.get("render_kwargs", {})}}
    return {}
