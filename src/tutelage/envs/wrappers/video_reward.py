"""Rewards from a classifier's view of each episode's film (Shao et al., 2020). It runs beside the environment."""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tutelage.core.errors import UsageError, needing, suggestion
from tutelage.envs.film import Film, require_rendering
from tutelage.envs.runners.player_slot import checked_reward, five_values
from tutelage.envs.wrappers.instructions import TASK, TASK_REWARDS, instructions_of, plain_name, task_rewards
from tutelage.media.frames import resized
from tutelage.util.spelling import option

NONE = "none"
NAMES_FOR_NONE = (NONE, "none_of_these")
LABELS = "labels"


@dataclass(frozen=True)
class VideoRewardConfig:
    """The paths of a clip classifier and of any frame transfer model, and the label that means success."""

    classifier: str
    label: str = ""
    transfer: str = ""


class ImageModel:
    """An ONNX model of one input: images as bytes, or as floats from 0 to 1, with any axis for their colours."""

    def __init__(self, path: Path, rank: int, expected: str) -> None:
        with needing("onnx", option("video_reward")):
            import onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self.digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            self.session = onnxruntime.InferenceSession(path, options)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        except Exception as error:
            raise UsageError(f"{path} is not a sound ONNX model: {error}") from None
        self._input, *others = self.session.get_inputs()
        shape = list(self._input.shape)
        self._colours = next((axis for axis in (rank - 1, 1, 2) if shape[axis : axis + 1] == [3]), 0)
        fixed = len(shape) == rank and all(isinstance(side, int) for side in shape[1:])
        if others or not (fixed and self._colours and self._input.type in ("tensor(uint8)", "tensor(float)")):
            raise UsageError(
                f"{path} must take one input of bytes or float32 shaped {expected}, with fixed sizes after the first, "
                f"but takes {self._input.type} shaped {shape}."
            )
        self.sides = tuple(side for axis, side in enumerate(shape) if axis not in (0, self._colours))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        values = images if self._input.type == "tensor(uint8)" else images / np.float32(255)
        return self.session.run(None, {self._input.name: np.moveaxis(values, -1, self._colours)})[0]

    def redrawn(self, frame: np.ndarray) -> np.ndarray:
        """Returns the model's version of a frame. Its output must be laid out as its input is."""
        result = np.moveaxis(self(resized(frame, self.sides)[None]), self._colours, -1)[0]
        return result if result.dtype == np.uint8 else np.rint(255 * result.clip(0, 1)).astype(np.uint8)


class ClipClassifier:
    """Labels a film, after any frame transfer model has redrawn it."""

    def __init__(self, classifier: Path, transfer: Path | None) -> None:
        self._classifier = ImageModel(classifier, 5, "(batch, frames, height, width, 3)")
        self._transfer = transfer and ImageModel(transfer, 4, "(batch, height, width, 3)")
        self.frames, self.size = self._classifier.sides[0], (self._transfer or self._classifier).sides[-2:]
        self.digest = self._classifier.digest + (self._transfer.digest if self._transfer else "")
        self.labels = _labels(classifier, self._classifier.session.get_modelmeta().custom_metadata_map)
        if len(self.labels) < 2:
            raise UsageError(f"{classifier} needs two labels or more, such as success and {NONE}.")
        if (count := len(self.probs(np.zeros((self.frames, *self.size, 3), np.uint8)))) != len(self.labels):
            raise UsageError(f"{classifier} gives {count} numbers, but has {len(self.labels)} labels.")

    def probs(self, film: np.ndarray) -> np.ndarray:
        """Returns the probability of each label. The classifier may give these, or logits."""
        if self._transfer:
            film = np.stack([resized(self._transfer.redrawn(frame), self._classifier.sides[1:]) for frame in film])
        scores = self._classifier(film[None]).ravel().astype(np.float64)
        if scores.min() >= 0 and abs(scores.sum() - 1) < 1e-4:
            return scores
        odds = np.exp(scores - scores.max())
        return odds / odds.sum()


class VideoReward(gymnasium.Wrapper):
    """Pays the probability of the task's label at an episode's last step. The true reward goes to info alone."""

    def __init__(self, env: Any, config: VideoRewardConfig) -> None:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"{option('video_reward')} needs an environment with one player.")
        super().__init__(env)
        require_rendering(env, option("video_reward"))
        files = [Path(name) for name in (config.classifier, config.transfer) if name]
        self.classifier = _shared_classifier(config, tuple(file.exists() and file.stat().st_mtime_ns for file in files))
        instructions = instructions_of(env)
        labels = self.classifier.labels
        indices = {plain_name(label): index for index, label in enumerate(labels)}
        setting = option("video_label")
        if instructions and config.label:
            raise UsageError(f"{setting} has no effect here, as each task is judged by the label of its own name.")
        wanted = [task for task, sentences in instructions.items() if sentences] if instructions else [config.label]
        if wanted == [""]:
            wanted = [label for label in labels if plain_name(label) not in NAMES_FOR_NONE]
            if len(wanted) != 1:
                raise UsageError(f"Say which label is success with {setting}: {', '.join(wanted)}.")
        if missing := [name for name in wanted if plain_name(name) not in indices]:
            message = f"{config.classifier} has no label {', '.join(missing)}.{suggestion(missing[0], labels)}"
            raise UsageError(f"{message} {option('tasks')} can leave tasks out." if instructions else message)
        names = [name for name in instructions or wanted if plain_name(name) in indices]
        self._indices = {name: indices[plain_name(name)] for name in names}
        self._only = None if instructions else wanted[0]
        self.digest = self.classifier.digest + ("" if instructions else f":{self._indices[wanted[0]]}")

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        started = self.env.reset(seed=seed, options=options)
        self._film = Film(self.env, self.classifier.frames, self.classifier.size)
        return started

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Takes a step. A truncation becomes a termination, because nothing more can be earned after the verdict."""
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        film = self._film.step(bool(terminated or truncated))
        probs = np.zeros(len(self.classifier.labels)) if film is None else self.classifier.probs(film)
        rewards = {name: float(probs[index]) for name, index in self._indices.items()}
        info = {**info, "true_reward": checked_reward(reward)}
        if not self._only:
            info[TASK_REWARDS] = {task: rewards[task] for task in task_rewards(info) if task in rewards}
        return observation, rewards[self._only or info[TASK]], film is not None, False, info


def reward_digest_of(env: Any) -> str:
    """Returns the digest of the classifier that gives an environment's rewards, if one does."""
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, VideoReward):
        env = env.env
    return env.digest if isinstance(env, VideoReward) else ""


@functools.lru_cache(4)
def _shared_classifier(config: VideoRewardConfig, modification_times: tuple) -> ClipClassifier:
    return ClipClassifier(Path(config.classifier), Path(config.transfer) if config.transfer else None)


def _labels(model: Path, metadata: dict[str, str]) -> list[str]:
    beside = model.with_suffix(".txt")
    try:
        if LABELS in metadata:
            return [str(label) for label in json.loads(metadata[LABELS])]
        return [line.strip() for line in beside.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except (OSError, ValueError, TypeError):
        raise UsageError(
            f"{model} needs its labels in the order of its outputs: as a JSON list in its metadata under `{LABELS}`, "
            f"or one on each line of {beside.name} beside it, in UTF-8."
        ) from None
