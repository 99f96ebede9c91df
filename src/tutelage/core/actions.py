"""Actions as agents see them, and their conversion to and from an environment's own terms.

An agent's action is one float32 vector: first an index for each discrete choice, then each
continuous entry on a scale where its bounds are -1 and 1.
"""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tutelage.core.errors import ContractError, UsageError
from tutelage.core.rollout import Array
from tutelage.core.spaces import Description, Part, Space, listed_bound, map_leaves

LARGEST_BOUND = 1e15
"""The size beyond which a bound counts as infinite, in any description."""
# People write a huge number for "no bound": dm_control writes 1e10, and others the largest int32.
HUGE_BOUND, HUGE_EITHER_WAY = 1e10, 1e9


class ActionSpace(Space):
    """An action space, laid out as an agent's vector of `size` numbers: the discrete choices, then the rest."""

    def __init__(self, description: Description) -> None:
        super().__init__(description, "action")
        if self.left_out:
            raise UsageError(f"{self.left_out[0]} is text, which agents cannot produce. Use a Discrete space.")
        self.choices = tuple(count for part in self.parts if part.discrete for count in part.levels)
        """The number of options of each discrete choice."""
        self.options = sum(self.choices)
        """The number of options of all choices together, which is the length of a flat mask or of flat logits."""
        self.continuous = sum(part.size for part in self.parts if not part.discrete)
        self.size = len(self.choices) + self.continuous
        self._starts = np.cumsum((0, *self.choices[:-1]))

        self.columns: dict[str, slice] = {}
        used = 0
        for part in sorted(self.parts, key=lambda part: not part.discrete):  # the discrete parts first
            self.columns[part.name] = slice(used, used + part.size)
            used += part.size
        self.scales = {part.name: _centre_and_radius(part) for part in self.parts}

    @property
    def bounded(self) -> bool:
        """Whether every continuous entry has finite bounds."""
        return bool(np.isfinite(self.limits).all())

    @property
    def is_one_choice(self) -> bool:
        """Whether an action is a single discrete choice."""
        return self.size == len(self.choices) == 1

    @property
    def is_bounded_box(self) -> bool:
        """Whether an action is all continuous, with finite bounds."""
        return not self.choices and self.bounded

    def require_bounded_box(self, agent: str) -> None:
        """Raises UsageError, naming the agent, unless actions are all continuous and bounded."""
        if self.choices:
            instead = "dqn or ppo" if self.is_one_choice else "ppo"
            raise UsageError(f"{agent} needs continuous actions, but these are {self}. Use {instead}.")
        self.require_bounds(agent)

    def require_bounds(self, agent: str) -> None:
        """Raises UsageError, naming the agent, if a continuous entry is unbounded."""
        if not self.bounded:
            raise UsageError(f"{agent} needs bounds on the actions {self}. Give the Box finite ones, or use ppo.")

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the continuous entries on the agent's scale: -1 and 1, or infinite."""
        boxes = [part for part in self.parts if not part.discrete]
        low = np.concatenate([[], *(np.where(part.low > -LARGEST_BOUND, -1, -np.inf).ravel() for part in boxes)])
        high = np.concatenate([[], *(np.where(part.high < LARGEST_BOUND, 1, np.inf).ravel() for part in boxes)])
        return low, high

    def decode_parts(self, actions: Array, xp: ModuleType = np) -> dict[str, Array]:
        """Returns agent actions shaped (batch, size) as an array for each part, in the environment's units.

        Compiled code passes `jax.numpy` as `xp`, and gets 32-bit arrays.
        """
        decoded = {}
        for part in self.parts:
            centre, radius = self.scales[part.name]
            values = actions[:, self.columns[part.name]].reshape(-1, *part.shape)
            if part.discrete:
                values = values + centre
            else:
                values = xp.minimum(xp.maximum(centre + radius * values, part.low), part.high)
                values = values if part.dtype.kind == "f" else xp.rint(values)
            decoded[part.name] = values.astype(part.dtype if xp is np else part.stored_dtype)
        return decoded

    def decode(self, actions: np.ndarray) -> Sequence[Any]:
        """Returns agent actions shaped (batch, size), each as the environment's `step` takes it."""
        decoded = self.decode_parts(actions)
        only = self.parts[0]
        if not only.path and (only.discrete or only.shape):
            return list(decoded[only.name])
        return [self.assemble(self._row(decoded, row)) for row in range(len(actions))]

    def _row(self, batch: Mapping[str, np.ndarray], row: int) -> dict[str, Any]:
        """Returns one row as Gymnasium samples it: a scalar for Discrete, and an array for a Box even without axes."""
        return {part.name: batch[part.name][row if part.discrete else (row, ...)] for part in self.parts}

    def encode_parts(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns agent actions shaped (batch, size) from an array for each part. The inverse of `decode_parts`."""
        count = len(values[self.parts[0].name])
        actions = np.empty((count, self.size), np.float32)
        for part in self.parts:
            centre, radius = self.scales[part.name]
            scaled = (values[part.name] - centre) / np.where(radius > 0, radius, 1)
            actions[:, self.columns[part.name]] = scaled.reshape(count, part.size)
        return actions

    def encode(self, action: Any) -> np.ndarray:
        """Returns one action in the environment's terms as an agent's vector."""
        values = {part.name: np.empty((1, *part.shape), part.stored_dtype) for part in self.parts}
        for part in self.parts:
            part.write(action, values[part.name][0, ...])
        return self.encode_parts(values)[0]

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """Returns an action mask as one flag for each option, from a flat mask or one nested like the action."""
        if isinstance(mask, Mapping):
            mask = [part.select(mask) for part in self.parts if part.discrete]
        flags = _concatenated(mask)
        if flags.size != self.options:
            raise ContractError(f"the action mask has {flags.size} entries, but {self} has {self.options} options")
        if not np.logical_or.reduceat(flags, self._starts).all():
            raise ContractError("the action mask allows no action; allow at least one, or end the episode")
        return flags

    def allows(self, mask: np.ndarray, action: np.ndarray) -> bool:
        """Whether a flat action mask allows each choice of an agent's action."""
        return bool(mask[self._starts + action[: len(self.choices)].astype(int)].all())

    def random(self, generator: np.random.Generator, mask: np.ndarray | None) -> np.ndarray:
        """Returns an agent action sampled uniformly from those that the mask allows."""
        allowed = np.ones(self.options, bool) if mask is None else mask
        by_choice = np.split(allowed, self._starts[1:]) if self.choices else []
        indices = [generator.choice(np.flatnonzero(flags)) for flags in by_choice]
        return np.array([*indices, *generator.uniform(-1, 1, self.continuous)], np.float32)


def describe_actions(space: Description) -> Description:
    """Returns an action space's description, with huge bounds made infinite and nothing read as an image."""

    def opened(leaf: Description) -> Description:
        if leaf["kind"] != "Box":
            return leaf
        low, high = np.broadcast_arrays(*(np.array(leaf[side], float) for side in ("low", "high")))
        both = (low <= -HUGE_EITHER_WAY) & (high >= HUGE_EITHER_WAY)
        no_low = (both | (low <= -HUGE_BOUND)) & (high >= 0)
        no_high = (both | (high >= HUGE_BOUND) | (high == 2**31 - 1)) & (low <= 0)
        bounds = {"low": np.where(no_low, -np.inf, low), "high": np.where(no_high, np.inf, high)}
        plain = {key: value for key, value in leaf.items() if key != "layout"}
        return plain | {side: listed_bound(values) for side, values in bounds.items()}

    return map_leaves(opened, space)


def _centre_and_radius(part: Part) -> tuple[np.ndarray, np.ndarray]:
    """Returns the map from an agent's number x to centre + radius * x. An open side keeps the environment's units."""
    if part.discrete:
        return part.low, np.ones(part.shape)
    margin = 0 if part.dtype.kind == "f" else 0.5  # gives the outer integers as wide a range as the inner
    has_low, has_high = part.low > -LARGEST_BOUND, part.high < LARGEST_BOUND
    low = np.where(has_low, part.low - margin, np.where(has_high, part.high - 2, -1))
    high = np.where(has_high, part.high + margin, low + 2)
    return (low + high) / 2, (high - low) / 2


def _concatenated(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and not all(np.isscalar(entry) for entry in mask):
        return np.concatenate([_concatenated(entry) for entry in mask if entry is not None])
    return np.asarray(mask).astype(bool).ravel()
