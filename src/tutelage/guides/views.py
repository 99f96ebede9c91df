"""Image augmentation, for learning from pixels in few steps: DrQ and CURL."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.errors import UsageError
from tutelage.core.guidance import Encode, Term
from tutelage.core.rollout import Step
from tutelage.core.spaces import Part
from tutelage.core.statistics import masked_mean
from tutelage.guides.guide import Guide, GuideContext
from tutelage.guides.settings import CURLSettings, DrQSettings
from tutelage.nets.layers import Dense
from tutelage.util.spelling import option

# The papers' padding, as a share of the image's side.
SHIFT, CROP = 4 / 84, 8 / 84
CODE_WIDTH = 50
OTHER_VIEW = "other view of "


class DrQ(Guide):
    """DrQ (Kostrikov et al., 2021), with the single shift of DrQ-v2 (Yarats et al., 2022)."""

    def __init__(self, settings: DrQSettings, context: GuideContext) -> None:
        self.augment = Cropper.of(context, option("drq"), SHIFT)


class CURL(Guide):
    """CURL (Srinivas et al., 2020): the encoder must match two crops of one observation among the batch's."""

    def __init__(self, settings: CURLSettings, context: GuideContext) -> None:
        self._crop = Cropper.of(context, option("curl"), CROP)
        memory_size = 0 if context.agent.memory == "none" else context.agent.memory_size
        self.augment = self._two_views
        self.feature_loss = MatchingLoss(memory_size, settings.curl_weight)

    def _two_views(self, steps: Step, key: Array) -> Step:
        one, other = (self._crop(steps, key) for key in jax.random.split(key))
        views = {OTHER_VIEW + name: values for name, values in other.observation.items()}
        return one._replace(extras=(steps.extras or {}) | views)


@dataclass(frozen=True)
class Cropper:
    """Takes random crops of edge-padded images. A crop has the image's size, so the policy acts on uncropped ones."""

    images: list[Part]
    padding: float
    steady: bool
    """Whether a window's rows share one crop. An agent with memory would take a change of crop for motion."""

    @classmethod
    def of(cls, context: GuideContext, switch: str, padding: float) -> "Cropper":
        context.require_replay(switch)
        if not context.spaces.has_images:
            pixels = option("pixels", True)
            raise UsageError(f"{switch} needs a picture in the observation. To learn from frames, add {pixels}.")
        images = [part for part in context.spaces.observation.parts if part.image_layout]
        return cls(images, padding, steady=context.agent.memory != "none")

    def __call__(self, steps: Step, key: Array) -> Step:
        rows, windows = steps.valid.shape
        observation = dict(steps.observation)
        for number, part in enumerate(self.images):
            axes = [1 + (part.image_layout or "").index(axis) for axis in "HW"]  # after the stack of frames
            frames = observation[part.name].reshape(rows * windows, -1, *part.shape)
            padding = max(round(self.padding * min(frames.shape[1 + axis] for axis in axes)), 1)
            shape = (1 if self.steady else rows, windows, 2)
            corners = jax.random.randint(jax.random.fold_in(key, number), shape, 0, 2 * padding + 1)
            corners = jnp.broadcast_to(corners, (rows, windows, 2)).reshape(-1, 2)
            cropped = jax.vmap(shifted, (0, 0, None, None))(frames, corners, axes, padding)
            observation[part.name] = cropped.reshape(observation[part.name].shape)
        return steps._replace(observation=observation)


def shifted(frames: Array, corner: Array, axes: list[int], padding: int) -> Array:
    """Returns the crop of the padded frames at `corner`, which is `padding` along both axes for no shift."""
    padded = jnp.pad(frames, [(padding, padding) if axis in axes else (0, 0) for axis in range(frames.ndim)], "edge")
    starts = [corner[axes.index(axis)] if axis in axes else 0 for axis in range(frames.ndim)]
    return jax.lax.dynamic_slice(padded, starts, frames.shape)


class CurlHeads(NamedTuple):
    """The projections of queries and keys, whose product is the paper's bilinear form."""

    queries: Dense
    keys: Dense


class MatchingLoss(NamedTuple):
    """CURL's InfoNCE loss, between the encoder's features of one view and the momentum encoder's of the other."""

    memory_size: int
    weight: float

    def init(self, features: int, key: Array) -> CurlHeads:
        return CurlHeads(*[Dense(features - self.memory_size, CODE_WIDTH, key, gain) for gain in (0.1, 1.0)])

    def __call__(self, weights: CurlHeads, features: Array, steps: Step, target_encoder: Encode | None) -> Term:
        assert steps.extras is not None and target_encoder is not None
        others = target_encoder({name: steps.extras[OTHER_VIEW + name] for name in steps.observation})
        encoded = features[..., : others.shape[-1]]
        valid = steps.valid.ravel()
        queries = weights.queries(jax.nn.standardize(encoded)).reshape(-1, CODE_WIDTH)
        keys = weights.keys(jax.nn.standardize(others)).reshape(-1, CODE_WIDTH)
        logits = jnp.where(valid, queries @ keys.T, -1e9)
        loss = masked_mean(-jnp.diagonal(jax.nn.log_softmax(logits)), valid)
        accuracy = masked_mean(logits.argmax(-1) == jnp.arange(len(valid)), valid)
        return self.weight * loss, {"curl/loss": loss, "curl/accuracy": accuracy}
