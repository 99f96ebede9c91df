"""The arm and its things in one episode: setting them up, moving the arm, and measuring where all has got to."""

import functools
import threading
from typing import NamedTuple

import mujoco
import numpy as np

from tutelage.worlds.arm.camera import photograph
from tutelage.worlds.arm.kinematics import HIGHEST, LOWEST, joints_for
from tutelage.worlds.arm.model import SHAPES, TIME_STEP, WIDEST_GRIP, Props, model_of

TICK = 0.05
"""Seconds between two points of a path."""
FREE, GRIPPED, OVER_BOX, OVER_LID = "free", "gripped", "carried, open box", "carried, closed box"
"""An episode starts with the hand above the object, holding it on the table, or holding it in the air."""
FINGERS, OBJECT, OBJECT_TURN = slice(7, 9), slice(9, 12), slice(12, 16)
STILL = 0.05


class Ending(NamedTuple):
    """What the tests of success are told."""

    props: Props
    moved: np.ndarray
    """The object's offset from where it started."""
    beside: np.ndarray
    """The object's centre, from the middle of the box's foot."""
    held: bool
    released: bool
    still: bool


class Bench:
    """The MuJoCo simulation of one episode.

    `spare` keeps MuJoCo's buffers from episode to episode, as making them takes a third of an episode's time.
    """

    def __init__(self, start: str, generator: np.random.Generator, spare: dict[Props, mujoco.MjData]) -> None:
        has_lid = start == OVER_LID or (start != OVER_BOX and bool(generator.integers(2)))
        shape = SHAPES[generator.integers(3)]
        radius = float(generator.choice([0.02, 0.023, 0.026]))
        self.props = Props(shape, radius, float(generator.choice([0.065, 0.075])), has_lid)
        self.start = start
        self._model = model_of(self.props)
        self._data = spare[self.props] = spare.get(self.props) or mujoco.MjData(self._model)
        mujoco.mj_resetData(self._model, self._data)

        side = generator.choice([-1, 1])
        height = radius if start in (FREE, GRIPPED) else generator.uniform(0.13, 0.17)
        self.origin = np.array([side * generator.uniform(0.06, 0.16), generator.uniform(-0.06, 0.06), height])
        self.box = np.array([self.origin[0] - side * generator.uniform(0.23, 0.29), generator.uniform(-0.06, 0.06), 0])
        self.aim = self.origin + np.array([0, 0, 0.003])
        """Where the fingertips were last told to be."""
        turn, grip = 0.0, radius - 2e-4
        if start == FREE:
            self.aim += [*generator.uniform(-0.015, 0.015, 2), 0.07]
            turn, grip = generator.uniform(-0.3, 0.3), 0.0
        self._data.mocap_pos[0] = self.box
        self._data.qpos[:] = [*joints_for(self.aim), grip, grip, *self.origin, np.cos(turn / 2), 0, 0, np.sin(turn / 2)]
        mujoco.mj_kinematics(self._model, self._data)
        self.poses = self._data.qpos[None].copy()
        """The poses before and during the latest movement, one for each tick."""

    def follow(self, path: np.ndarray, opened: np.ndarray) -> None:
        """Moves the arm, given the fingertips' place and whether the fingers are open at each tick."""
        path = path.clip(LOWEST, HIGHEST)
        controls = np.hstack([joints_for(path), np.outer(opened, [WIDEST_GRIP] * 2)])
        self.aim = path[-1]
        self.poses = np.tile(self._data.qpos, (len(path) + 1, 1))
        for tick, control in enumerate(controls, 1):
            self._data.ctrl[:] = control
            mujoco.mj_step(self._model, self._data, round(TICK / TIME_STEP))
            self.poses[tick] = self._data.qpos
        mujoco.mj_kinematics(self._model, self._data)

    def measurements(self) -> np.ndarray:
        qpos, tip, props = self._data.qpos, self._data.site("tip").xpos, self.props
        kinds = [props.shape == shape for shape in SHAPES] + [props.has_lid, props.radius, props.box_radius]
        places = [tip, qpos[OBJECT] - tip, qpos[OBJECT_TURN], (self.box - qpos[OBJECT])[:2]]
        return np.concatenate([*places, [qpos[FINGERS].sum()], kinds], dtype=np.float32)

    def ending(self) -> Ending:
        pairs = self._data.contact.geom
        with_object = pairs[(pairs == self._model.geom("object").id).any(1)]
        touching = {self._model.geom(other).name for other in with_object.ravel()}
        fingers = len(touching & {"finger left", "finger right"})
        place = self._data.qpos[OBJECT]
        is_still = bool(np.linalg.norm(self._data.qvel[OBJECT]) < STILL)
        return Ending(self.props, place - self.origin, place - self.box, fingers == 2, fingers == 0, is_still)

    def picture(self, pose: np.ndarray, look: str, side: int) -> np.ndarray:
        shown = _for_pictures(self.props, threading.get_ident())
        shown.qpos[:], shown.mocap_pos[0] = pose, self.box
        mujoco.mj_kinematics(self._model, shown)
        mujoco.mj_comPos(self._model, shown)
        return photograph(self.props, shown, look, side)


@functools.lru_cache(256)
def _for_pictures(props: Props, thread: int) -> mujoco.MjData:
    return mujoco.MjData(model_of(props))
