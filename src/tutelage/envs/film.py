"""Filming an episode.

An environment whose step is a whole movement may have `render_step(shares, side)`, which gives frames from those
shares of the way through its latest step, and `frames_per_step` for a smooth video.
"""

from typing import Any

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.envs.runners.player_slot import TIME_LIMIT, attribute, checked_frame
from tutelage.media.frames import FrameSampler, resized


def step_frames(env: Any, has_stepped: bool) -> np.ndarray:
    """Returns the frames of the latest step: several if the environment has them, for a smooth video."""
    render_step: Any = attribute(env, "render_step") if has_stepped else None
    count = (attribute(env, "frames_per_step") or 1) if render_step else 1
    frames = render_step(np.arange(1, count + 1) / count, None) if count > 1 else [env.render()]
    return np.stack([checked_frame(frame) for frame in frames])


def require_rendering(env: Any, what: str) -> None:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise UsageError(f"{what} needs an environment that renders, with rgb_array among its render_modes.")


class Film:
    """Samples `count` frames from one episode. Make it after `reset`, and call `step` after each of the episode's."""

    def __init__(self, env: Any, count: int, size: tuple[int, int]) -> None:
        self._env, self._count, self._size = env, count, size
        self._render_step = attribute(env, "render_step")
        time_limit = attribute(env, TIME_LIMIT)
        self._sampler = FrameSampler(count, size, time_limit + 1 if isinstance(time_limit, int) else None)
        if not self._render_step:
            self._sampler.add(checked_frame(env.render()))

    def step(self, is_last: bool) -> np.ndarray | None:
        """Returns the frames after the last step, and None before it."""
        if self._sampler.length == 0:
            if is_last:
                shares = np.linspace(1, 0, self._count)[::-1]
                return np.stack([resized(frame, self._size) for frame in self._at(shares)])
            self._sampler.add(self._at([0.0])[0])
        frame = self._at([1.0])[0] if is_last or self._sampler.wants_next else None
        self._sampler.add(frame)
        return self._sampler.frames(frame) if is_last and frame is not None else None

    def _at(self, shares: Any) -> list[np.ndarray]:
        frames = self._render_step(shares, max(self._size)) if self._render_step else [self._env.render()]
        return [checked_frame(frame) for frame in frames]
