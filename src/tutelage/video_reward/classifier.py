"""A classifier of clips: keypoints in each frame, and a network over how they move."""

import json
from dataclasses import dataclass
from itertools import chain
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
from tutelage.video_reward.fitting import check_output, fit, schedule, write_model
from tutelage.video_reward.settings import ClassifierSettings

CHANNELS, HIDDEN = 48, (192, 192)
SHIFT, TINT, NOISE = 1 / 32, 0.1, 0.04
LABEL_SMOOTHING, WEIGHT_DECAY = 0.02, 0.05
TEST_BATCH = 64


@dataclass(frozen=True)
class TrainedReward:
    """A trained classifier's ONNX file, the image of its confusion matrix, and its scores on the held-out clips."""

    file: Path
    picture: Path
    labels: list[str]
    accuracy: float
    confusion: list[list[int]]
    """Counts of held-out clips, with a row for each true label and a column for each predicted one."""


class Classifier(eqx.Module):
    encoder: KeypointEncoder
    head: MLP

    def __init__(self, frames: int, side: int, labels: int, key: Array) -> None:
        keys = jax.random.split(key)
        self.encoder = KeypointEncoder((frames, side, side, 3), keys[0], CHANNELS)
        features = jax.eval_shape(lambda: self.encoder(jnp.zeros((frames, side, side, 3)))).size
        self.head = MLP(features, HIDDEN, labels, keys[1], 0.1, jax.nn.silu)

    def __call__(self, clips: Array) -> Array:
        """Returns the logits of clips whose colours run from 0 to 1."""
        keypoints = self.encoder(4 * clips[:, :, None] - 2)
        motion = 2 * (keypoints[:, :-1] - keypoints[:, -1:])
        return self.head(jnp.concatenate([motion, keypoints[:, -1:]], 1).reshape(clips.shape[0], -1))


def train_classifier(folder: Path, settings: ClassifierSettings, progress: bool) -> TrainedReward:
    out = check_output(settings.out)
    generator = np.random.default_rng(settings.seed)
    paths = _clips_by_label(folder)
    labels = list(paths)
    # With a frame between each two that it sees, training can vary their timing.
    clips = read_clips(list(chain(*paths.values())), 2 * settings.frames - 1, settings.size, progress)
    targets = np.repeat(np.arange(len(labels)), [len(paths[label]) for label in labels])
    held_out = np.zeros(len(clips), bool)
    for label in range(len(labels)):
        members = np.flatnonzero(targets == label)
        count = np.clip(round(settings.held_out * len(members)), 1, len(members) - 1)
        held_out[generator.choice(members, count, replace=False)] = True
    if not any(plain_name(label) in NAMES_FOR_NONE for label in labels):  # clips in which nothing happens stand in
        stills = np.concatenate([np.flatnonzero(split)[:: len(labels)] for split in (held_out, ~held_out)])
        clips = np.concatenate([clips, clips[stills, :1].repeat(clips.shape[1], 1)])
        targets = np.append(targets, [len(labels)] * len(stills))
        held_out = np.append(held_out, held_out[stills])
        labels.append(NONE)

    model = _fit(clips, targets, np.flatnonzero(~held_out), len(labels), settings, progress)

    def probs(images: Array) -> Array:
        return jax.nn.softmax(model(images.astype(jnp.float32) / 255))

    test_clips = clips[held_out, ::2]
    batches = np.split(test_clips, range(TEST_BATCH, len(test_clips), TEST_BATCH))
    predicted = np.concatenate([output.argmax(-1) for output in map(jax.jit(probs), batches)])
    confusion = np.zeros((len(labels), len(labels)), int)
    np.add.at(confusion, (targets[held_out], predicted), 1)
    accuracy = float(confusion.trace() / confusion.sum())
    write_model(out, probs, test_clips[:8], "chances", {LABELS: json.dumps(labels)})
    title = f"{accuracy:.1%} of {confusion.sum():,} held-out clips"
    picture = out.with_suffix(".png")
    plots.save_figure(plots.confusion_matrix(confusion, labels, title), picture)
    return TrainedReward(out, picture, labels, accuracy, confusion.tolist())


def _clips_by_label(folder: Path) -> dict[str, list[Path]]:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    names = sorted(path.name for path in folder.iterdir() if path.is_dir() and not is_hidden(Path(path.name)))
    plain = [NONE if plain_name(name) in NAMES_FOR_NONE else plain_name(name) for name in names]
    if not set(plain) - {NONE}:
        raise UsageError(f"{folder} must hold a folder of videos for each label, and may hold one called {NONE}.")
    if duplicates := [name for name, label in zip(names, plain, strict=True) if plain.count(label) > 1]:
        raise UsageError(f"The folders {' and '.join(duplicates)} in {folder} name the same label. Join them.")
    paths = {name: clips_in(folder / name) for name in names}
    if lone := [name for name in names if len(paths[name]) < 2]:
        raise UsageError(f"{folder / lone[0]} has one clip, but one is needed to learn from and one to test on.")
    return paths


def _fit(
    clips: np.ndarray, targets: np.ndarray, train: np.ndarray, labels: int, settings: ClassifierSettings, progress: bool
) -> Classifier:
    """Trains a classifier on the clips with the indices `train`, augmented in timing, position and colour."""
    generator = np.random.default_rng([settings.seed, 1])
    side, batch_size = settings.size, settings.batch_size
    adamw = optax.adamw(schedule(settings.learning_rate, settings.updates), weight_decay=WEIGHT_DECAY)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), adamw)
    margin = round(SHIFT * side)
    # Fresh noise for every pixel would cost more than the network does.
    noises = NOISE * generator.standard_normal((16, settings.frames, side, side, 3), np.float32)

    def sample_batch() -> tuple:
        chosen = generator.choice(train, batch_size)
        jitter = generator.integers(-1, 2, (batch_size, settings.frames - 2))
        times = 2 * np.arange(settings.frames) + np.pad(jitter, [(0, 0), (1, 1)])
        rows, columns = ((np.arange(side) + generator.integers(-margin, margin + 1)).clip(0, side - 1) for _ in "yx")
        images = clips[chosen[:, None], times].take(rows, 2).take(columns, 3)
        gains, offsets = generator.uniform(-TINT, TINT, (2, batch_size, 1, 1, 1, 3)).astype(np.float32)
        return images, targets[chosen], 1 + gains, offsets / 2, noises[generator.integers(len(noises))]

    def loss(model: Classifier, images: Array, targets: Array, gains: Array, offsets: Array, noise: Array) -> Array:
        logits = model(images / 255 * gains + offsets + noise)
        smoothed = optax.smooth_labels(jax.nn.one_hot(targets, labels), LABEL_SMOOTHING)
        return optax.softmax_cross_entropy(logits, smoothed).mean()

    model = jax.jit(lambda key: Classifier(settings.frames, side, labels, key))(jax.random.key(settings.seed))
    return fit(model, optimizer, jax.grad(loss), sample_batch, settings.updates, progress)
