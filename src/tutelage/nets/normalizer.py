"""From raw observations to what networks take: standardised numbers and one-hot codes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.distributions import one_hot
from tutelage.core.rollout import Tree
from tutelage.core.scaling import Scaling
from tutelage.core.spaces import Part, Space
from tutelage.util.text_encoder import UNIT

PIXEL_STRIDE = 5  # a sample of an image's pixels is enough for its channels' statistics
# The most deviations that a typical change spans. An image's few marks must stand out from its many pixels.
LARGEST_VECTOR_GAP, LARGEST_IMAGE_GAP = 5.0, 10.0


class Inputs(NamedTuple):
    """An observation, both raw and normalised. An encoder reads just one, and the other is not computed."""

    raw: dict[str, Array]
    normalized: dict[str, Array]


class Normalizer(eqx.Module):
    """Observation normalisation, by running statistics of each vector entry and image channel (see `core.scaling`).

    Takes parts shaped (..., frame, *shape). Gives images as (..., frame, height, width, channel)
    and every other part as (..., features).
    """

    vectors: Scaling | None
    """One scaling for all vectors together, so that many small parts cost no more than one large one."""
    pictures: dict[str, Scaling]
    space: Space = eqx.field(static=True)

    def __init__(self, space: Space) -> None:
        self.space = space
        self.vectors = Scaling.start(sum(part.size for part in space.vectors)) if space.vectors else None
        self.pictures = {part.name: Scaling.start(part.picture_shape[-1]) for part in space.pictures}

    def __call__(self, observation: dict[str, Array], bounded: bool = True) -> Inputs:
        inputs: dict[str, Array] = {}
        if self.vectors:
            scores = self.vectors.standardize(_joined(self.space.vectors, observation), bounded)
            inputs |= _by_part(self.space.vectors, scores)
        for part in self.space.parts:
            if part.discrete:
                inputs[part.name] = _encoded(part, observation[part.name])
            elif part.encoder:  # its scale is fixed, and the same at every place in a sentence
                inputs[part.name] = _flat(part, observation[part.name]) / UNIT
        inputs = {name: values.reshape(*values.shape[:-2], -1) for name, values in inputs.items()}
        for part in self.space.pictures:
            inputs[part.name] = self.pictures[part.name].standardize(part.as_picture(observation[part.name]), bounded)
        return Inputs(observation, {part.name: inputs[part.name] for part in self.space.parts})

    def restored(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Returns the observations nearest to normalised inputs of one frame, which have no axis for it."""
        vectors = {}
        if self.vectors:
            scores = jnp.concatenate([inputs[part.name] for part in self.space.vectors], -1)
            vectors = _by_part(self.space.vectors, self.vectors.restored(scores))
        observation = {}
        for part in self.space.parts:
            values = vectors.get(part.name, inputs[part.name])
            batch = values.shape[: -3 if part.image_layout else -1]
            if part.image_layout:
                values = part.from_picture(self.pictures[part.name].restored(values))
            elif part.encoder:
                values = values * UNIT
            elif part.discrete and part.kind != "MultiBinary":
                codes = jnp.split(values, np.cumsum(part.levels)[:-1], -1)
                values = jnp.stack([code.argmax(-1) for code in codes], -1) + part.low.ravel()
            values = jnp.clip(values.reshape(*batch, *part.shape), part.to_stored(part.low), part.to_stored(part.high))
            observation[part.name] = (values if part.dtype.kind == "f" else jnp.rint(values)).astype(part.stored_dtype)
        return observation

    def spreads(self) -> dict[str, Array]:
        """Returns each Box's standard deviations: of its entries, or an image's mean one. A constant entry has 1."""
        spreads = {name: scaling.deviation.mean() for name, scaling in self.pictures.items()}
        spreads |= {part.name: jnp.float32(UNIT) for part in self.space.parts if part.encoder}
        if self.vectors:
            deviations = _by_part(self.space.vectors, self.vectors.deviation)
            spreads |= {part.name: deviations[part.name].reshape(part.shape) for part in self.space.vectors}
        return spreads

    def updated(self, observation: dict[str, Array], valid: Array) -> "Normalizer":
        """Returns the normaliser with the newest frame of each valid row added to its statistics."""
        newest = (slice(None),) * valid.ndim + (-1,)
        vectors = self.vectors
        if vectors:
            rows = _joined(self.space.vectors, observation)[newest].reshape(valid.size, -1)
            vectors = vectors.updated(rows, valid.ravel(), LARGEST_VECTOR_GAP, hide_constants=True)
        pictures = dict(self.pictures)
        for part in self.space.pictures:
            pixels = part.as_picture(observation[part.name][newest])[..., 1::PIXEL_STRIDE, 1::PIXEL_STRIDE, :]
            rows = pixels.reshape(-1, pixels.shape[-1])
            counted = jnp.repeat(valid.ravel(), len(rows) // valid.size)
            # A channel that is constant in the sample may still change between its pixels.
            pictures[part.name] = pictures[part.name].updated(rows, counted, LARGEST_IMAGE_GAP, hide_constants=False)
        return jax.tree.unflatten(jax.tree.structure(self), jax.tree.leaves((vectors, pictures)))

    def measured_in(self, space: Space) -> "Normalizer":
        """Returns the same normaliser for a space that differs in its origins alone."""
        theirs = {part.name: part for part in space.parts}
        shifts = [theirs[part.name].to_stored(part.to_raw(np.zeros(part.shape))).ravel() for part in self.space.vectors]
        vectors = self.vectors and self.vectors.shifted(jnp.asarray(np.concatenate(shifts), jnp.float32))
        return jax.tree.unflatten(jax.tree.structure(Normalizer(space)), jax.tree.leaves((vectors, self.pictures)))


def map_normalizers(change: Callable[[Normalizer], Normalizer], tree: Tree) -> Tree:
    """Returns a tree with `change` applied to every `Normalizer` in it."""

    def is_normalizer(node: Tree) -> bool:
        return isinstance(node, Normalizer)

    return jax.tree.map(lambda node: change(node) if is_normalizer(node) else node, tree, is_leaf=is_normalizer)


def _flat(part: Part, values: Array) -> Array:
    return values.reshape(*values.shape[: values.ndim - len(part.shape)], part.size)


def _joined(parts: Sequence[Part], observation: dict[str, Array]) -> Array:
    return jnp.concatenate([_flat(part, observation[part.name]) for part in parts], -1, dtype=jnp.float32)


def _by_part(parts: Sequence[Part], values: Array) -> dict[str, Array]:
    pieces = jax.lax.split(values, [part.size for part in parts], -1) if len(parts) > 1 else [values]
    return {part.name: piece for part, piece in zip(parts, pieces, strict=True)}


def _encoded(part: Part, values: Array) -> Array:
    flat = _flat(part, values)
    if part.kind == "MultiBinary":
        return flat.astype(jnp.float32)
    flat = flat.astype(jnp.int32)
    if len(set(part.levels)) == 1 and not part.low.any():
        return one_hot(flat, part.levels[0]).astype(jnp.float32).reshape(*flat.shape[:-1], -1)
    entry = np.repeat(np.arange(part.size), part.levels)
    level = np.concatenate([np.arange(count) for count in part.levels]) + part.low.ravel()[entry]
    return ((flat[..., entry] if part.size > 1 else flat) == level.astype(np.int32)).astype(jnp.float32)
