"""Inverse kinematics: the Panda's joint angles for a place of the fingertips.

Units are metres. As the camera sees the table, x is to the right, y away and z up. The arm stands opposite.
"""

import numpy as np

BASE = np.array([0.0, 0.52, 0.0])
SHOULDER, UPPER_ARM, ELBOW, FOREARM, WRIST, FLANGE, HAND = 0.333, 0.316, 0.0825, 0.384, 0.088, 0.107, 0.1034
LOWEST, HIGHEST = np.array([-0.33, -0.21, 0.018]), np.array([0.33, 0.23, 0.3])
"""The corners of the space that the fingertips keep to."""


def joints_for(tips: np.ndarray) -> np.ndarray:
    """Maps places (..., 3) to angles (..., 7), with the hand pointing down and its fingers to the left and right.

    The third and fifth joints take up the freedom that is left by staying at zero, so the arm lies in one plane.
    """
    x, y, z = np.moveaxis(tips - BASE, -1, 0)
    turn = np.arctan2(x, -y)
    out, up = np.hypot(x, y) - WRIST, z + HAND + FLANGE - SHOULDER
    upper, lower = np.hypot(UPPER_ARM, ELBOW), np.hypot(FOREARM, ELBOW)
    span, lean = np.minimum(np.hypot(out, up), 0.998 * (upper + lower)), np.arctan2(out, up)
    shoulder = lean - _angle(upper, span, lower) - np.arctan2(ELBOW, UPPER_ARM)
    forearm = lean + _angle(lower, span, upper) + np.arctan2(ELBOW, FOREARM)
    zero = np.zeros_like(turn)
    return np.stack([turn, shoulder, zero, shoulder - forearm, zero, forearm, turn + np.pi / 4], -1)


def _angle(one: np.ndarray, other: np.ndarray, opposite: np.ndarray) -> np.ndarray:
    return np.arccos((one**2 + other**2 - opposite**2) / (2 * one * other))
