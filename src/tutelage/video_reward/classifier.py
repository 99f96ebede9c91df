"""A classifier of clips: keypoints in each frame, and a network over how they move."""

import json
from dataclasses import dataclass
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tutelage.core.errors import UsageError
from tutelage.envs.wrappers.instructions import plain_name
from tutelage.envs.wrappers.video_reward import LABELS, NAMES_FOR_NONE, NONE
from tutelage.media import plots
from tutelage.nets.keypoints import KeypointEncoder
from tutelage.nets.layers import MLP
from tutelage.video_reward.clips import clips_in, is_hidden, read_clips
from tutelage.video_reward.fitting import check_output, fitted, schedule, write_model
from tutelage.video_reward.settings import ClassifierSettings

CHANNELS, HIDDEN = 48, (192, 192)
SHIFT, TINT, NOISE = 1 / 32, 0.1, 0.04
SMOOTHING, DECAY = 0.02, 0.05
TESTED_AT_ONCE = 64


@dataclass(frozen=True)
class TrainedReward:
    file: Path
    picture: Path
    labels: list[str]
    accuracy: float
    """On the held-out clips."""
    confusion: list[list[int]]
    """Counts of held-out clips, with a row for each true label and a column for each guess."""


class Classifier(eqx.Module):
    eyes: KeypointEncoder
    head: MLP

    def __init__(self, frames: int, side: int, labels: int, key: Array) -> None:
        keys = jax.random.split(key)
        self.eyes = KeypointEncoder((frames, side, side, 3), keys[0], CHANNELS)
        features = jax.eval_shape(lambda: self.eyes(jnp.zeros((frames, side, side, 3)))).size
        self.head = MLP(features, HIDDEN, labels, keys[1], 0.1, jax.nn.silu)

    def __call__(self, clips: Array) -> Array:
        """Logits for clips whose colours run from 0 to 1."""
        seen = self.eyes(4 * clips[:, :, None] - 2)
        moves = 2 * (seen[:, :-1] - seen[:, -1:])
        return self.head(jnp.concatenate([moves, seen[:, -1:]], 1).reshape(clips.shape[0], -1))


def train_classifier(folder: Path, settings: ClassifierSettings, progress: bool) -> TrainedReward:
    out, generator = check_output(settings.out), np.random.default_rng(settings.seed)
    paths = _labelled(folder)
    # With a frame between each two that it sees, training can vary their timing.
    clips = read_clips(
        [path for its in paths.values() for path in its], 2 * settings.frames - 1, settings.size, progress
    )
    labels, truth = list(paths), np.repeat(np.arange(len(paths)), [len(its) for its in paths.values()])
    tested = np.zeros(len(clips), bool)
    for members in (np.flatnonzero(truth == label) for label in range(len(labels))):
        count = np.clip(round(settings.held_out * len(members)), 1, len(members) - 1)
        tested[generator.choice(members, count, replace=False)] = True
    if not set(map(plain_name, labels)) & set(NAMES_FOR_NONE):  # clips in which nothing happens stand in
        stills = np.concatenate([np.flatnonzero(side)[:: len(labels)] for side in (tested, ~tested)])
        clips = np.concatenate([clips, clips[stills, :1].repeat(clips.shape[1], 1)])
        truth, tested = np.append(truth, [len(labels)] * len(stills)), np.append(tested, tested[stills])
        labels.append(NONE)

    model = _fit(clips, truth, np.flatnonzero(~tested), len(labels), settings, progress)

    def chances(pictures: Array) -> Array:
        return jax.nn.softmax(model(pictures.astype(jnp.float32) / 255))

    seen, judge = clips[tested, ::2], jax.jit(chances)
    guesses = [judge(seen[start : start + TESTED_AT_ONCE]).argmax(-1) for start in range(0, len(seen), TESTED_AT_ONCE)]
    confusion = np.zeros((len(labels), len(labels)), int)
    np.add.at(confusion, (truth[tested], np.concatenate(guesses)), 1)
    accuracy, picture = float(confusion.trace() / confusion.sum()), out.with_suffix(".png")
    write_model(out, chances, seen[:8], "chances", {LABELS: json.dumps(labels)})
    title = f"{accuracy:.1%} of {confusion.sum():,} held-out clips"
    plots.save_figure(plots.confusion_matrix(confusion, labels, title), picture)
    return TrainedReward(out, picture, labels, accuracy, confusion.tolist())


def _labelled(folder: Path) -> dict[str, list[Path]]:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    names = sorted(path.name for path in folder.iterdir() if path.is_dir() and not is_hidden(Path(path.name)))
    plain = [NONE if plain_name(name) in NAMES_FOR_NONE else plain_name(name) for name in names]
    if not set(plain) - {NONE}:
        raise UsageError(f"{folder} must hold a folder of videos for each label, and may hold one called {NONE}.")
    if twins := [name for name, its in zip(names, plain, strict=True) if plain.count(its) > 1]:
        raise UsageError(f"The folders {' and '.join(twins)} in {folder} name the same label. Join them.")
    paths = {name: clips_in(folder / name) for name in names}
    if lone := [name for name, its in paths.items() if len(its) < 2]:
        raise UsageError(f"{folder / lone[0]} has one clip, but one is needed to learn from and one to test on.")
    return paths


def _fit(
    clips: np.ndarray, truth: np.ndarray, taught: np.ndarray, labels: int, settings: ClassifierSettings, progress: bool
) -> Classifier:
    generator, side, count = np.random.default_rng([settings.seed, 1]), settings.size, settings.batch_size
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(schedule(settings.learning_rate, settings.updates), weight_decay=DECAY),
    )
    margin = round(SHIFT * side)
    # Fresh noise for every pixel would cost more than the network does.
    noises = NOISE * generator.standard_normal((16, settings.frames, side, side, 3), np.float32)

    def draw() -> tuple:
        chosen = generator.choice(taught, count)
        times = 2 * np.arange(settings.frames) + np.pad(
            generator.integers(-1, 2, (count, settings.frames - 2)), [(0, 0), (1, 1)]
        )
        rows, columns = ((np.arange(side) + generator.integers(-margin, margin + 1)).clip(0, side - 1) for _ in "yx")
        pictures = clips[chosen[:, None], times].take(rows, 2).take(columns, 3)
        gains, offsets = generator.uniform(-TINT, TINT, (2, count, 1, 1, 1, 3)).astype(np.float32)
        return pictures, truth[chosen], 1 + gains, offsets / 2, noises[generator.integers(len(noises))]

    def update(state: tuple, pictures: Array, wanted: Array, gains: Array, offsets: Array, noise: Array) -> tuple:
        def loss(model: Classifier) -> Array:
            logits = model(pictures / 255 * gains + offsets + noise)
            return optax.softmax_cross_entropy(
                logits, optax.smooth_labels(jax.nn.one_hot(wanted, labels), SMOOTHING)
            ).mean()

        model, moments = state
        changes, moments = optimizer.update(jax.grad(loss)(model), moments, model)
        return optax.apply_updates(model, changes), moments

    model = jax.jit(lambda key: Classifier(settings.frames, side, labels, key))(jax.random.key(settings.seed))
    return fitted(update, (model, optimizer.init(model)), draw, settings.updates, progress)[0]
