"""The tasks, after Concept2Robot (Shao et al., 2020): where each can start, its test, and a way to do it.

No two tests can be passed at once, so only the instruction says what is wanted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tutelage.worlds.arm.bench import FREE, GRIPPED, OVER_BOX, OVER_LID, Bench, Ending
from tutelage.worlds.arm.model import BOX_HEIGHT

CARRIED = (OVER_BOX, OVER_LID)
RIGHT, AWAY, UP = np.eye(3)
LITTLE, FAR, NEXT_TO = 0.05, 0.1, 0.07


class FingertipPath(NamedTuple):
    """Places of the fingertips, from where they start."""

    goal: np.ndarray
    lets_go: bool = False
    through: tuple[tuple[float, np.ndarray], ...] = ()
    """Places to pass, each after a share of the movement's time."""


class Task(NamedTuple):
    starts: tuple[str, ...]
    test: Callable[[Ending], bool]
    plan: Callable[[Bench], FingertipPath]


def _along(end: Ending, way: np.ndarray) -> bool:
    """Whether the object went far, mostly that way, and stayed low."""
    return bool(end.moved @ way > max(FAR, abs(end.moved @ np.cross(way, UP))) and end.moved[2] < LITTLE)


def _upright(end: Ending, way: np.ndarray) -> bool:
    return bool(end.held and end.moved @ way > LITTLE and np.hypot(*end.moved[:2]) < FAR)


def _clearance(end: Ending) -> np.ndarray:
    """The gaps between the object and the box, along x and y."""
    return abs(end.beside[:2]) - end.props.box_radius - end.props.radius


def _neared(end: Ending, sign: int) -> bool:
    change = np.hypot(*(end.beside - end.moved)[:2]) - np.hypot(*end.beside[:2])
    return bool(end.held and sign * change > LITTLE and abs(end.moved[2]) <= LITTLE and _clearance(end)[0] > 0)


def _over(end: Ending) -> bool:
    return bool((abs(end.beside[:2]) < end.props.box_radius).all())


def _in_line(end: Ending, way: np.ndarray) -> bool:
    """Whether the object is behind the box or in front of it, as `way` says."""
    return bool(_clearance(end)[0] <= 0 < _clearance(end)[1] + 0.005 and end.beside @ way > 0)


def _put_down(end: Ending) -> bool:
    return bool(end.released and end.beside[2] < 1.5 * end.props.radius)


def _next_to(end: Ending) -> bool:
    across, along = _clearance(end)
    return bool(_put_down(end) and not _over(end) and across < NEXT_TO and along + 0.005 <= 0)


def _onto(end: Ending) -> bool:
    return bool(end.released and _over(end) and end.beside[2] > BOX_HEIGHT)


def _by(offset: np.ndarray) -> Callable[[Bench], FingertipPath]:
    return lambda bench: FingertipPath(offset)


def _towards_box(distance: float) -> Callable[[Bench], FingertipPath]:
    def plan(bench: Bench) -> FingertipPath:
        way = (bench.box - bench.origin) * [1, 1, 0]
        return FingertipPath(distance * way / np.linalg.norm(way))

    return plan


def _at_box(way: np.ndarray | None, height: float, lets_go: bool) -> Callable[[Bench], FingertipPath]:
    """A plan that ends over the box, or clear of it on one side: by default the nearer."""

    def plan(bench: Bench) -> FingertipPath:
        side = np.sign(bench.origin - bench.box) * RIGHT if way is None else way
        goal = bench.box + side * (bench.props.box_radius + bench.props.radius + 0.04) + height * UP - bench.aim
        return FingertipPath(goal, lets_go, ((0.3, 0.6 * goal * [1, 1, 0]), (0.6, goal * [0.95, 1, 0.5])))

    return plan


def _shift(way: np.ndarray, distance: float) -> Callable[[Bench], FingertipPath]:
    """A plan that pulls the object if it is held, and otherwise comes down beside it and pushes."""

    def plan(bench: Bench) -> FingertipPath:
        if bench.start != FREE:
            return FingertipPath(distance * way + 0.01 * UP)
        touching = bench.origin - bench.aim - (bench.props.radius + 0.015) * way
        back = touching - 0.03 * way
        return FingertipPath(touching + distance * way, False, ((0.2, back * [1, 1, 0.3]), (0.42, back - 0.01 * UP)))

    return plan


TASKS = {
    "push_left_to_right": Task((FREE,), lambda end: _along(end, RIGHT), _shift(RIGHT, 0.125)),
    "push_right_to_left": Task((FREE,), lambda end: _along(end, -RIGHT), _shift(-RIGHT, 0.125)),
    "push_slightly": Task((FREE,), lambda end: bool(0.03 < np.hypot(*end.moved[:2]) < 0.08), _shift(AWAY, 0.05)),
    "move_towards_camera": Task((FREE, GRIPPED), lambda end: _along(end, -AWAY), _shift(-AWAY, 0.14)),
    "move_away_from_camera": Task((FREE, GRIPPED), lambda end: _along(end, AWAY), _shift(AWAY, 0.14)),
    "pull_left_to_right": Task((GRIPPED,), lambda end: end.held and _along(end, RIGHT), _shift(RIGHT, 0.125)),
    "pull_right_to_left": Task((GRIPPED,), lambda end: end.held and _along(end, -RIGHT), _shift(-RIGHT, 0.125)),
    "pick_up": Task((GRIPPED,), lambda end: bool(end.held and end.moved[2] > FAR), _by(0.15 * UP)),
    "move_up": Task(CARRIED, lambda end: _upright(end, UP), _by(0.1 * UP)),
    "move_down": Task(CARRIED, lambda end: _upright(end, -UP), _by(-0.09 * UP)),
    "move_closer": Task(CARRIED, lambda end: _neared(end, 1), _towards_box(0.095)),
    "move_farther": Task(CARRIED, lambda end: _neared(end, -1), _towards_box(-0.1)),
    "hold_over": Task(CARRIED, lambda end: end.held and _over(end), _at_box(0 * UP, 0.14, False)),
    "hold_behind": Task(CARRIED, lambda end: end.held and _in_line(end, AWAY), _at_box(AWAY, 0.12, False)),
    "hold_in_front": Task(CARRIED, lambda end: end.held and _in_line(end, -AWAY), _at_box(-AWAY, 0.12, False)),
    "put_behind": Task(CARRIED, lambda end: _put_down(end) and _in_line(end, AWAY), _at_box(AWAY, 0.04, True)),
    "put_in_front": Task(CARRIED, lambda end: _put_down(end) and _in_line(end, -AWAY), _at_box(-AWAY, 0.04, True)),
    "put_next_to": Task(CARRIED, _next_to, _at_box(None, 0.04, True)),
    "put_into": Task((OVER_BOX,), lambda end: _put_down(end) and _over(end), _at_box(0 * UP, 0.08, True)),
    "put_onto": Task((OVER_LID,), _onto, _at_box(0 * UP, 0.09, True)),
}
