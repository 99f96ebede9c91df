"""Showing a policy at work: the environment's own frames, or plots where it has none."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import PolicyMapping
from tutelage.collect.worker_source import WorkerSource
from tutelage.core.acting import Weights
from tutelage.core.errors import TutelageError
from tutelage.core.roles import SOLO, PlayerSpecs
from tutelage.envs.probe import probe
from tutelage.envs.workers.shared_buffer import slot_records
from tutelage.envs.workers.worker_envs import Frames
from tutelage.media import plots, video
from tutelage.runs.evaluate.evaluation import Evaluation, play
from tutelage.runs.evaluate.recording import Recording

logger = logging.getLogger(__name__)

DEFAULT_CAP = 2000
FASTEST_FPS = 60
SWEEP_SECONDS, SWEEP_FPS = 8, 20


@dataclass(frozen=True)
class VideoRecorder:
    """Records a policy's episodes as a video, or plots one if the environment cannot render."""

    factory: EnvFactory
    renders: bool
    cap: float
    policy_mapping: PolicyMapping

    @classmethod
    def set_up(cls, factory: EnvFactory, max_steps: int | None, policy_mapping: PolicyMapping) -> "VideoRecorder":
        cap = max_steps or factory.env_info.time_limit or DEFAULT_CAP
        if not factory.env_info.renders:
            return cls(factory, False, cap, policy_mapping)
        env_config = dataclasses.replace(factory.env_config, render=True)
        try:
            timeouts = dataclasses.replace(factory.timeouts, max_restarts=1)
            probe(env_config, timeouts, factory.placement, method="try_rendering")
        except TutelageError as error:
            logger.warning(
                "%s\nIt cannot render here, so its episode is plotted instead. OpenGL without a display needs "
                "EGL, as in Debian's packages libegl1 and libgl1-mesa-dri.",
                str(error).partition("\n")[0],
            )
            return cls(factory, False, cap, policy_mapping)
        return cls(dataclasses.replace(factory, env_config=env_config), True, cap, policy_mapping)

    @property
    def suffix(self) -> str:
        return ".mp4" if self.renders else ".png"

    def record(
        self, weights: Mapping[str, Weights], out: Path | None, title: str, seed: int, episodes: int, copies: int
    ) -> None:
        """Writes a video or an image, or without `out` plays in a window."""
        is_image = out is not None and out.suffix.lower() == ".png"
        if self.renders and not is_image:
            fps = self.factory.env_info.fps / self.factory.env_config.action_repeat
            stride = math.ceil(fps / FASTEST_FPS)
            fps /= stride
            if vector := self.factory.env_info.vector:  # its episodes are spread over all its copies
                copies = vector.size
            frames = self._frames(weights, seed, episodes, min(copies, episodes), stride, pause=round(fps / 2))
        else:
            figure = self._figure(weights, seed, title)
            if out and is_image:
                return plots.save_figure(figure, out)
            fps = SWEEP_FPS
            frames = plots.swept(figure, SWEEP_SECONDS * fps)
        with contextlib.closing(frames):
            return video.write_video(out, frames, fps) if out else video.show(frames, fps, title)

    def _frames(
        self, weights: Mapping[str, Weights], seed: int, episodes: int, copies: int, stride: int, pause: int
    ) -> Generator[np.ndarray]:
        """Yields the video's frames. Each is held back for a row, by when a teacher can say what it made of it."""
        specs = self.factory.specs
        actor = next(iter(self.policy_mapping.values())).actor
        latest: dict[int, Frames] = {}
        playing, lengths = np.zeros(copies, int), np.zeros(copies, int)
        returns = np.zeros((copies, len(specs.players)))
        captions = [""] * copies
        repeats = 0

        def held_back(remarks: list[str]) -> list[np.ndarray]:
            if not (latest and repeats):
                return []
            blank = Frames(np.zeros_like(next(iter(latest.values())).frames[:1]), "")
            clips = [latest.get(copy, blank) for copy in range(copies)]
            if specs.is_game:
                remarks = [_score_line(specs, each) for each in returns]
            if not remarks and any(clip.words for clip in clips):
                remarks = [clip.words for clip in clips]
            sheets = [
                video.tiled([clip.frames[min(time, len(clip.frames) - 1)] for clip in clips], captions, remarks)
                for time in range(max(len(clip.frames) for clip in clips))
            ]
            return sheets + sheets[-1:] * (repeats - 1)

        with contextlib.closing(self._source(copies)) as source:
            for row, _ in enumerate(play(source, weights, seed, episodes, rows=1)):
                yield from held_back(getattr(actor, "remarks", []))
                now = source.latest[:copies]
                playing = np.where(now["first"], source.pool.playing[:copies], playing)
                lengths = np.where(now["first"], 0, lengths + now["valid"])
                returns = returns * ~now["first"][:, None] + _rewards(now, specs)
                repeats = 0
                if row % stride == 0 or now["last"].any():
                    is_over = (now["last"] | ~now["valid"]).all()
                    repeats = 1 + pause if is_over else 1
                    latest = {copy: clip._replace(frames=clip.frames[-1:]) for copy, clip in latest.items()}
                    latest |= {copy: clip for copy, clip in enumerate(source.pool.render()[:copies]) if clip}
                    captions = [
                        f"seed {seed + playing[copy]}    step {lengths[copy]}    return {returns[copy].sum():.4g}"
                        for copy in range(copies)
                    ]
            yield from held_back([""] * len(getattr(actor, "remarks", [])))

    def _figure(self, weights: Mapping[str, Weights], seed: int, title: str) -> plots.Figure:
        specs = self.factory.specs
        if specs.is_game:
            with contextlib.closing(self._source(1)) as source:
                rows = np.concatenate([source.latest for _ in play(source, weights, seed, 1, rows=1)])
            rewards = _rewards(rows[np.flatnonzero(rows["first"])[-1] :], specs)
            return plots.returns_figure(dict(zip(specs.players, rewards.T, strict=True)), f"{title}, seed {seed}")
        spaces = specs.spaces[SOLO]
        recording = Recording(spaces)
        with contextlib.closing(self._source(1)) as source:
            result = Evaluation.of(recording.through(play(source, weights, seed, 1)))
        arrays = recording.arrays()
        observations = {part.name: arrays[part.name] for part in spaces.observation.parts}
        actions = {part.name: arrays[part.name][:-1] for part in spaces.action.parts}
        title = f"{title}, seed {seed}: return {result.return_mean:.4g}"
        return plots.episode_figure(observations, actions, arrays["reward"][1:], title)

    def _source(self, copies: int) -> WorkerSource:
        name = f"{self.factory.env_config.env} in filming"
        return self.factory.worker_source(self.policy_mapping, copies, name, self.cap)


def _rewards(records: np.ndarray, specs: PlayerSpecs) -> np.ndarray:
    return np.stack([own["reward"] for own in slot_records(records, specs).values()], -1)


def _score_line(specs: PlayerSpecs, returns: np.ndarray) -> str:
    by_player = dict(zip(specs.players, returns, strict=True))
    scores = {role: " | ".join(f"{by_player[player]:.4g}" for player in specs.members(role)) for role in specs.spaces}
    return ";  ".join(f"{role}: {line}" for role, line in scores.items())
