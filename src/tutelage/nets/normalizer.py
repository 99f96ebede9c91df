"""From raw observations to what networks take: standardised numbers and one-hot codes."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.spaces import Part, Space
from tutelage.core.statistics import Moments
from tutelage.core.text import UNIT

CLIP = 10.0
PIXEL_STRIDE = 5  # a sample of a picture's pixels is enough for its channels' moments
LARGEST_INPUT = 1e15  # its square still fits in a float32


class Inputs(NamedTuple):
    """An encoder reads one or the other, and the one that goes unread is not computed."""

    raw: dict[str, Array]
    normalized: dict[str, Array]


class Normalizer(eqx.Module):
    """Keeps running moments for each entry of a vector and each channel of a picture.

    Takes parts shaped (..., frame, *shape). Gives pictures as (..., frame, height, width, channel)
    and every other part as (..., features).
    """

    moments: dict[str, Moments]
    space: Space = eqx.field(static=True)

    def __init__(self, space: Space) -> None:
        self.space = space
        self.moments = {part.name: _first_moments(part) for part in space.parts if not part.discrete}

    def __call__(self, observation: dict[str, Array], clip: float | None = CLIP) -> Inputs:
        inputs = {}
        for part in self.space.parts:
            values = observation[part.name]
            batch = values.shape[: values.ndim - len(part.shape) - 1]
            if part.discrete:
                values = _coded(part, values)
            else:
                values = self.moments[part.name].standardize(_entries_last(part, values))
                values = values if clip is None else jnp.clip(values, -clip, clip)
            inputs[part.name] = values if part.image_layout else values.reshape(*batch, -1)
        return Inputs(observation, inputs)

    def restored(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """The nearest observations to inputs of one frame, which have no axis for it."""
        observation = {}
        for part in self.space.parts:
            values = inputs[part.name]
            batch = values.shape[: -3 if part.image_layout else -1]
            if not part.discrete:
                values = self.moments[part.name].restored(values)
                values = jnp.moveaxis(values, -1, -3) if part.image_layout == "CHW" else values
            elif part.kind != "MultiBinary":
                codes = jnp.split(values, np.cumsum(part.levels)[:-1], -1)
                values = jnp.stack([code.argmax(-1) for code in codes], -1) + part.low.ravel()
            values = jnp.clip(values.reshape(*batch, *part.shape), part.low, part.high)
            observation[part.name] = (values if part.dtype.kind == "f" else jnp.rint(values)).astype(part.stored_dtype)
        return observation

    def spreads(self) -> dict[str, Array]:
        """Of each Box: of its entries, or a picture's mean one. An entry that has never moved has 1."""
        spreads = {}
        for part in self.space.parts:
            if not part.discrete:
                moments = self.moments[part.name]
                spread = jnp.where(moments.variance > 1e-10 * (1 + moments.mean**2), moments.deviation, 1.0)
                spreads[part.name] = spread.mean() if part.image_layout else spread.reshape(part.shape)
        return spreads

    def updated(self, observation: dict[str, Array], valid: Array) -> "Normalizer":
        """Adds the newest frame of each valid row."""
        moments = {}
        for part in self.space.parts:
            if part.encoder:  # its scale is fixed, and the same at every place in a sentence
                moments[part.name] = self.moments[part.name]
            elif not part.discrete:
                newest = jnp.take(observation[part.name], -1, axis=valid.ndim)
                rows = _entries_last(part, newest)
                rows = rows[..., 1::PIXEL_STRIDE, 1::PIXEL_STRIDE, :] if part.image_layout else rows
                rows = rows.reshape(-1, _entries(part))
                counted = jnp.repeat(valid.ravel(), len(rows) // valid.size)
                moments[part.name] = self.moments[part.name].updated(rows, counted)
        return eqx.tree_at(lambda normalizer: normalizer.moments, self, moments) if moments else self


def _first_moments(part: Part) -> Moments:
    moments = Moments.start(_entries(part))
    return moments._replace(variance=UNIT**2 * moments.variance) if part.encoder else moments


def _entries(part: Part) -> int:
    layout = part.image_layout
    return part.size if layout is None else 1 if layout == "HW" else part.shape[layout.index("C")]


def _entries_last(part: Part, values: Array) -> Array:
    values = jnp.clip(values.astype(jnp.float32), -LARGEST_INPUT, LARGEST_INPUT)
    if part.image_layout is None:
        return values.reshape(*values.shape[: values.ndim - len(part.shape)], part.size)
    if part.image_layout == "HW":
        return values[..., None]
    return jnp.moveaxis(values, -3, -1) if part.image_layout == "CHW" else values


def _coded(part: Part, values: Array) -> Array:
    if part.kind == "MultiBinary":
        return values.astype(jnp.float32)
    flat = values.reshape(*values.shape[: values.ndim - len(part.shape)], part.size).astype(jnp.int32)
    if len(set(part.levels)) == 1 and not part.low.any():
        return (flat[..., None] == np.arange(part.levels[0])).astype(jnp.float32).reshape(*flat.shape[:-1], -1)
    entry = np.repeat(np.arange(part.size), part.levels)
    level = np.concatenate([np.arange(count) for count in part.levels]) + part.low.ravel()[entry]
    return ((flat[..., entry] if part.size > 1 else flat) == level.astype(np.int32)).astype(jnp.float32)
