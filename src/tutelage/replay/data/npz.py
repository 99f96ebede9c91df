"""Experience from elsewhere, as one long stream of rows: recorded episodes, or a user's own arrays."""

from collections.abc import Mapping

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.core.extras import Extras
from tutelage.core.roles import Spaces
from tutelage.core.spaces import Part
from tutelage.envs.workers.shared_buffer import EXTRA
from tutelage.replay.rows import row_dtype


def rows_from(arrays: Mapping[str, np.ndarray], spaces: Spaces, extras: Extras) -> np.ndarray:
    """Returns checked rows. It raises UsageError with what is wrong, for the caller to say where."""
    count = len(np.atleast_1d(_column(arrays, "reward")))
    rows = np.zeros(count, row_dtype(spaces, extras))
    rows["valid"] = True
    for name in ("last", "terminal"):
        rows[name] = _checked(arrays, name, (count,))
    rows["first"] = np.concatenate([[True], rows["last"][:-1]])[:count]
    if "first" in arrays:
        rows["first"] |= _checked(arrays, "first", (count,)).astype(bool)
    if (rows["terminal"] & ~rows["last"]).any():
        raise UsageError("a row is terminal but not last")
    if (alone := rows["first"] & rows["last"]).any():
        row = alone.argmax()
        raise UsageError(f"row {row} is an episode's first and last; the final observation needs its own row")
    rows["reward"] = _checked(arrays, "reward", (count,), ~rows["first"])
    leaves = {leaf.name: _values(arrays, leaf, np.ones(count, bool)) for leaf in spaces.observation.leaves}
    observation = spaces.observation.by_part(leaves)
    for part in spaces.observation.parts:
        rows[part.name] = part.to_stored(observation[part.name])
    actions = {part.name: _values(arrays, part, ~rows["last"]) for part in spaces.action.parts}
    rows["action"] = spaces.action.encode_parts(actions) * ~rows["last"][:, None]
    if (outside := (abs(rows["action"][:, len(spaces.action.choices) :]) > 1.001).any(1)).any():
        raise UsageError(f"the action in row {outside.argmax()} is outside {spaces.action}")
    for name, extra in extras.items():
        shape = (count, *extra.shape)
        values = arrays.get(name, np.full(shape, extra.missing))
        if values.shape != shape or values.dtype.kind != "f" or np.isinf(values).any():
            raise UsageError(f"{name} must be finite floats or NaN, of shape {shape}")
        rows[EXTRA + name] = values
    if spaces.mask:
        name = "observation/action_mask" if spaces.mask == "observation" and "mask" not in arrays else "mask"
        rows["mask"] = _checked(arrays, name, rows["mask"].shape)
        empty = ~rows["mask"].any(1)
        if (stuck := empty & ~rows["last"]).any():
            raise UsageError(f"the mask in row {stuck.argmax()} allows no action")
        rows["mask"][empty] = True
    return rows


def _column(arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    if name not in arrays:
        raise UsageError(f"it has no array {name} (it has {', '.join(arrays) or 'none'})")
    return arrays[name]


def _checked(
    arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...], counted: np.ndarray | None = None
) -> np.ndarray:
    """Returns an array of finite numbers. Rows that are not `counted` may hold anything, and come back as zeros."""
    values = _column(arrays, name)
    if values.shape != shape or values.dtype.kind not in "biuf":
        raise UsageError(f"{name} is {values.dtype} of shape {values.shape}, but must be numbers of shape {shape}")
    if counted is not None and not counted.all():
        values = values.copy()
        values[~counted] = 0
    if values.dtype.kind == "f" and (bad := ~(abs(values) <= np.finfo(np.float32).max)).any():
        raise UsageError(f"{name} is not finite in row {np.argwhere(bad)[0, 0]}")
    return values


def _values(arrays: Mapping[str, np.ndarray], part: Part, counted: np.ndarray) -> np.ndarray:
    values = _checked(arrays, part.name, (len(counted), *part.shape), counted)
    if part.stored_dtype.kind != "f" and (part.discrete or values.dtype != part.stored_dtype):
        fits = (values >= part.low) & (values <= part.high) & (values.astype(part.stored_dtype) == values)
        if (bad := counted & ~fits.reshape(len(values), part.size).all(1)).any():
            raise UsageError(f"{part.name} in row {bad.argmax()} is outside {part}")
    return values
