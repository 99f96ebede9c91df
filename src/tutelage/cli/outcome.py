"""What a command has to say."""

from typing import Any, NamedTuple


class CommandResult(NamedTuple):
    data: dict[str, Any]
    text: str
    status: int = 0


def table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())
