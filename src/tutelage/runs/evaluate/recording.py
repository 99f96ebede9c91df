"""Whole episodes as arrays, in the environment's own terms."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import Collected
from tutelage.core.roles import SOLO, Spaces
from tutelage.envs.extras import TEXT
from tutelage.util.files import FORMAT, replacing


class Recording:
    """Recorded episodes. A row has an observation, the reward that led to it and the action taken there, if any."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self._pieces: list[dict[str, np.ndarray]] = []
        self._actions: list[np.ndarray] = []

    def through(self, collections: Iterator[Collected]) -> Iterator[Collected]:
        for collected in collections:
            steps, actions, *_ = jax.device_get(collected.rollouts[SOLO])
            fields = steps._asdict()
            extras = fields.pop("extras") or {}
            extras = {name: values for name, values in extras.items() if not name.startswith(TEXT)}
            columns = fields.pop("observation") | extras | fields
            # A rollout's first row repeats the last row of the one before.
            start = 1 if self._pieces else 0
            self._pieces.append({name: values[start:] for name, values in columns.items() if values is not None})
            self._actions.append(np.pad(actions, [(1, 0), (0, 0), (0, 0)])[start:])
            yield collected

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns the finished episodes, one after another in the order of their seeds."""
        columns = {name: np.concatenate([piece[name] for piece in self._pieces]) for name in self._pieces[0]}
        actions_before = np.concatenate(self._actions)
        spans = []
        for copy in range(actions_before.shape[1]):
            starts, ends = (np.flatnonzero(columns[flag][:, copy]) for flag in ("first", "last"))
            starts = starts[np.searchsorted(starts, ends) - 1]  # passes over episodes that a fault cut short
            spans += [(turn, copy, *span) for turn, span in enumerate(zip(starts, ends + 1, strict=True))]

        def in_order(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values[start:end, copy] for _, copy, start, end in sorted(spans)])

        valid = in_order(columns["valid"])  # a stream with gaps has padding within its episodes

        arrays = {name: in_order(values)[valid] for name, values in columns.items() if name != "valid"}
        actions = np.roll(in_order(actions_before)[valid], -1, 0) * ~arrays["last"][:, None]
        arrays |= {part.name: part.to_raw(arrays[part.name]) for part in self._spaces.observation.parts}
        return self._spaces.observation.by_leaf(arrays) | self._spaces.action.decode_parts(actions)

    def save(self, path: Path, seed: int, factory: EnvFactory) -> None:
        facts = {"format": FORMAT, "seed": seed, "judge": factory.env_info.reward_digest}
        facts["action_repeat"] = factory.env_config.action_repeat
        if dt := factory.spaces_of(SOLO).dt:
            facts["dt"] = dt
        header = {name: np.array(value) for name, value in facts.items()}
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **header, **self.arrays())
