"""Starting up without Python's garbage collector, which would take a sixth of the time and find next to nothing."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    collecting, had_jax = gc.isenabled(), "jax" in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if "jax" in sys.modules and not had_jax and not gc.get_freeze_count():
            # Modules live for ever. This files them with the oldest objects, which are seldom looked at.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
