"""A map as text, and what follows from it. Places are (row, column)."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tutelage.worlds.commons.rules import Rules

WALL, APPLE, START, FIRST_START, FLOOR = "#APQ."
SYMBOLS = {WALL, APPLE, START, FIRST_START, FLOOR}
LONGEST_SIDE, MOST_APPLES = 128, 2048


class Layout(NamedTuple):
    walls: np.ndarray
    trees: np.ndarray
    """The places where an apple can grow."""
    near: np.ndarray
    """Whether each tree counts towards each other one's regrowth."""
    patches: np.ndarray
    """Whether each patch includes each tree. No patch helps another to regrow."""
    starts: np.ndarray
    preferred: np.ndarray
    """Whether each start is filled before the others."""

    @classmethod
    def of(cls, rules: Rules) -> "Layout":
        cells = _cells(rules.map)
        trees = np.argwhere(cells == APPLE)
        if not 0 < len(trees) <= MOST_APPLES:
            raise ValueError(f"the map needs 1 to {MOST_APPLES} apples (A), but has {len(trees)}")
        is_start = np.isin(cells, (START, FIRST_START))
        starts = np.argwhere(is_start if is_start.any() else cells == FLOOR)
        if len(starts) < (count := rules.harvesters):
            raise ValueError(f"the map has {len(starts)} places to start from, too few for {count} harvesters")
        apart = np.linalg.norm(trees[:, None] - trees, 1 if rules.distance == "manhattan" else 2, -1)
        linked = apart <= rules.radius
        labels, lowest = np.full(len(trees), -1), np.arange(len(trees))
        while (labels != lowest).any():
            labels, lowest = lowest, np.where(linked, lowest, len(trees)).min(1)
        patches = np.unique(lowest)[:, None] == lowest
        return cls(cells == WALL, trees, linked & (apart > 0), patches, starts, cells[*starts.T] == FIRST_START)


def _cells(source: str) -> np.ndarray:
    """Reads a map from a file, or from text whose rows end in a line break or a slash."""
    if "\n" in source or set("".join(source.upper().split())) <= SYMBOLS | {"/"}:
        text = source.replace("/", "\n")
    else:
        text = Path(source).expanduser().read_text(encoding="utf-8-sig")
    rows = _rows(text.upper())
    if not rows or max(len(rows), *map(len, rows)) > LONGEST_SIDE:
        raise ValueError(f"a map has 1 to {LONGEST_SIDE} rows and columns")
    for number, row in enumerate(rows, 1):
        if strange := set(row) - SYMBOLS:
            raise ValueError(f"row {number} of the map has {min(strange)!r}; a cell is one of # A P Q and .")
        if len(row) != len(rows[0]):
            raise ValueError(f"row {number} of the map has {len(row)} cells, but the first has {len(rows[0])}")
    return np.array([list(row) for row in rows])


def _rows(text: str) -> list[str]:
    """A map's rows without the blank margin around them. A space within the map is floor."""
    written = text.strip("\r\n").splitlines()
    rows = textwrap.dedent("\n".join(line.rstrip() for line in written)).strip("\n").splitlines()
    width = max(map(len, rows), default=0)
    if not any(" " in row for row in rows) and (FLOOR in text or all(len(row) == width for row in rows)):
        return rows
    # Spaces stand for floor here, so those at the edge are a margin only if a wall shuts them out.
    edge = rows[0] + rows[-1] + "".join(row[:1] + row[-1:] for row in rows)
    if set(edge) != {WALL}:
        if len(written) > len(rows) or max(map(len, written)) > width:
            raise ValueError("the spaces at the map's edge may be floor or a margin; write . for floor")
        rows = written
    return [row.replace(" ", FLOOR) for row in rows]
