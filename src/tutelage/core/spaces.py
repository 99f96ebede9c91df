"""Gymnasium spaces as plain data: any nesting becomes a flat list of named parts."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from tutelage.core.errors import ContractError, UsageError
from tutelage.core.parts import Bundle, Part
from tutelage.core.rollout import Array
from tutelage.util.spelling import option
from tutelage.util.text_encoder import TOKENS, WIDTH, sentence_encoder

Description = dict[str, Any]
"""A space in JSON's terms, as it is stored in a policy file."""

SMALLEST_IMAGE_SIDE = 16
MOST_IMAGE_CHANNELS = 32
MOST_CHANNELS_OF_A_SQUARE = 256
MOST_SEPARATE_PARTS = 32
"""An observation with more has its plain ones bundled."""
READ_BY_NAME = ("action_mask", "achieved_goal", "desired_goal", "instruction")
"""Keys whose parts are never bundled."""
READING = ("layout", "origin")
"""The keys of a part's description that say how it is read. The environment's space does not declare them."""
ABSOLUTE_ROUNDING = 1e-15
"""Smaller changes of an observation are taken for the rounding of 64 bits around zero."""
LARGEST_VALUE = 1e17
"""Larger observations count as this, so that sums of their squares fit in a float32."""
MOST_LEVELS = 2**24  # float32, which holds actions, counts exactly up to here


class Space:
    """A nested space as a flat list of named parts. `root` names its only part when there is no nesting."""

    def __init__(self, description: Description, root: str) -> None:
        self.description, self.root = description, root
        leaves = [(_name(path, root), path, leaf) for path, leaf in _leaves(description, ())]
        self.leaves = [_part(name, path, leaf) for name, path, leaf in leaves if _has_entries(leaf)]
        """The parts as the environment has them."""
        self.parts = _bundled(self.leaves, root) if description.get("bundled") else self.leaves
        """The parts as steps have them, which are the same unless there are very many."""
        self.left_out = [name for name, _, leaf in leaves if "shape" not in leaf]
        """Text that no encoder reads."""
        self.texts = {name: path for name, path, leaf in leaves if leaf["kind"] == "Text"}
        """The path of each text, whether or not it is read."""
        if not (self.parts or self.left_out):
            raise UsageError(f"The {root} space is empty.")
        if sum((part.high - part.low + 1).sum() for part in self.parts if part.discrete) > MOST_LEVELS:
            raise UsageError(f"The {root} space has over {MOST_LEVELS:,} discrete values. Describe it as a Box.")
        if len({part.name for part in self.leaves}) < len(self.leaves):
            raise UsageError(f"Two parts of the {root} space have the same name. Rename one of the keys.")

    @cached_property
    def pictures(self) -> list[Part]:
        """The parts that are images."""
        return [part for part in self.parts if part.image_layout]

    @cached_property
    def vectors(self) -> list[Part]:
        """The parts that are plain numbers, in the order of their names."""
        plain = [part for part in self.parts if not (part.discrete or part.encoder or part.image_layout)]
        return sorted(plain, key=lambda part: part.name)

    def by_leaf(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the parts' arrays by name, with those of any bundles taken apart."""
        separate = dict(values)
        for part in self.parts:
            if isinstance(part, Bundle) and part.name in values:
                members = part.split(separate.pop(part.name))
                separate |= {member.name: _as_declared(members[member.name], member) for member in part.members}
        return separate

    def by_part(self, values: Mapping[str, Array], xp: ModuleType = np) -> dict[str, Array]:
        """Returns the leaves' arrays by name, with those of any bundles joined. The inverse of `by_leaf`."""
        return {
            part.name: part.joined(values, xp) if isinstance(part, Bundle) else values[part.name] for part in self.parts
        }

    def with_origins(self, origins: Mapping[str, np.ndarray]) -> "Space":
        """Returns the space with an origin for some leaves, by name."""
        sources = {name: {"origin": origin.ravel().tolist()} for name, origin in origins.items()}
        return Space(self._reading(sources, ["origin"]), self.root)

    def read_as(self, other: "Space") -> "Space":
        """Returns the space bundled as another is, with the layouts and origins of that one's matching leaves."""
        if other.description == self.description:
            return self
        shapes = {part.name: list(part.shape) for part in self.leaves}
        leaves = {_name(path, other.root): leaf for path, leaf in _leaves(other.description, ())}
        alike = {name: leaf for name, leaf in leaves.items() if name in shapes and leaf.get("shape") == shapes[name]}
        description = self._reading(alike, READING)
        description.pop("bundled", None)
        return Space(description | ({"bundled": True} if other.description.get("bundled") else {}), self.root)

    def _reading(self, sources: Mapping[str, Description], keys: Sequence[str]) -> Description:
        """Returns the description in which each leaf that has a source takes these keys from it."""
        description = copy.deepcopy(self.description)
        for path, leaf in _leaves(description, ()):
            if (source := sources.get(_name(path, self.root))) is not None:
                for key in keys:
                    leaf.pop(key, None)
                leaf |= {key: source[key] for key in keys if key in source}
        return description

    def assemble(self, values: Mapping[str, Any]) -> Any:
        """Nests values, given by the parts' names, as the environment does. A text that has none is empty."""
        values = self.by_leaf(values)

        def build(node: Description, path: tuple) -> Any:
            if "items" in node:
                children = {key: build(child, (*path, key)) for key, child in node["items"]}
                return children if node["kind"] == "Dict" else tuple(children.values())
            if _has_entries(node):
                return values[_name(path, self.root)]
            return np.zeros(node["shape"], node["dtype"]) if "shape" in node else values.get(_name(path, self.root), "")

        return build(self.description, ())

    def __str__(self) -> str:
        return ", ".join(f"{part.name.partition('/')[2]}: {part}".removeprefix(": ") for part in self.parts)


def describe(space: gymnasium.Space) -> Description:
    """Returns the description of a Gymnasium space. Raises ContractError for a kind that is not supported."""
    spaces = gymnasium.spaces
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "items": [[key, describe(child)] for key, child in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "items": [[index, describe(child)] for index, child in enumerate(space)]}
    if isinstance(space, spaces.Box):
        layout = image_layout(space.shape, space.dtype)
        return _leaf("Box", space, space.low, space.high) | ({"layout": layout} if layout else {})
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
        f"Discrete, MultiDiscrete or MultiBinary, or Dict and Tuple of them; a {option('wrapper')} can convert it."
    )


