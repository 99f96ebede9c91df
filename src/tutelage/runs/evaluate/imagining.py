"""Open-loop prediction: a world model sees a few real steps, and predicts the rest from the actions alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from tutelage.collect.source import Collected
from tutelage.core.acting import Actor, as_seen
from tutelage.core.agent import Foreseeing
from tutelage.core.compiling import repeatable
from tutelage.core.rollout import Rollout, Step, Tree
from tutelage.core.spaces import Part, Space
from tutelage.runs.config.command_settings import ImagineSettings
from tutelage.runs.policy.policy_set import LoadedPolicy

CONTEXT, HORIZON = (ImagineSettings.model_fields[name].default for name in ("context", "horizon"))
LOGGED_HORIZON = 15
MOST_FILMED = 6
FASTEST_FPS = 10


@dataclass(frozen=True)
class Forecast:
    """True and predicted observations, shaped (time, episode, ...). The model saw their first `context` rows."""

    space: Space
    truth: dict[str, np.ndarray]
    predicted: dict[str, np.ndarray]
    valid: np.ndarray
    context: int
    spreads: dict[str, np.ndarray]

    @property
    def errors(self) -> np.ndarray:
        """The prediction's errors at 1, 2, ... steps ahead, for as long as any episode lasts."""
        return self._errors(self.predicted)

    @property
    def baseline(self) -> np.ndarray:
        """The errors of repeating the last observation that was seen."""
        return self._errors({name: values[self.context - 1] for name, values in self.truth.items()})

    def metrics(self) -> dict[str, float]:
        errors, baseline = self.errors[LOGGED_HORIZON - 1 :], self.baseline[LOGGED_HORIZON - 1 :]
        return {"imagine/error": float(errors[0]), "imagine/baseline": float(baseline[0])} if len(errors) else {}

    def draw(self, path: Path, title: str) -> None:
        """Plots the longest episode, as key frames for images and curves for the rest, over all episodes' errors."""
        from tutelage.media import foresight, plots

        episode = int(self.valid.sum(0).argmax())
        length = self.valid[:, episode].sum()
        frames, curves = {}, {}
        for part in self.space.parts:
            pair = [arrays[part.name][:length, episode] for arrays in (self.truth, self.predicted)]
            if part.image_layout:
                frames[part.name] = np.stack([_as_rgb(part, images, pair[0]) for images in pair])
            else:
                curves[part.name] = np.stack(pair).reshape(2, length, -1)
        plots.save_figure(foresight.sheet(frames, curves, self.context, self.errors, self.baseline, title), path)

    def film(self, path: Path, fps: float) -> None:
        from tutelage.media import foresight, video

        part = next(part for part in self.space.parts if part.image_layout)
        pair = [arrays[part.name][:, :MOST_FILMED] for arrays in (self.truth, self.predicted)]
        rgb = np.stack([_as_rgb(part, images, pair[0]) for images in pair])
        frames = foresight.side_by_side(rgb, self.valid[:, :MOST_FILMED], self.context)
        video.write_video(path, frames, min(fps, FASTEST_FPS))

    def _errors(self, guess: dict[str, np.ndarray]) -> np.ndarray:
        """Returns mean squared errors, with images scaled to 1 and other entries to their spread. Parts count alike."""
        total = np.zeros(self.valid.shape)
        for part in self.space.parts:
            truth = self.truth[part.name].astype(np.float32)
            # The spread over all training, since an entry may stand still in these few episodes.
            scale = 255 if part.image_layout and part.dtype == np.uint8 else self.spreads.get(part.name, 1.0)
            total += (((guess[part.name] - truth) / scale) ** 2).reshape(*total.shape, -1).mean(-1)
        counts = self.valid[self.context :].sum(1)
        return (total * self.valid)[self.context :].sum(1)[counts > 0] / counts[counts > 0] / len(self.space.parts)


class OpenLoopPredictor:
    """Keeps the opening steps of the episodes that pass through it, for a policy with a world model to predict."""

    def __init__(self, group: str, trained: LoadedPolicy, context: int = CONTEXT, horizon: int = HORIZON) -> None:
        self.group = group
        self._context, self._length = context, context + horizon
        self._actor: Actor = trained.actor(greedy=True)
        self._foresee = repeatable(self._predicted)
        self._episodes: list[list[tuple[Tree, np.ndarray]]] = []

    @staticmethod
    def suits(trained: LoadedPolicy) -> bool:
        return isinstance(trained.policy, Foreseeing)

    def through(self, collections: Iterator[Collected]) -> Iterator[Collected]:
        self._episodes = []
        playing: dict[int, list] = {}
        for collected in collections:
            steps, actions = jax.device_get(collected.rollouts[self.group][:2])
            for row, stream in np.argwhere(steps.valid[1:]).tolist():
                if steps.first[row + 1, stream]:
                    playing[stream] = []
                    self._episodes.append(playing[stream])
                if len(playing[stream]) < self._length:
                    observation = {name: values[row + 1, stream].copy() for name, values in steps.observation.items()}
                    playing[stream].append((observation, actions[row, stream].copy()))
            yield collected

    def forecast(self, trained: LoadedPolicy) -> Forecast:
        valid = np.arange(self._length)[:, None] < [len(episode) for episode in self._episodes]
        rows = [episode[min(row, len(episode) - 1)] for row in range(self._length) for episode in self._episodes]
        truth, arrived_by = jax.tree.map(lambda *x: np.reshape(x, (*valid.shape, *x[0].shape)), *rows)
        predicted, spreads = jax.device_get(self._foresee(trained.weights().leaves, truth, arrived_by[1:]))
        return Forecast(trained.agent.spaces.observation, truth, predicted, valid, self._context, spreads)

    def _predicted(self, leaves: list, observation: Tree, actions: np.ndarray) -> Tree:
        policy = jax.tree.unflatten(jax.tree.structure(self._actor.shapes), leaves)
        first = np.broadcast_to(np.arange(self._length)[:, None] == 0, (self._length, actions.shape[1]))
        steps = Step(observation, None, first, None, None, None, None)
        seen = as_seen(Rollout(steps, actions, self._actor.initial_memory(actions.shape[1])))
        return policy.foresee(seen.steps, actions, self._context)


def _as_rgb(part: Part, images: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns bytes shaped (..., height, width, 3). Other numbers are stretched to the truth's range."""
    if part.dtype != np.uint8:
        images = (255 * np.clip((images - truth.min()) / (np.ptp(truth) or 1), 0, 1)).astype(np.uint8)
    images = part.as_picture(images)
    is_rgb = images.shape[-1] == 3 or (len(part.shape) > 3 and 3 in (part.shape[-1], part.shape[-3]))
    return images[..., -3:] if is_rgb else np.repeat(images[..., -1:], 3, -1)  # of a stack, the newest
