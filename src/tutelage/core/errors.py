"""The errors that users see, each with its exit status."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TutelageError(Exception):
    """A failure whose message says all that the user needs."""

    status = 1


class UsageError(TutelageError):
    """An error in the user's input. The message names the cause and the fix."""

    status = 2


class ContractError(UsageError):
    """The error for an environment that breaks the Gymnasium API or disagrees with its own spaces."""


class CrowdedError(UsageError):
    """The error for a run that fits in memory, but not beside as many others as were started with it."""

    status = 75  # EX_TEMPFAIL


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that names the nearest known name, or "" if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Turns a failed import of an optional dependency into a UsageError that says which extra installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f'{what} needs {error.name}, which is missing: pip install "tutelage[{extra}]"') from None
