"""The signals that end a job, held back until the run is in a state that can be saved."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

ALWAYS = (signal.SIGINT, signal.SIGTERM)
IF_FATAL = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
"""A closed terminal, and schedulers' warnings. One that is ignored, as under nohup, or has a handler is left alone."""


class _Held(threading.local):
    """The signal that is held back. It is per thread, because only the main thread receives signals."""

    signal: int | None = None
    allowed = False
    mask_before_fork: set | None = None


_held = _Held()
_replaced: list[dict[signal.Signals, Any]] = []
"""The handlers that ours stand in for, the oldest first."""


@contextmanager
def held() -> Iterator[None]:
    """Defers signals, so that one takes effect only at `deliver` or in an `allowed` block.

    SIGINT then raises KeyboardInterrupt, and any other raises SystemExit with 128 plus its number.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with _handled_by(_receive):
        try:
            yield
            deliver()
        finally:
            _held.signal = None


def disregarded() -> AbstractContextManager:
    """Makes the signals do nothing. Unlike ignoring them, this is not passed on to child processes."""
    return _handled_by(lambda *_: None)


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
    """Raises the exception for a signal that is held back, if there is one."""
    if _held.signal is not None:
        _held.allowed = False  # a second signal must not break into the save that follows
        raise KeyboardInterrupt if _held.signal == signal.SIGINT else SystemExit(128 + _held.signal)


def _receive(number: int, _frame: Any) -> None:
    _held.signal = number
    if _held.allowed:
        deliver()


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    fatal = [number for number in IF_FATAL if signal.getsignal(number) == signal.SIG_DFL]
    _replaced.append({number: signal.signal(number, handler) for number in (*ALWAYS, *fatal)})
    try:
        yield
    finally:
        if _replaced:  # a forked child has restored them already
            _restore(_replaced.pop())


def _restore(handlers: dict[signal.Signals, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler or signal.SIG_DFL)


def _block_for_fork() -> None:
    """Blocks the signals, so that one sent straight after the fork waits until the child has its own handlers."""
    if _replaced:
        _held.mask_before_fork = signal.pthread_sigmask(signal.SIG_BLOCK, (*ALWAYS, *IF_FATAL))


def _unblock_after_fork() -> None:
    if _held.mask_before_fork is not None:
        mask = _held.mask_before_fork
        _held.mask_before_fork = None
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reset_in_child() -> None:
    """Restores the handlers, so that a child that an environment forks, as `multiprocessing` does, can be ended."""
    while _replaced:
        _restore(_replaced.pop())
    _held.signal = None
    _unblock_after_fork()


os.register_at_fork(before=_block_for_fork, after_in_parent=_unblock_after_fork, after_in_child=_reset_in_child)
