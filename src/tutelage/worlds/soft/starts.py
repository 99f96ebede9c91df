"""Start states that take simulating to make, kept in the user's cache."""

import hashlib
import json
import logging
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax import Array
from rich.console import Console
from rich.progress import track

from tutelage.core.rollout import Tree
from tutelage.util.files import replacing
from tutelage.util.jax_setup.jax_settings import default_settings

logger = logging.getLogger(__name__)

AT_A_TIME = 10


def cached_starts(start: Callable[[Array], Tree], count: int, settings: dict[str, Any]) -> Tree:
    """Returns `count` starts, stacked. They are cached under a hash of the settings, the count and the code."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    digest = hashlib.sha256(json.dumps([settings, count, jax.__version__], sort_keys=True).encode() + code).hexdigest()
    path = platformdirs.user_cache_path("tutelage") / "starts" / f"{digest[:32]}.npz"
    make = jax.jit(jax.vmap(lambda number: start(jax.random.key(number))))
    batches = np.arange(-(-count // AT_A_TIME) * AT_A_TIME).reshape(-1, AT_A_TIME)
    # Always on the CPU, so that they do not depend on which command made them first.
    with default_settings(), jax.disable_jit(False), jax.default_device(jax.devices("cpu")[0]):
        structure = jax.tree.structure(make.eval_shape(batches[0]))
        try:
            with np.load(path) as stored:
                return jax.tree.unflatten(structure, list(stored.values()))
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            title = f"Making {count} starts ({settings['kind']}), once"
            made = [jax.device_get(make(batch)) for batch in track(batches, title, console=Console(stderr=True))]
    starts = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *made)
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, *jax.tree.leaves(starts))
    except OSError as error:
        logger.warning("The starts cannot be kept in %s (%s), so they will be made again.", path.parent, error.strerror)
    return starts
