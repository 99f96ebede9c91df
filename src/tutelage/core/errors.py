"""The errors that users see, each with its exit status."""

import difflib
from collections.abc import Iterable


class TutelageError(Exception):
    """A failure whose message says all that the user needs."""

    status = 1


class UsageError(TutelageError):
    """Bad input. The message names the cause and the fix."""

    status = 2


class ContractError(UsageError):
    """An environment broke the Gymnasium API or disagreed with its own spaces."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known name, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
