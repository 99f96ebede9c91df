"""From an observation to one vector of features."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.errors import UsageError
from tutelage.core.parts import Bundle
from tutelage.core.settings import AgentSettings
from tutelage.core.spaces import Space
from tutelage.nets.cells import CellEncoder, is_grid
from tutelage.nets.keypoints import KeypointEncoder
from tutelage.nets.maps import MapEncoder
from tutelage.nets.normalizer import Inputs, Normalizer
from tutelage.nets.pixels import PixelEncoder
from tutelage.nets.text import TextEncoder
from tutelage.util.code import Code, error_summary
from tutelage.util.spelling import option


class Encoder(eqx.Module):
    """The default encoder: images, text and small grids go through a network each, and vectors pass as they are."""

    pixels: dict[str, PixelEncoder | KeypointEncoder]
    texts: dict[str, TextEncoder]
    grids: dict[str, CellEncoder]

    def __init__(self, space: Space, settings: AgentSettings, key: Array) -> None:
        shapes = input_shapes(space, settings.frame_stack)
        kind = KeypointEncoder if settings.network else PixelEncoder
        keys = {name: jax.random.fold_in(key, index) for index, name in enumerate(sorted(shapes))}
        self.pixels = {name: kind(shape, keys[name], settings.channels) for name, shape in shapes.items() if shape[1:]}
        self.texts = {part.name: TextEncoder(keys[part.name]) for part in space.parts if part.encoder}
        grids = [part for part in space.parts if settings.convolve_grids and is_grid(part)]
        self.grids = {part.name: CellEncoder(part, settings.frame_stack, keys[part.name]) for part in grids}

    def __call__(self, inputs: Inputs) -> Array:
        features = inputs.normalized | {name: encode(inputs.normalized[name]) for name, encode in self.pixels.items()}
        features |= {name: encode(inputs.raw[name][..., -1, :, :]) for name, encode in self.texts.items()}
        features |= {name: encode(inputs.raw[name], inputs.normalized[name]) for name, encode in self.grids.items()}
        return jnp.concatenate([features[name] for name in sorted(features)], -1)


class UserEncoder(eqx.Module):
    """A user's encoder, which is written for one observation, run on batches."""

    weights: Any
    rest: Any = eqx.field(static=True)
    rank: tuple[str, int] = eqx.field(static=True)
    space: Space = eqx.field(static=True)

    def __init__(self, code: Code, space: Space, frames: int, key: Array) -> None:
        build = code.load()
        normalized = _one_input(space, frames).normalized
        self.space = space
        self.rank = next((name, part.ndim) for name, part in normalized.items())
        parts = jax.eval_shape(partial(_as_users_see_it, space), normalized)
        shapes = {name: part.shape for name, part in parts.items()}
        try:
            module = build(shapes, key)
            features = jax.eval_shape(lambda: module({name: jnp.zeros(shape) for name, shape in shapes.items()}))
        except Exception as error:
            raise UsageError(f"The network {code} failed on inputs shaped {shapes}: {error_summary(error)}") from None
        if not isinstance(module, eqx.Module) or getattr(features, "ndim", None) != 1:
            raise UsageError(f"The network {code} must be an equinox.Module that returns one vector.")
        self.weights, self.rest = eqx.partition(module, eqx.is_array)

    def __call__(self, inputs: Inputs) -> Array:
        name, rank = self.rank
        batch = inputs.normalized[name].shape[:-rank]
        rows = {name: x.reshape(-1, *x.shape[len(batch) :]) for name, x in inputs.normalized.items()}
        rows = jax.vmap(partial(_as_users_see_it, self.space))(rows)
        return jax.vmap(eqx.combine(self.weights, self.rest))(rows).reshape(*batch, -1)


AnyEncoder = Encoder | MapEncoder | UserEncoder


def encoder_for(space: Space, settings: AgentSettings, key: Array) -> tuple[AnyEncoder, int]:
    """Returns the encoder that the settings ask for, and the number of its features."""
    encoder: AnyEncoder
    name = settings.network and settings.network.name
    if name == "keypoints" and not space.pictures:
        network, pixels = option("network", name), option("pixels", True)
        raise UsageError(f"{network} needs a picture in the observation. To learn from frames, add {pixels}.")
    if settings.network is None or name == "keypoints":
        encoder = Encoder(space, settings, key)
    elif name == "map":
        encoder = MapEncoder(space)
    elif settings.network.imports:
        encoder = UserEncoder(settings.network, space, settings.frame_stack, key)
    else:
        raise UsageError(f"There is no network {name}. Choose keypoints or map, or name your own as file.py:Name.")
    return encoder, jax.eval_shape(lambda x: encoder(x), _one_input(space, settings.frame_stack)).shape[0]


def input_shapes(space: Space, frames: int) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each part of one normalised observation with this many frames."""
    return {name: x.shape for name, x in _one_input(space, frames).normalized.items()}


def _one_input(space: Space, frames: int) -> Inputs:
    observation = {part.name: jax.ShapeDtypeStruct((frames, *part.shape), part.stored_dtype) for part in space.parts}
    return jax.eval_shape(lambda raw: Normalizer(space)(raw), observation)


def _as_users_see_it(space: Space, normalized: dict[str, Array]) -> dict[str, Array]:
    """Returns one observation's parts under the environment's own keys. An image's frames become further channels."""
    seen: dict[str, Array] = {}
    for part in space.parts:
        values = normalized[part.name]
        if isinstance(part, Bundle):
            is_one_hot = part.kind == "MultiDiscrete"
            sizes = [sum(member.levels) if is_one_hot else member.size for member in part.members]
            pieces = jax.lax.split(values.reshape(-1, sum(sizes)), sizes, 1)
            seen |= {member.name: piece.ravel() for member, piece in zip(part.members, pieces, strict=True)}
        elif part.image_layout:
            seen[part.name] = jnp.moveaxis(values, 0, 2).reshape(*values.shape[1:3], -1)
        else:
            seen[part.name] = values
    return seen
