"""dm_control's tasks: drawing them with no display, and from the camera that follows the body."""

import ctypes
import functools
import importlib
import os
import sys
from typing import Any

DM_CONTROL = "dm_control/"
_TRACKS_CENTRE_OF_MASS = 2  # MuJoCo's mjCAMLIGHT_TRACKCOM


def is_dm_control(env: Any) -> bool:
    return any(kind.__name__ == "DmControlCompatibilityV0" for kind in type(env.unwrapped).__mro__)


def use_tracking_camera(env: Any) -> None:
    """Picks a camera that follows the body, unless the user chose one. A body can run out of the default's view."""
    bare = env.unwrapped
    model = bare.physics.model
    if "camera_id" in bare.render_kwargs or bare.render_mode == "multi_camera" or not model.ncam:
        return
    following = (model.cam_mode == _TRACKS_CENTRE_OF_MASS) & (model.cam_bodyid > 0)
    bare.render_kwargs = {**bare.render_kwargs, "camera_id": int(following.argmax())}  # the first if none follows


def draw_without_display() -> None:
    """Has MuJoCo draw through EGL where there is no display, unless the user has chosen how it draws."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or "MUJOCO_GL" in os.environ:
        return
    if os.environ.get("PYOPENGL_PLATFORM", "egl") != "egl" or not has_egl():
        return
    os.environ["MUJOCO_GL"] = "egl"
    # dm_control reads the variable only on import, which a program may have done before it called Tutelage.
    if drawing := sys.modules.get("dm_control._render"):
        renderer = importlib.import_module("dm_control._render.pyopengl.egl_renderer").EGLContext
        vars(drawing).update(Renderer=renderer, BACKEND="egl")


@functools.cache
def has_egl() -> bool:
    """Whether EGL has a device. If dm_control is told to use it without one, even a task with no images fails."""
    try:
        egl = ctypes.CDLL("libEGL.so.1")
    except OSError:
        return False
    egl.eglGetProcAddress.restype = ctypes.c_void_p
    address = egl.eglGetProcAddress(b"eglQueryDevicesEXT")
    count = ctypes.c_int(0)
    signature = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    return bool(address and signature(address)(0, None, ctypes.byref(count)) and count.value)
