"""What the classifier and frame transfer share: the training loop, and writing the model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import optax
from rich.console import Console
from rich.progress import track

from tutelage.core.compiling import repeatable
from tutelage.core.errors import TutelageError, UsageError
from tutelage.onnx.model import as_onnx, run_onnx
from tutelage.util.files import require_output, write_atomically

State = TypeVar("State")


def check_output(out: Path) -> Path:
    out = out.expanduser()
    require_output(out, "--out", [".onnx"])
    for path in (out, out.with_suffix(".png")):
        if path.exists():
            raise UsageError(f"{path} exists, and runs may depend on it. Choose another --out, or remove it.")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def schedule(learning_rate: float, updates: int) -> optax.Schedule:
    return optax.warmup_cosine_decay_schedule(0.0, learning_rate, updates // 50, updates + 1, 0.01 * learning_rate)


def fitted(
    update: Callable[..., State], state: State, draw: Callable[[], tuple], updates: int, progress: bool
) -> State:
    structure = jax.tree.structure(state)

    @repeatable
    def flat_update(leaves: list, batch: tuple) -> list:
        return jax.tree.leaves(update(jax.tree.unflatten(structure, leaves), *batch))

    leaves = jax.tree.leaves(state)
    for _ in track(range(updates), "Learning", console=Console(stderr=True), disable=not progress):
        leaves = flat_update(leaves, draw())
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise TutelageError("Learning diverged. Try a lower --learning-rate.")
    return jax.tree.unflatten(structure, leaves)


def write_model(out: Path, function: Any, example: np.ndarray, output: str, metadata: Mapping[str, str]) -> None:
    """Takes pictures as bytes, and gives numbers from 0 to 1 or bytes."""
    with jax.default_matmul_precision("highest"):  # as ONNX computes, and a GPU otherwise does not
        expected = np.asarray(function(example))
    model = as_onnx(lambda one: function(one[None])[0], {"pictures": example}, {output: expected.dtype}, metadata)
    error = abs(run_onnx(model, {"pictures": example})[0].astype(float) - expected).max()
    if error > (1 if expected.dtype == np.uint8 else 1e-3):
        raise TutelageError(f"The ONNX model differs from the trained one by {error:.3g}, so it is not written.")
    write_atomically(out, model)
