"""Maps of the commons as editors and people leave them."""

from pathlib import Path

import numpy as np
import pytest

from tutelage.worlds.commons.layout import Layout
from tutelage.worlds.commons.rules import Rules

OPEN, WALLED = "A...\n.#..\n...A", "#####\n#A..#\n#...#\n#####"


def layout(text):
    Path("map.txt").write_bytes(text.encode())
    return Layout.of(Rules(map="map.txt"))


@pytest.mark.parametrize(("clean", "floor"), [(OPEN, "."), (WALLED, "."), (WALLED, " ")])
@pytest.mark.parametrize(
    "untidy",
    [
        lambda text: text.replace("\n", " \n") + " \n",
        lambda text: text.replace("\n", " \t\r\n", 1),
        lambda text: text + "\n    \n",
        lambda text: "  \n" + text + "\n ",
        lambda text: "\n  " + text.replace("\n", "\n  ") + "\n",
        lambda text: "\ufeff" + text.replace("\n", "\xa0\r"),
    ],
)
def test_blanks_around_a_map_do_not_change_it(clean, floor, untidy):
    assert all(map(np.array_equal, layout(untidy(clean.replace(".", floor))), layout(clean)))


def test_spaces_are_floor_unless_they_may_be_a_margin():
    spaced = OPEN.replace(".", " ")
    assert all(map(np.array_equal, layout(spaced), layout(OPEN)))
    for text in (spaced.replace("\n", " \n") + " ", spaced + "\n    "):
        with pytest.raises(ValueError, match=r"floor or a margin; write \. for floor"):
            layout(text)
