"""A part: one named array of an observation or an action."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from tutelage.core.errors import ContractError
from tutelage.core.rollout import Array
from tutelage.util.text_encoder import tokens_of


@dataclass(frozen=True, eq=False)
class Part:
    """One array of an observation or action. A discrete entry takes the integers from `low` to `high`."""

    name: str
    path: tuple[str | int, ...]
    kind: str
    shape: tuple[int, ...]
    dtype: np.dtype
    low: np.ndarray
    high: np.ndarray
    encoder: tuple[str, str] | None = None
    """The name and digest of the encoder, for text, which is held as token vectors."""
    image_layout: str | None = None
    """A letter for each axis of an image, as in "HW", "HWC" or "CCHW". Every C axis holds channels."""
    origin: np.ndarray | None = None
    """What is subtracted before a value is stored, where 32 bits could not hold its changes beside its size."""

    @property
    def size(self) -> int:
        """The number of entries."""
        return self.low.size

    @cached_property
    def discrete(self) -> bool:
        """Whether the entries are categorical: Discrete, MultiDiscrete or MultiBinary."""
        return self.kind not in ("Box", "Text")

    @property
    def levels(self) -> tuple[int, ...]:
        """The number of values that each entry of a discrete part can take."""
        return tuple(int(count) for count in (self.high - self.low + 1).flat)

    @cached_property
    def stored_dtype(self) -> np.dtype:
        """The type in rollouts and replay: small integers stay as they are, the rest takes 32 bits."""
        if self.dtype.kind in "biu" and self.dtype.itemsize <= 2:
            return self.dtype
        return np.dtype(np.int32 if self.discrete else np.float32)

    @property
    def picture_shape(self) -> tuple[int, int, int]:
        """An image's height, width and number of channels."""
        height, width = self.shape[self._height_axis : self._height_axis + 2]
        return height, width, self.size // (height * width)

    @property
    def _height_axis(self) -> int:
        assert self.image_layout is not None
        return self.image_layout.index("H")

    def as_picture(self, values: Array) -> Array:
        """Returns images with their channels last: from (..., *shape) to (..., height, width, channel)."""
        batch = values.shape[: -len(self.shape)]
        height, width, _ = self.picture_shape
        planes = values.reshape(*batch, math.prod(self.shape[: self._height_axis]), height * width, -1)
        return planes.swapaxes(-3, -2).reshape(*batch, *self.picture_shape)

    def from_picture(self, pictures: Array) -> Array:
        """Returns channels-last images in the environment's layout. The inverse of `as_picture`."""
        *batch, height, width, _ = pictures.shape
        pixels = pictures.reshape(*batch, height * width, math.prod(self.shape[: self._height_axis]), -1)
        return pixels.swapaxes(-3, -2).reshape(*batch, *self.shape)

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        """Returns the environment's values less the origin, as rollouts and replay hold them but not yet in 32 bits."""
        return values if self.origin is None else values - self.origin

    def to_raw(self, values: np.ndarray) -> np.ndarray:
        """Returns stored values in the environment's units. The inverse of `to_stored`."""
        return values if self.origin is None else values + self.origin

    def entry_name(self, index: int) -> str:
        """Returns the name that messages give the entry at a flat index."""
        return f"{self.name}[{index}]"

    def select(self, whole: Any, xp: ModuleType = np) -> Any:
        """Returns this part's value in a nested observation or action. Compiled code passes `jax.numpy` as `xp`."""
        try:
            for key in self.path:
                whole = whole[key]
        except (LookupError, TypeError):
            raise ContractError(f"{self.name} is in the space but missing from the value") from None
        return whole

    def write(self, whole: Any, out: np.ndarray) -> None:
        """Copies this part of `whole` into `out`, refusing a value that the space does not describe."""
        value = self.select(whole) if self.path else whole
        if self.encoder and not isinstance(value, np.ndarray):
            if not isinstance(value, str):
                raise ContractError(f"{self.name} must be text, but is {value!r:.80}")
            value = tokens_of(value, *self.encoder)
        self.store(value, out)

    def store(self, value: Any, out: np.ndarray) -> None:
        """Copies this part's own values into `out`, which may have a batch axis, less any origin."""
        try:
            value = np.asarray(value)
            if value.shape != out.shape:
                raise ContractError(f"{self.name} has shape {value.shape}, but its space says {out.shape}")
            out[...] = value if self.origin is None else value - self.origin
        except (TypeError, ValueError):
            raise ContractError(f"{self.name} is not an array of numbers: {value!r:.80}") from None
        if out.dtype.kind == "f":
            return
        if value.dtype != out.dtype and (out != value).any():
            raise ContractError(f"{self.name} holds values that its space's {self.dtype} cannot: {value!r:.80}")
        if self.discrete and ((out < self.low) | (out > self.high)).any():
            raise ContractError(f"{self.name} is {value}, outside {self}")

    def __str__(self) -> str:
        if self.encoder:
            return f"Text(read by {self.encoder[0]})"
        if self.kind == "Discrete":
            return f"Discrete({self.levels[0]}, start={self.low:g})" if self.low else f"Discrete({self.levels[0]})"
        return f"{self.kind}({self.low.min():g}, {self.high.max():g}, {self.shape}, {self.dtype})"


