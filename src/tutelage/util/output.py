"""Standard output and error that outlive their reader, such as `head` or a terminal that was closed."""

import errno
import os
import select
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

READER_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


@contextmanager
def tolerant_output() -> Iterator[None]:
    """Discards whatever is printed after the reader has gone, where it would raise an error."""
    before = sys.stdout, sys.stderr
    streams = [stream and _Tolerant(stream) for stream in before]
    sys.stdout, sys.stderr = streams
    try:
        yield
    finally:
        sys.stdout, sys.stderr = before
        for stream in filter(None, streams):
            with suppress(OSError, ValueError):  # any other failure comes again at Python's own last flush
                stream.flush()


def discard_unread_output() -> None:
    """Points stdout or stderr at the null device if it has lost its reader, for child processes and C code too."""
    poller = select.poll()
    for descriptor in (1, 2):
        poller.register(descriptor, select.POLLOUT)
    for descriptor, events in poller.poll(0):
        if events & (select.POLLERR | select.POLLHUP):
            _discard(descriptor)


class _Tolerant:
    """Stands in for a text or binary stream."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_Tolerant":
        return _Tolerant(self._stream.buffer)

    def write(self, content: Any) -> int:
        return self._attempt(self._stream.write, content)

    def writelines(self, lines: Iterable) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, method: Callable, *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            if error.errno not in READER_GONE:
                raise
        _discard(self._stream.fileno())
        discard_unread_output()  # the other stream often has the same reader
        return method(*arguments)


def _discard(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, descriptor)
    os.close(null)
