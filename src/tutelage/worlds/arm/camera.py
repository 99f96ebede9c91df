"""Images by ray casting, which needs no OpenGL."""

import functools
from typing import NamedTuple

import mujoco
import numpy as np

from tutelage.worlds.arm.model import GRIPPER, HUMAN, Props, model_of

EYE, TARGET = np.array([0.0, -0.82, 0.86]), np.array([0.0, 0.02, 0.08])
HALF_VIEW = 0.315
"""The tangent of half the field of view."""
LIGHT = np.array([-0.3, -0.45, 0.84], np.float32)
AMBIENT, SHADOW = 0.55, 0.62


class Appearance(NamedTuple):
    effector: int
    paints: dict[str, tuple[int, int, int]]
    grain: dict[str, float]
    """How strongly stripes darken some paints."""


ROBOT_PAINTS = {"": (70, 76, 88), "table": (214, 211, 203), "object": (232, 72, 48), "box": (60, 120, 216)}
ROBOT_PAINTS |= {"inside": (28, 56, 112), "arm": (246, 246, 246), "joint": (84, 88, 96)}
ROBOT_PAINTS |= {"palm": (130, 136, 146), "finger": (44, 46, 52)}
HUMAN_PAINTS = {"": (176, 168, 150), "table": (150, 104, 66), "object": (250, 226, 60), "box": (66, 160, 92)}
HUMAN_PAINTS |= {"inside": (26, 70, 40), "arm": (96, 70, 140), "joint": (78, 56, 118), "skin": (236, 186, 156)}
LOOKS = {
    "robot": Appearance(GRIPPER, ROBOT_PAINTS, grain={}),
    "human": Appearance(HUMAN, HUMAN_PAINTS, grain={"table": 0.16, "box": 0.12, "arm": 0.2}),
}


def photograph(props: Props, data: mujoco.MjData, look: str, side: int) -> np.ndarray:
    """Renders a square image from data whose kinematics are up to date."""
    model = model_of(props)
    rays = _rays(side)
    groups, colours, grain = _palette(props, look)
    hits, distances, normals = np.empty(len(rays), np.int32), np.empty(len(rays)), np.zeros(rays.size)
    mujoco.mj_multiRay(model, data, EYE, rays.ravel(), groups, True, -1, hits, distances, normals, len(rays), 3.0)
    x, y, z = (EYE[axis] + rays[:, axis] * distances for axis in range(3))
    light = AMBIENT + (1 - AMBIENT) * np.maximum(normals.reshape(-1, 3) @ LIGHT / LIGHT[2], 0).clip(max=1)
    # The object's shadow falls straight down, which shows how high it is.
    held = data.body("object").xpos
    shaded = ((x - held[0]) ** 2 + (y - held[1]) ** 2 < (1.15 * props.radius) ** 2) & (z < held[2] - 0.9 * props.radius)
    light[shaded] *= SHADOW
    if grain.any():
        light *= 1 - grain[hits] * (0.5 + 0.5 * np.sin(70 * (y + z) + 1.5 * np.sin(9 * x)))
    light[hits < 0] = 1
    return (colours.take(hits, 0) * light.astype(np.float32)[:, None]).astype(np.uint8).reshape(side, side, 3)


@functools.cache
def _rays(side: int) -> np.ndarray:
    ahead, right = (TARGET - EYE) / np.linalg.norm(TARGET - EYE), np.array([1.0, 0.0, 0.0])
    across = HALF_VIEW * np.linspace(1 / side - 1, 1 - 1 / side, side)
    rays = (ahead + right * across[:, None] - np.cross(right, ahead) * across[:, None, None]).reshape(-1, 3)
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


@functools.cache
def _palette(props: Props, look: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups that are shown, and each geom's colour and grain, followed by the background's."""
    model = model_of(props)
    effector, paints, grain = LOOKS[look]
    names = [model.geom(number).name.split()[0] for number in range(model.ngeom)] + [""]
    colours = np.array([paints.get(name, (0, 0, 0)) for name in names], np.float32)
    return np.isin(range(6), (0, effector)).astype(np.uint8), colours, np.array([grain.get(x, 0.0) for x in names])
