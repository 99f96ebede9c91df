"""The commons' arguments, and the three sets of them that have names."""

from typing import Annotated, Any, Literal

from pydantic import Field

from tutelage.core.settings import AnyCase, Count, Fraction, NonNegative, PathText, Positive, Settings, Whole

ORCHARD = """
.............
...A.....A...
..AAA...AAA..
...A.....A...
.............
.............
...A.....A...
..AAA...AAA..
...A.....A...
.............
"""

FOUR_SQUARES = """
................
................
................
...AAA....AAA...
...AAA....AAA...
...AAA....AAA...
................
................
................
................
...AAA....AAA...
...AAA....AAA...
...AAA....AAA...
................
................
................
"""

OPEN_HARVEST = """
########################
#AAA....A......A....AAA#
#AA....AAA....AAA....AA#
#A....AAAAA..AAAAA....A#
#......AAA....AAA......#
#.......A......A.......#
#..A................A..#
#.AAA..Q........Q..AAA.#
#AAAAA............AAAAA#
#.AAA..............AAA.#
#..A................A..#
#......................#
#......................#
#......................#
#PPPPPPPPPPPPPPPPPPPPPP#
#PPPPPPPPPPPPPPPPPPPPPP#
#PPPPPPPPPPPPPPPPPPPPPP#
########################
"""

Reach = Annotated[Whole, Field(le=50)]
Observation = Annotated[Literal["codes", "pixels"], AnyCase]


class Rules(Settings):
    """The arguments of the commons. docs/commons.md says what each means."""

    harvesters: Annotated[Count, Field(le=256)] = 4
    map: PathText = ORCHARD
    episode_length: Annotated[Count, Field(le=10**6)] = 200
    ending_chance: Fraction = 1.0
    regrowth: Annotated[tuple[Fraction, ...], Field(min_length=1)] = (0, 0.03, 0.08, 0.15)
    radius: Positive = 2.0
    distance: Annotated[Literal["euclidean", "manhattan"], AnyCase] = "euclidean"
    stock: Whole = 0
    beam: bool = True
    beam_cost: NonNegative = 0.0
    cooldown: Annotated[Whole, Field(le=10**6)] = 2
    fine: NonNegative = 0.0
    time_out: Annotated[Whole, Field(le=10**6)] = 5
    view: tuple[Reach, Reach, Reach] = (4, 2, 3)
    observation: Observation = "codes"
    cell_pixels: Annotated[Count, Field(ge=4, le=32)] = 4
    manager: bool = False
    manager_observation: Observation = "codes"
    punish_cost: NonNegative = 0.1
    punish_time_out: Annotated[Whole, Field(le=10**6)] = 15


_LARGE = {"episode_length": 1000, "view": (9, 1, 5), "cell_pixels": 8}
_ORIGINAL_GROWTH = {"regrowth": [0.0025 * count for count in range(9)], "radius": 3, "distance": "manhattan"}
_ORIGINAL_FINES = {"beam_cost": 1, "cooldown": 0, "fine": 50, "time_out": 0, "punish_cost": 1, "punish_time_out": 0}
_MELTING_POT = {"harvesters": 7, "regrowth": (0, 0.0025, 0.005, 0.025), "time_out": 4, "ending_chance": 0.15}
NAMED: dict[str, dict[str, Any]] = {
    "default": {},
    "original": {"map": FOUR_SQUARES, "stock": 5, **_LARGE, **_ORIGINAL_GROWTH, **_ORIGINAL_FINES},
    "melting_pot": {"map": OPEN_HARVEST, **_LARGE, **_MELTING_POT},
}