def describe_observations(space: gymnasium.Space) -> Description:
    """Returns the description of an observation space, which is marked as bundled if it has very many parts."""
    description = describe(space)
    is_crowded = len(list(_leaves(description, ()))) > MOST_SEPARATE_PARTS
    return description | ({"bundled": True} if is_crowded else {})


def is_text(space: Any) -> bool:
    """Whether something is a Gymnasium space of strings."""
    return isinstance(space, gymnasium.Space) and space.dtype is not None and space.dtype.kind == "U"


def map_leaves(change: Callable[[Description], Description], node: Description) -> Description:
    """Returns a description with `change` applied to each of its leaves."""
    if "items" in node:
        return node | {"items": [[key, map_leaves(change, child)] for key, child in node["items"]]}
    return change(node)


def with_text_read(leaf: Description, encoder: str) -> Description:
    """Returns a leaf's description with this encoder if it is text. Only then is the encoder loaded."""
    if leaf["kind"] != "Text":
        return leaf
    reader = sentence_encoder(encoder)
    tokens = {"shape": [TOKENS, WIDTH], "dtype": "int8", "low": [-127.0], "high": [127.0]}
    return leaf | tokens | {"encoder": [reader.name, reader.digest]}


def image_layout(shape: tuple[int, ...], dtype: Any) -> str | None:
    """Returns a Box's layout, such as "HWC" or "CHW", if it is best seen as an image."""
    if len(shape) < 2 or (len(shape) == 2 and dtype != np.uint8):
        return None
    candidates = []
    for first in range(len(shape) - 1):
        height, width = shape[first : first + 2]
        others = shape[:first] + shape[first + 2 :]
        is_square = height == width and height not in others
        most = MOST_CHANNELS_OF_A_SQUARE if is_square else MOST_IMAGE_CHANNELS
        if min(height, width) >= SMALLEST_IMAGE_SIDE and all(0 < count <= most for count in others):
            candidates.append((not is_square, math.prod(others), first))
    if not candidates:
        return None
    first = min(candidates)[-1]
    return "C" * first + "HW" + "C" * (len(shape) - first - 2)


def listed_bound(bound: Any) -> list[float | str]:
    """Returns a bound in JSON's terms: one number if all are equal, and text for infinity."""
    values = np.asarray(bound, np.float64).ravel()
    values = values[:1] if (values == values[:1]).all() else values
    return [float(value) if np.isfinite(value) else str(value) for value in values]


def _leaf(kind: str, space: gymnasium.Space, low: Any, high: Any) -> Description:
    shape = [int(side) for side in space.shape or ()]
    bounds = {"low": listed_bound(low), "high": listed_bound(high)}
    return {"kind": kind, "shape": shape, "dtype": str(space.dtype), **bounds}


def _leaves(node: Description, path: tuple) -> Iterator[tuple[tuple, Description]]:
    if "items" in node:
        for key, child in node["items"]:
            yield from _leaves(child, (*path, key))
    else:
        yield path, node


def _bundled(leaves: list[Part], root: str) -> list[Part]:
    names = {"Box": "*numbers", "MultiDiscrete": "*choices", "MultiBinary": "*bits"}
    separate = []
    members: dict[str, list[Part]] = {kind: [] for kind in names}
    for leaf in leaves:
        if leaf.encoder or leaf.image_layout or leaf.path[0] in READ_BY_NAME:
            separate.append(leaf)
        else:
            members["MultiDiscrete" if leaf.kind == "Discrete" else leaf.kind].append(leaf)
    return [*separate, *(Bundle.of(f"{root}/{names[kind]}", kind, parts) for kind, parts in members.items() if parts)]


def _as_declared(values: Array, leaf: Part) -> Array:
    """Returns a member's values in its own type, which may differ from its bundle's."""
    return values.astype(leaf.dtype)[()] if isinstance(values, np.ndarray) else values


def _has_entries(leaf: Description) -> bool:
    return "shape" in leaf and 0 not in leaf["shape"]


def _name(path: tuple, root: str) -> str:
    return "/".join(map(str, (root, *path)))


def _part(name: str, path: tuple, leaf: Description) -> Part:
    shape = tuple(leaf["shape"])

    def bound(listed: list[float | str]) -> np.ndarray:
        values = np.array([float(value) for value in listed])
        return np.broadcast_to(values[0], shape) if len(values) == 1 else values.reshape(shape)

    encoder = tuple(leaf["encoder"]) if "encoder" in leaf else None
    low, high = bound(leaf["low"]), bound(leaf["high"])
    origin = bound(leaf["origin"]) if "origin" in leaf else None
    dtype = np.dtype(leaf["dtype"])
    return Part(name, path, leaf["kind"], shape, dtype, low, high, encoder, leaf.get("layout"), origin)