@dataclass(frozen=True, eq=False)
class Bundle(Part):
    """Many small parts of one kind, held as one vector, since each array adds to the cost of compiling and of calls."""

    members: tuple[Part, ...] = ()

    @classmethod
    def of(cls, name: str, kind: str, members: Sequence[Part]) -> "Bundle":
        """Returns the bundle of these parts, which are all of one kind."""
        low = np.concatenate([member.low for member in members], axis=None)
        high = np.concatenate([member.high for member in members], axis=None)
        origin = np.concatenate([member.to_raw(np.zeros(member.shape)) for member in members], axis=None)
        dtype = np.result_type(np.float32 if kind == "Box" else np.int8, *{member.dtype for member in members})
        origins = origin if origin.any() else None
        return cls(name, (name,), kind, low.shape, dtype, low, high, origin=origins, members=tuple(members))

    def joined(self, values: Mapping[str, Array], xp: ModuleType = np) -> Array:
        """Returns one array shaped (..., size) from the members' arrays, which may have leading axes."""
        flat = []
        for member in self.members:
            array = xp.asarray(values[member.name])
            batch = array.shape[: array.ndim - len(member.shape)]
            if array.shape[len(batch) :] != member.shape:
                raise ContractError(f"{member.name} has shape {array.shape}, but its space says {member.shape}")
            flat.append(array.reshape(*batch, member.size))
        return xp.concatenate(flat, -1)

    def split(self, values: Array) -> dict[str, Array]:
        """Returns the members' arrays by name. The inverse of `joined`."""
        ends = np.cumsum([member.size for member in self.members])
        return {
            member.name: values[..., end - member.size : end].reshape((*values.shape[:-1], *member.shape))
            for member, end in zip(self.members, ends.tolist(), strict=True)
        }

    def entry_name(self, index: int) -> str:
        """Returns the name of the entry at a flat index, as the member that holds it has it."""
        for member in self.members:
            if index < member.size:
                break
            index -= member.size
        return member.entry_name(index)

    def select(self, whole: Any, xp: ModuleType = np) -> Any:
        """Returns the members' values in a nested observation, joined."""
        return self.joined({member.name: member.select(whole) for member in self.members}, xp)

    def write(self, whole: Any, out: np.ndarray) -> None:
        """Copies the members' values in `whole` into `out`, refusing any that the space does not describe."""
        values = [member.select(whole) for member in self.members]
        try:
            self.store(np.concatenate(values, axis=None), out)
        except (ContractError, TypeError, ValueError):
            for member in self.members:  # one of them says what is wrong
                member.write(whole, np.empty(member.shape, member.stored_dtype))
            raise

    def __str__(self) -> str:
        return f"{len(self.members)} parts with {self.size} entries, as {super().__str__()}"
