"""Reading the experience that a run preloads: recorded episodes, or another run's replay buffer."""

from pathlib import Path
from typing import Any

import numpy as np

from tutelage.collect.factory import EnvFactory
from tutelage.core.errors import UsageError
from tutelage.core.extras import Extras, replayed
from tutelage.core.roles import Spaces
from tutelage.core.trees import under
from tutelage.replay.data.npz import rows_from
from tutelage.replay.ring import stored_rows
from tutelage.replay.rows import row_dtype
from tutelage.runs.policy import policy_file
from tutelage.runs.store import checkpoints
from tutelage.runs.store.folder import RunFolder
from tutelage.util.files import read_arrays, require_known_format
from tutelage.util.spelling import option


def preloaded_rows(sources: tuple[str, ...], player: str, factory: EnvFactory) -> np.ndarray:
    """Returns the sources' rows, one source after another, with the extras that the environment always has."""
    extras = replayed(factory.specs.extras_of(factory.specs.players[player]))
    pieces = []
    for source in sources:
        read = _from_run if Path(source).expanduser().is_dir() else _from_file
        try:
            pieces.append(read(source, player, factory, extras))
        except UsageError as error:
            raise UsageError(f"Cannot preload {source}: {str(error).rstrip('.')}.") from None
    return np.concatenate(pieces, dtype=pieces[0].dtype)


def stored_group(header: dict[str, Any], player: str) -> tuple[str, Spaces]:
    """Returns the name and the spaces of a policy file's group that has a player, or else of its only group."""
    groups = header["groups"]
    names = [name for name, stored in groups.items() if player in stored["players"]] or list(groups)
    if len(names) > 1:
        raise UsageError(f"It has no policy for {player}.")
    return names[0], Spaces.from_description(groups[names[0]]["spaces"])


def _from_file(source: str, player: str, factory: EnvFactory, extras: Extras) -> np.ndarray:
    path = Path(source).expanduser()
    arrays = read_arrays(path)
    if "format" in arrays:
        require_known_format(arrays["format"].item(), path)
    spaces = factory.spaces_of(player)
    _require_same_conditions(factory, spaces, arrays.get("judge"), arrays.get("action_repeat"), arrays.get("dt"))
    return rows_from(arrays, spaces, extras)


def _from_run(source: str, player: str, factory: EnvFactory, extras: Extras) -> np.ndarray:
    folder = RunFolder(source)
    header = policy_file.contents(policy_file.locate(folder.path))[0]
    group, theirs = stored_group(header, player)
    spaces = factory.spaces_of(player)
    if difference := spaces.mismatch(theirs):
        raise UsageError(difference)
    if (bool(theirs.mask), theirs.tasks, bool(theirs.dt)) != (bool(spaces.mask), spaces.tasks, bool(spaces.dt)):
        raise UsageError("it differs from this run in its action mask, its tasks or its time step")
    _require_same_conditions(factory, spaces, header["reward_digest"], header["action_repeat"], theirs.dt)

    checkpoint = checkpoints.latest(folder)
    snapshot = under(f"learners/{group}/feed", checkpoint.arrays) if checkpoint else {}
    if "chunks" not in snapshot:
        raise UsageError("its agent keeps no replay. Record episodes with: tutelage eval RUN --record FILE.npz")
    size = header["groups"][group]["settings"]["replay_size"]
    rows = stored_rows(snapshot, checkpoints.Chunks(folder).of(group), row_dtype(spaces, extras), size)
    for own, other in zip(spaces.observation.parts, theirs.observation.parts, strict=True):
        rows[own.name] = own.to_stored(other.to_raw(rows[other.name]))
    return rows


def _require_same_conditions(factory: EnvFactory, spaces: Spaces, reward_digest: Any, repeat: Any, dt: Any) -> None:
    """Refuses experience that was rewarded or paced otherwise than this run's. None is what a source does not say."""
    if reward_digest is not None and reward_digest != factory.env_info.reward_digest:
        setting = option("video_reward")
        raise UsageError(f"its rewards were not given as this run's are; record it with the same {setting}, or none")
    own_repeat = factory.env_config.action_repeat
    if repeat is not None and repeat != own_repeat:
        raise UsageError(f"it was recorded with {option('action_repeat')} {repeat}, not {own_repeat}")
    if dt is not None and spaces.dt and not np.allclose(dt, spaces.dt):
        raise UsageError(f"its decisions are {dt:g} s apart, and this run's {spaces.dt:g} s (see {option('dt')})")
