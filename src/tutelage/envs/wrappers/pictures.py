"""Wrappers that make pictures fit to learn from: rendered frames, cropping, resizing and grey."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from tutelage.core.errors import UsageError
from tutelage.core.spaces import SMALLEST_IMAGE_SIDE, Space, describe, is_text
from tutelage.envs.film import require_rendering
from tutelage.envs.runners.player_slot import checked_frame
from tutelage.envs.wrappers.instructions import INSTRUCTION

RENDERED_SIZE = (64, 64)


@dataclass(frozen=True)
class ImageConfig:
    """What is done to an observation. The default does nothing."""

    pixels: bool = False
    crop: tuple[int, ...] = ()
    resize: tuple[int, ...] = ()
    grey: bool = False

    def wrap(self, env: Any) -> Any:
        if self == ImageConfig():
            return env
        if not isinstance(env, gymnasium.Env):
            raise UsageError("--pixels, --crop, --resize and --grey need an environment with one player.")
        return Pictures(env, self)


class Pictures(gymnasium.ObservationWrapper):
    """Gives bytes shaped (height, width, channel). An action mask and instructions stay beside them."""

    def __init__(self, env: gymnasium.Env, look: ImageConfig) -> None:
        super().__init__(env)
        self._look = look
        if look.pixels:
            require_rendering(env, "--pixels")
        self._layout, shape = ("HWC", (*RENDERED_SIZE, 3)) if look.pixels else _picture_of(env.observation_space)
        if look.crop and not look.pixels:
            shape = _cropped(np.empty(shape, np.uint8), look.crop).shape
        height, width = self._size = (look.resize * 2)[:2] or shape[:2]
        if min(height, width) < SMALLEST_IMAGE_SIDE:
            raise UsageError(f"A picture needs sides of {SMALLEST_IMAGE_SIDE} or more, not {height}x{width}.")
        self.observation_space = gymnasium.spaces.Box(0, 255, (height, width, 1 if look.grey else shape[2]), np.uint8)
        parts = env.observation_space.spaces if isinstance(env.observation_space, gymnasium.spaces.Dict) else {}
        self._kept = [key for key, part in parts.items() if key in ("action_mask", INSTRUCTION) or is_text(part)]
        if self._kept:
            kept = {key: parts[key] for key in self._kept}
            self.observation_space = gymnasium.spaces.Dict(kept | {"pixels": self.observation_space})

    def observation(self, observation: Any) -> Any:
        frame = checked_frame(self.env.render()) if self._look.pixels else _channels_last(observation, self._layout)
        frame = _cropped(frame, self._look.crop) if self._look.crop else frame
        image = Image.fromarray(np.ascontiguousarray(frame[..., 0] if frame.shape[2] == 1 else frame))
        image = image.convert("L") if self._look.grey else image
        picture = np.atleast_3d(np.asarray(image.resize((self._size[1], self._size[0]), Image.Resampling.BOX)))
        return {"pixels": picture} | {key: observation[key] for key in self._kept} if self._kept else picture


def _picture_of(space: gymnasium.Space) -> tuple[str, tuple[int, ...]]:
    """Its layout, and its shape with the channels last."""
    whole = Space(describe(space), "observation")
    if (part := next(iter(whole.parts), None)) and not part.path and part.image_layout and part.dtype == np.uint8:
        shape = _channels_last(np.empty(part.shape, np.uint8), part.image_layout).shape
        if shape[2] in (1, 3):
            return part.image_layout, shape
    raise UsageError(
        f"--crop, --resize and --grey need an observation that is one grey or RGB picture in bytes, not {whole}. "
        "To learn from rendered frames, add --pixels."
    )


def _channels_last(picture: np.ndarray, layout: str) -> np.ndarray:
    picture = np.asarray(picture, np.uint8)
    return np.moveaxis(picture, 0, -1) if layout == "CHW" else np.atleast_3d(picture)


def _cropped(frame: np.ndarray, crop: tuple[int, ...]) -> np.ndarray:
    top, left, height, width = crop
    if top + height > frame.shape[0] or left + width > frame.shape[1]:
        raise UsageError(
            f"--crop {top} {left} {height} {width} leaves the picture, "
            f"which is {frame.shape[0]} high and {frame.shape[1]} wide."
        )
    return frame[top : top + height, left : left + width]
