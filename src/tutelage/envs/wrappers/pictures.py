"""Wrappers that make images fit to learn from: rendered frames, cropping, resizing and greyscale."""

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
from tutelage.util.spelling import option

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
            raise UsageError(f"{option('pixels')}, {_image_options()} need an environment with one player.")
        return ImageObservation(env, self)


class ImageObservation(gymnasium.ObservationWrapper):
    """Makes the observation an image of bytes shaped (height, width, channel). A mask and text stay beside it."""

    def __init__(self, env: gymnasium.Env, config: ImageConfig) -> None:
        super().__init__(env)
        self._config = config
        if config.pixels:
            require_rendering(env, option("pixels"))
        self._layout, shape = ("HWC", (*RENDERED_SIZE, 3)) if config.pixels else _image_format(env.observation_space)
        if config.crop and not config.pixels:
            shape = _cropped(np.empty(shape, np.uint8), config.crop).shape
        height, width = self._size = (config.resize * 2)[:2] or shape[:2]
        if min(height, width) < SMALLEST_IMAGE_SIDE:
            raise UsageError(f"A picture needs sides of {SMALLEST_IMAGE_SIDE} or more, not {height}x{width}.")
        self.observation_space = gymnasium.spaces.Box(0, 255, (height, width, 1 if config.grey else shape[2]), np.uint8)
        parts = env.observation_space.spaces if isinstance(env.observation_space, gymnasium.spaces.Dict) else {}
        self._kept = [key for key, part in parts.items() if key in ("action_mask", INSTRUCTION) or is_text(part)]
        if self._kept:
            kept = {key: parts[key] for key in self._kept}
            self.observation_space = gymnasium.spaces.Dict(kept | {"pixels": self.observation_space})

    def observation(self, observation: Any) -> Any:
        frame = checked_frame(self.env.render()) if self._config.pixels else _channels_last(observation, self._layout)
        frame = _cropped(frame, self._config.crop) if self._config.crop else frame
        image = Image.fromarray(np.ascontiguousarray(frame[..., 0] if frame.shape[2] == 1 else frame))
        if self._config.grey:
            image = image.convert("L")
        pixels = np.atleast_3d(np.asarray(image.resize((self._size[1], self._size[0]), Image.Resampling.BOX)))
        return {"pixels": pixels} | {key: observation[key] for key in self._kept} if self._kept else pixels


def _image_format(space: gymnasium.Space) -> tuple[str, tuple[int, ...]]:
    """Returns the layout of a space's image, and its shape with the channels last."""
    whole = Space(describe(space), "observation")
    if (part := next(iter(whole.parts), None)) and not part.path and part.image_layout and part.dtype == np.uint8:
        shape = _channels_last(np.empty(part.shape, np.uint8), part.image_layout).shape
        if shape[2] in (1, 3):
            return part.image_layout, shape
    raise UsageError(
        f"{_image_options()} need an observation that is one grey or RGB picture in bytes, not {whole}. "
        f"To learn from rendered frames, add {option('pixels')}."
    )


def _image_options() -> str:
    return f"{option('crop')}, {option('resize')} and {option('grey')}"


def _channels_last(image: np.ndarray, layout: str) -> np.ndarray:
    image = np.asarray(image, np.uint8)
    return np.moveaxis(image, 0, -1) if layout == "CHW" else np.atleast_3d(image)


def _cropped(frame: np.ndarray, crop: tuple[int, ...]) -> np.ndarray:
    top, left, height, width = crop
    if top + height > frame.shape[0] or left + width > frame.shape[1]:
        size = f"{frame.shape[0]} high and {frame.shape[1]} wide"
        raise UsageError(f"{option('crop')} {top} {left} {height} {width} leaves the picture, which is {size}.")
    return frame[top : top + height, left : left + width]
