"""Filming an episode.

An environment whose step is a whole movement may have `render_step(shares, side)`, which gives frames from those
shares of the way through its latest step, and `frames_per_step` for a smooth video.
"""

from typing import Any

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.envs.runners.player_slot import attribute, checked_frame
from tutelage.media.frames import FrameSampler, resized


def step_frames(env: Any, has_stepped: bool) -> np.ndarray:
    """For a smooth video of the latest step."""
    count = (attribute(env, "frames_per_step") or 1) if has_stepped and attribute(env, "render_step") else 1
    frames = attribute(env, "render_step")(np.arange(1, count + 1) / count, None) if count > 1 else [env.render()]
    return np.stack([checked_frame(frame) for frame in frames])


def require_rendering(env: Any, what: str) -> None:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise UsageError(f"{what} needs an environment that renders, with rgb_array among its render_modes.")


class Film:
    """Make one after `reset`, and tell it of each step."""

    def __init__(self, env: Any, count: int, size: tuple[int, int]) -> None:
        self._env, self._count, self._size = env, count, size
        self._render_step, self._sampler = attribute(env, "render_step"), FrameSampler(count, size)
        if not self._render_step:
            self._sampler.add(checked_frame(env.render()))

    def step(self, is_last: bool) -> np.ndarray | None:
        """After the last step, the frames."""
        if self._sampler.length == 0:
            if is_last:
                return np.stack(
                    [resized(frame, self._size) for frame in self._at(np.linspace(1, 0, self._count)[::-1])]
                )
            self._sampler.add(self._at([0.0])[0])
        frame = self._at([1.0])[0] if is_last or self._sampler.wants_next else None
        self._sampler.add(frame)
        return self._sampler.frames(frame) if is_last and frame is not None else None

    def _at(self, shares: Any) -> list[np.ndarray]:
        frames = self._render_step(shares, max(self._size)) if self._render_step else [self._env.render()]
        return [checked_frame(frame) for frame in frames]
