"""SIGINT and SIGTERM, held back until the run is in a state that can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Held(threading.local):
    """Per thread, because only the main thread receives signals."""

    signal: int | None = None
    allowed = False


_held = _Held()


@contextmanager
def held() -> Iterator[None]:
    """Inside, a signal takes effect only at `deliver` or in an `allowed` block.

    SIGINT then raises KeyboardInterrupt, and SIGTERM raises SystemExit(143).
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, _receive) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
        deliver()
    finally:
        _held.signal = None
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def allowed() -> Iterator[None]:
    """Marks work that may take long and can be abandoned without a trace."""
    before, _held.allowed = _held.allowed, True
    try:
        deliver()
        yield
    finally:
        _held.allowed = before


def deliver() -> None:
    if _held.signal is not None:
        _held.allowed = False  # a second signal must not break into the save that follows
        raise KeyboardInterrupt if _held.signal == signal.SIGINT else SystemExit(128 + _held.signal)


def _receive(number: int, _frame: Any) -> None:
    _held.signal = number
    if _held.allowed:
        deliver()
