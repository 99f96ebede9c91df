"""Reading what `--preload` names."""

from pathlib import Path
from typing import Any

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.core.roles import Spaces
from tutelage.core.trees import under
from tutelage.replay.data.npz import read_arrays, rows_from
from tutelage.replay.ring import stored_rows
from tutelage.replay.rows import row_dtype
from tutelage.runs.policy import policy_file
from tutelage.runs.store import checkpoints
from tutelage.runs.store.folder import RunFolder
from tutelage.util.files import require_known_format


def preloaded_rows(sources: tuple[str, ...], player: str, spaces: Spaces, action_repeat: int) -> np.ndarray:
    """One stream of rows, the sources one after another."""
    pieces = []
    for source in sources:
        path = Path(source).expanduser()
        try:
            rows = (
                _from_run(RunFolder(source), player, spaces, action_repeat)
                if path.is_dir()
                else _from_file(path, spaces, action_repeat)
            )
        except UsageError as error:
            raise UsageError(f"Cannot preload {source}: {str(error).rstrip('.')}.") from None
        pieces.append(rows)
    return np.concatenate(pieces, dtype=row_dtype(spaces))


def stored_group(header: dict[str, Any], player: str) -> str:
    """Which of a policy file's groups has a player."""
    groups = [name for name, stored in header["groups"].items() if player in stored["players"]] or list(
        header["groups"]
    )
    if len(groups) > 1:
        raise UsageError(f"It has no policy for {player}.")
    return groups[0]


def _from_file(path: Path, spaces: Spaces, action_repeat: int) -> np.ndarray:
    arrays = read_arrays(path)
    if "format" in arrays:
        require_known_format(arrays["format"].item(), path)
    _require_same_judge(str(arrays.get("judge", spaces.judge)), spaces)
    if (repeat := arrays.get("action_repeat", action_repeat)) != action_repeat:
        raise UsageError(f"it was recorded with --action-repeat {repeat}, not {action_repeat}")
    if spaces.dt and not np.allclose(dt := arrays.get("dt", spaces.dt), spaces.dt):
        raise UsageError(f"its decisions are {dt:g} s apart, and this run's {spaces.dt:g} s (see --dt)")
    return rows_from(arrays, spaces)


def _require_same_judge(judge: str, spaces: Spaces) -> None:
    if judge != spaces.judge:
        raise UsageError(
            "its rewards were not given as this run's are; record it with the same --video-reward, or none"
        )


def _from_run(folder: RunFolder, player: str, spaces: Spaces, action_repeat: int) -> np.ndarray:
    header = policy_file.contents(policy_file.locate(folder.path))[0]
    group = stored_group(header, player)
    theirs = Spaces.from_description(header["groups"][group]["spaces"])
    if difference := spaces.mismatch(theirs):
        raise UsageError(difference)
    ours = (bool(spaces.mask), spaces.tasks, spaces.dt, action_repeat)
    if (bool(theirs.mask), theirs.tasks, theirs.dt, header["action_repeat"]) != ours:
        raise UsageError("it differs from this run in its action mask, its tasks, its time step or its --action-repeat")
    _require_same_judge(theirs.judge, spaces)
    checkpoint = checkpoints.latest(folder)
    snapshot = under(f"learners/{group}/feed", checkpoint.arrays) if checkpoint else {}
    if "chunks" not in snapshot:
        raise UsageError("its agent keeps no replay. Record episodes with: tutelage eval RUN --record FILE.npz")
    size = header["groups"][group]["settings"]["replay_size"]
    rows = stored_rows(snapshot, checkpoints.Chunks(folder).of(group), row_dtype(spaces), size)
    for own, other in zip(spaces.observation.parts, theirs.observation.parts, strict=True):
        rows[own.name] = own.to_stored(other.to_raw(rows[other.name]))
    return rows
