"""A robot arm at a table, on MuJoCo. It is an ordinary Gymnasium environment, and imports no JAX."""

from tutelage.core.errors import needing

with needing("arm", "tutelage/Arm-v0"):
    import mujoco  # noqa: F401
