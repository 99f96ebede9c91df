"""Showing a policy at work: the environment's own pictures, or plots where it has none."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tutelage.collect.environment import Environment
from tutelage.collect.hosted import HostedCollector
from tutelage.collect.probe import probe
from tutelage.core.acting import Chooser, Weights
from tutelage.core.code import Code
from tutelage.core.errors import TutelageError
from tutelage.core.roles import SOLO
from tutelage.media import plots, video
from tutelage.runs.evaluation import evaluation_of, play
from tutelage.runs.recording import Recording

logger = logging.getLogger(__name__)

DEFAULT_CAP = 2000
FASTEST_FPS = 60
SWEEP_SECONDS, SWEEP_FPS = 8, 20


@dataclass(frozen=True)
class Camera:
    environment: Environment
    renders: bool
    cap: float
    actors: Mapping[str, Chooser]
    script: Code | None = None

    @classmethod
    def set_up(
        cls,
        environment: Environment,
        max_steps: int | None,
        actors: Mapping[str, Chooser],
        script: Code | None = None,
    ) -> "Camera":
        cap = max_steps or environment.traits.time_limit or DEFAULT_CAP
        if not environment.traits.renders:
            return cls(environment, False, cap, actors, script)
        recipe = dataclasses.replace(environment.recipe, render=True)
        try:
            probe(recipe, dataclasses.replace(environment.patience, max_restarts=1), environment.workers == 0)
        except TutelageError as error:
            logger.warning(
                "%s\nIt cannot render here, so its episode is plotted instead. OpenGL without a display needs "
                "EGL, as in Debian's packages libegl1 and libgl1-mesa-dri.",
                str(error).partition("\n")[0],
            )
            return cls(environment, False, cap, actors, script)
        return cls(dataclasses.replace(environment, recipe=recipe), True, cap, actors, script)

    @property
    def suffix(self) -> str:
        return ".mp4" if self.renders else ".png"

    def shoot(
        self,
        weights: Mapping[str, Weights],
        out: Path | None,
        title: str,
        seed: int,
        episodes: int,
        copies: int,
    ) -> None:
        """Writes a video or a picture, or without `out` plays in a window."""
        if self.renders and not (out and out.suffix.lower() == ".png"):
            fps = self.environment.traits.fps / self.environment.recipe.action_repeat
            stride = math.ceil(fps / FASTEST_FPS)
            fps /= stride
            frames = self._frames(weights, seed, episodes, min(copies, episodes), stride, pause=round(fps / 2))
        else:
            figure = self._figure(weights, seed, title)
            if out and out.suffix.lower() == ".png":
                return plots.save_figure(figure, out)
            fps, frames = SWEEP_FPS, plots.swept(figure, SWEEP_SECONDS * SWEEP_FPS)
        with contextlib.closing(frames):
            return video.write_video(out, frames, fps) if out else video.show(frames, fps, title)

    def _frames(
        self, weights: Mapping[str, Weights], seed: int, episodes: int, copies: int, stride: int, pause: int
    ) -> Generator[np.ndarray]:
        """A frame is held back for a row, by when its actor can say what it made of it."""
        actor = self.actors.get(SOLO)
        with contextlib.closing(self._collector(copies)) as collector:
            latest: dict[int, np.ndarray] = {}
            playing, lengths, returns = np.zeros(copies, int), np.zeros(copies, int), np.zeros(copies)
            captions, repeats = [""] * copies, 0

            def held_back(remarks: list[str]) -> list[np.ndarray]:
                if not (latest and repeats):
                    return []
                blank = np.zeros_like(next(iter(latest.values())))
                return [video.tiled([latest.get(copy, blank) for copy in range(copies)], captions, remarks)] * repeats

            for row, harvest in enumerate(play(collector, weights, seed, episodes, rows=1)):
                yield from held_back(getattr(actor, "remarks", []))
                steps = harvest.rollouts[SOLO].steps
                first = steps.first[1]
                playing = np.where(first, collector.pool.playing, playing)
                lengths = np.where(first, 0, lengths + steps.valid[1])
                returns = np.where(first, 0, returns + steps.reward[1])
                over = (steps.last[1] | ~steps.valid[1]).all()
                repeats = (1 + pause * over) * (row % stride == 0 or steps.last[1].any())
                if repeats:
                    latest |= {copy: frame for copy, frame in enumerate(collector.pool.render()) if frame is not None}
                    captions = [
                        f"seed {seed + playing[copy]}    step {lengths[copy]}    return {returns[copy]:.4g}"
                        for copy in range(copies)
                    ]
            yield from held_back([""] * len(getattr(actor, "remarks", [])))

    def _figure(self, weights: Mapping[str, Weights], seed: int, title: str) -> plots.Figure:
        spaces = self.environment.traits.spaces
        recording = Recording(spaces)
        with contextlib.closing(self._collector(1)) as collector:
            result = evaluation_of(recording.through(play(collector, weights, seed, 1)))
        arrays = recording.arrays()
        observations = {part.name: arrays[part.name] for part in spaces.observation.parts}
        actions = {part.name: arrays[part.name][:-1] for part in spaces.action.parts}
        title = f"{title}, seed {seed}: return {result.return_mean:.4g}"
        return plots.episode_figure(observations, actions, arrays["reward"][1:], title)

    def _collector(self, copies: int) -> HostedCollector:
        name = f"{self.environment.recipe.env} in filming"
        return self.environment.hosted(self.actors, copies, name, self.cap, self.script)
