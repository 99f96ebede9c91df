"""What the classifier and frame transfer share: the training loop, and writing the model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from rich.console import Console
from rich.progress import track

from tutelage.core.compiling import repeatable
from tutelage.core.errors import TutelageError, UsageError
from tutelage.onnx.model import as_onnx, run_onnx
from tutelage.util.files import require_output, write_atomically
from tutelage.util.spelling import option


def check_output(out: Path) -> Path:
    out = out.expanduser()
    require_output(out, option("out"), [".onnx"])
    for path in (out, out.with_suffix(".png")):
        if path.exists():
            raise UsageError(f"{path} exists, and runs may depend on it. Choose another {option('out')}, or remove it.")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def schedule(learning_rate: float, updates: int) -> optax.Schedule:
    return optax.warmup_cosine_decay_schedule(0.0, learning_rate, updates // 50, updates + 1, 0.01 * learning_rate)


def fit(model: Any, optimizer: Any, grad: Callable, sample_batch: Callable, updates: int, progress: bool) -> Any:
    """Returns the model after `updates` steps along the gradient `grad(model, *sample_batch())`."""
    leaves, structure = jax.tree.flatten((model, optimizer.init(model)))

    @repeatable
    def update(leaves: list, batch: tuple) -> list:
        model, optimizer_state = jax.tree.unflatten(structure, leaves)
        changes, optimizer_state = optimizer.update(grad(model, *batch), optimizer_state, model)
        return jax.tree.leaves((optax.apply_updates(model, changes), optimizer_state))

    for _ in track(range(updates), "Learning", console=Console(stderr=True), disable=not progress):
        leaves = update(leaves, sample_batch())
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise TutelageError(f"Learning diverged. Try a lower {option('learning_rate')}.")
    return jax.tree.unflatten(structure, leaves)[0]


def write_model(out: Path, function: Any, example: np.ndarray, output: str, metadata: Mapping[str, str]) -> None:
    """Writes a function of uint8 images as an ONNX file, if that gives the same numbers (from 0 to 1) or bytes."""
    with jax.default_matmul_precision("highest"):  # as ONNX computes, and a GPU otherwise does not
        expected = np.asarray(function(example))
    model = as_onnx(lambda one: function(one[None])[0], {"pictures": example}, {output: expected.dtype}, metadata)
    error = abs(run_onnx(model, {"pictures": example})[0].astype(float) - expected).max()
    if error > (1 if expected.dtype == np.uint8 else 1e-3):
        raise TutelageError(f"The ONNX model differs from the trained one by {error:.3g}, so it is not written.")
    write_atomically(out, model)
