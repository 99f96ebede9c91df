"""Gymnasium spaces as plain data: any nesting becomes a flat list of named parts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from tutelage.core.errors import ContractError, UsageError
from tutelage.core.text import TOKENS, WIDTH, sentence_encoder, tokens_of

Description = dict[str, Any]
"""A space in JSON's terms, as it is stored in a policy file."""

SMALLEST_IMAGE_SIDE = 16
MOST_IMAGE_CHANNELS = 32
MOST_LEVELS = 2**24  # float32, which holds actions, counts exactly up to here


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
    """For text, which is held as token vectors: its encoder's name and digest."""

    @property
    def size(self) -> int:
        return self.low.size

    @cached_property
    def discrete(self) -> bool:
        return self.kind not in ("Box", "Text")

    @property
    def levels(self) -> tuple[int, ...]:
        """How many values each entry of a discrete part can take."""
        return tuple(int(count) for count in (self.high - self.low + 1).flat)

    @cached_property
    def stored_dtype(self) -> np.dtype:
        """The type in rollouts and replay: small integers stay as they are, the rest takes 32 bits."""
        if self.dtype.kind in "biu" and self.dtype.itemsize <= 2:
            return self.dtype
        return np.dtype(np.int32 if self.discrete else np.float32)

    @property
    def image_layout(self) -> str | None:
        """ "HW", "HWC" or "CHW" for a part that is best seen as a picture."""
        if self.discrete:
            return None
        if len(self.shape) == 2 and self.dtype == np.uint8 and min(self.shape) >= SMALLEST_IMAGE_SIDE:
            return "HW"
        if len(self.shape) != 3:
            return None
        layout = "HWC" if self.shape[2] <= self.shape[0] else "CHW"
        height, width, channels = (self.shape[layout.index(axis)] for axis in "HWC")
        is_image = min(height, width) >= SMALLEST_IMAGE_SIDE and channels <= MOST_IMAGE_CHANNELS
        return layout if is_image else None

    def select(self, whole: Any) -> Any:
        """This part's value inside a nested observation or action."""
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
        try:
            value = np.asarray(value)
            if value.shape != out.shape:
                raise ContractError(f"{self.name} has shape {value.shape}, but its space says {out.shape}")
            out[...] = value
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
            return f"Discrete({self.levels[0]}{f', start={self.low:g}' if self.low else ''})"
        return f"{self.kind}({self.low.min():g}, {self.high.max():g}, {self.shape}, {self.dtype})"


class Space:
    """A nested space. `root` names its only part when there is no nesting."""

    def __init__(self, description: Description, root: str) -> None:
        self.description = description
        leaves = [(_name(path, root), path, leaf) for path, leaf in _leaves(description, ())]
        self.parts = [_part(*named) for named in leaves if "shape" in named[2]]
        self.left_out = [name for name, _, leaf in leaves if "shape" not in leaf]
        """Text that no encoder reads."""
        if not leaves:
            raise UsageError(f"The {root} space is empty.")
        if sum((part.high - part.low + 1).sum() for part in self.parts if part.discrete) > MOST_LEVELS:
            raise UsageError(f"The {root} space has over {MOST_LEVELS:,} discrete values. Describe it as a Box.")
        if len({part.name for part in self.parts}) < len(self.parts):
            raise UsageError(f"Two parts of the {root} space have the same name. Rename one of the keys.")

    def assemble(self, values: Mapping[str, Any]) -> Any:
        """Nests values, given by the parts' names, as the environment does."""
        ordered = (values[part.name] for part in self.parts)

        def build(node: Description) -> Any:
            if node["kind"] == "Dict":
                return {key: build(child) for key, child in node["items"]}
            if node["kind"] == "Tuple":
                return tuple(build(child) for _, child in node["items"])
            return next(ordered) if "shape" in node else ""

        return build(self.description)

    def __str__(self) -> str:
        return ", ".join(f"{part.name.partition('/')[2]}: {part}".removeprefix(": ") for part in self.parts)


def describe(space: gymnasium.Space) -> Description:
    spaces = gymnasium.spaces
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "items": [[key, describe(child)] for key, child in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "items": [[index, describe(child)] for index, child in enumerate(space)]}
    if isinstance(space, spaces.Box):
        return _leaf("Box", space, space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return _leaf("Discrete", space, space.start, int(space.start) + int(space.n) - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return _leaf("MultiDiscrete", space, space.start, space.start + space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return _leaf("MultiBinary", space, 0, 1)
    if is_text(space):
        return {"kind": "Text"}
    raise ContractError(
        f"{type(space).__module__}.{type(space).__name__} is not a supported space. Use Gymnasium's Box, "
        "Discrete, MultiDiscrete or MultiBinary, or Dict and Tuple of them; a --wrapper can convert it."
    )


def is_text(space: Any) -> bool:
    return isinstance(space, gymnasium.Space) and space.dtype is not None and space.dtype.kind == "U"


def with_text_read(node: Description, encoder: str) -> Description:
    """Gives each text in a space an encoder, which is loaded only if there is one."""
    if "items" in node:
        return node | {"items": [[key, with_text_read(child, encoder)] for key, child in node["items"]]}
    if node["kind"] != "Text":
        return node
    reader = sentence_encoder(encoder)
    bytes_ = {"shape": [TOKENS, WIDTH], "dtype": "int8", "low": [-127.0], "high": [127.0]}
    return node | bytes_ | {"encoder": [reader.name, reader.digest]}


def _leaf(kind: str, space: gymnasium.Space, low: Any, high: Any) -> Description:
    def listed(bound: Any) -> list[float | str]:
        values = np.asarray(bound, np.float64).ravel()
        values = values[:1] if (values == values[:1]).all() else values
        return [float(value) if np.isfinite(value) else str(value) for value in values]  # JSON has no inf

    shape = [int(side) for side in space.shape or ()]
    return {"kind": kind, "shape": shape, "dtype": str(space.dtype), "low": listed(low), "high": listed(high)}


def _leaves(node: Description, path: tuple) -> Iterator[tuple[tuple, Description]]:
    if "items" in node:
        for key, child in node["items"]:
            yield from _leaves(child, (*path, key))
    else:
        yield path, node


def _name(path: tuple, root: str) -> str:
    return "/".join(map(str, (root, *path)))


def _part(name: str, path: tuple, leaf: Description) -> Part:
    shape = tuple(leaf["shape"])

    def bound(listed: list[float | str]) -> np.ndarray:
        values = np.array([float(value) for value in listed])
        return np.broadcast_to(values[0], shape) if len(values) == 1 else values.reshape(shape)

    encoder = tuple(leaf["encoder"]) if "encoder" in leaf else None
    low, high = bound(leaf["low"]), bound(leaf["high"])
    return Part(name, path, leaf["kind"], shape, np.dtype(leaf["dtype"]), low, high, encoder)
