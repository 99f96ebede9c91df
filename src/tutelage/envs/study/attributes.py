"""The state that an environment keeps between episodes, such as a curriculum's level or a cursor in a data set.

An episode is brought back from its seed and actions, but only in a copy that has had the same past. So at each
episode's end, a copy notes the plain attributes that have changed since its first reset. A new copy takes that first
reset again, which sets up whatever cannot be stored, and is then given those attributes.
"""

import functools
import json
import pickle
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pettingzoo

from tutelage.core.errors import ContractError
from tutelage.envs.study import plain
from tutelage.envs.study.habits import Habits
from tutelage.util.redaction import redacted

ENVS = (gymnasium.Env, pettingzoo.AECEnv, pettingzoo.ParallelEnv)
STATE_DICT = "state_dict()"
"""The name under which an object's own saved state counts as one of its attributes."""
LARGEST, LARGEST_CARRIED = 2**16, 2**22
"""The most bytes of an attribute, and of one that is known to outlast episodes. Each is copied at every episode."""
DEEPEST = 2
_NOT_HOLDERS = (
    *(type, types.ModuleType, types.FunctionType, types.MethodType, functools.partial),
    *(gymnasium.Space, gymnasium.envs.registration.EnvSpec, *plain.TYPES),
)
_ABSENT = object()


class Value(NamedTuple):
    pickled: bytes
    """The value, on its way between a worker and its parent. A checkpoint holds it as JSON."""
    in_place: bool
    """Whether the object itself was changed. It is then restored in place, because others may hold it too."""


class Kept(NamedTuple):
    """What a new copy needs in order to carry on from the end of another's episode."""

    first_seed: int
    values: Mapping[str, Value]
    lost: tuple[str, ...] = ()
    """The attributes that were plain and small once, and have changed into something that cannot be kept."""


class Attributes:
    """Watches one copy's attributes. It is made just after that copy's first reset."""

    def __init__(self, env: Any, habits: Habits, first_seed: int) -> None:
        self._env, self._habits, self._first_seed = env, habits, first_seed
        self._ignored = set(habits.per_instance)
        self._lost: set[str] = set()
        self._checked: set[tuple[str, type]] = set()
        self._first: dict[str, tuple[Any, bytes | None]] = {}
        for name, value in self._current():
            self._first[name] = value, self._pickled(name, value)
            if self._first[name][1] is None:
                self._ignored.add(name)

    def kept(self) -> Kept:
        values = {}
        for name, value in self._current():
            first, pickled_first = self._first.get(name, (_ABSENT, None))
            if value is first and type(value) in plain.SCALARS:
                continue
            pickled = self._pickled(name, value)
            if pickled is None:
                self._ignored.add(name)
                if name not in self._habits.per_episode:
                    self._lost.add(name)
            elif pickled != pickled_first:
                values[name] = Value(pickled, value is first)
        return Kept(self._first_seed, values, tuple(self._lost))

    def restore(self, kept: Kept) -> None:
        for name, (pickled, in_place) in kept.values.items():
            path, _, attribute = name.rpartition(".")
            holder = holder_at(self._env, path)
            value = pickle.loads(pickled)
            if holder is None or path not in self._habits.holders:  # the environment has been edited since
                continue
            if attribute == STATE_DICT:
                holder.load_state_dict(value)
            elif not (in_place and _overwritten(vars(holder).get(attribute), value)):
                vars(holder)[attribute] = value

    def _current(self) -> Iterator[tuple[str, Any]]:
        for path in self._habits.holders:
            if (holder := holder_at(self._env, path)) is None:
                continue
            for attribute, value in state_of(holder).items():
                name = f"{path}.{attribute}"
                if isinstance(value, plain.TYPES) and name not in self._ignored:
                    yield name, value

    def _pickled(self, name: str, value: Any) -> bytes | None:
        """Returns the pickle of a value, or None for one that is too large or not plain."""
        if type(value) in plain.SCALARS or name.endswith(STATE_DICT):
            return pickle.dumps(value)
        most = LARGEST_CARRIED if name in self._habits.carried else LARGEST
        if getattr(value, "nbytes", 0) > most or (isinstance(value, plain.CONTAINERS) and len(value) > most):
            return None
        try:
            pickled = pickle.dumps(value)
            if len(pickled) <= most and (name, type(value)) not in self._checked:
                plain.encoded(value)
                self._checked.add((name, type(value)))
        except Exception:  # whatever pickle makes of the objects in a container
            return None
        return pickled if len(pickled) <= most else None


def saves_itself(holder: Any) -> bool:
    return isinstance(holder, ENVS) and hasattr(type(holder), "state_dict") and hasattr(type(holder), "load_state_dict")


def state_of(holder: Any) -> Mapping[str, Any]:
    """Returns an object's attributes, and then the result of any `state_dict`, which is thus restored last."""
    if not saves_itself(holder):
        return vars(holder)
    state = holder.state_dict()
    if not isinstance(state, dict):
        raise ContractError(f"state_dict must return a dict, but returned {state!r:.80}")
    return {**vars(holder), STATE_DICT: state}


def holders_in(env: Any) -> dict[str, Any]:
    """Returns the environment, its wrappers, and the objects with attributes that they hold, by path."""
    found: dict[str, Any] = {}
    seen, waiting = set(), [("env", env, 0)]
    while waiting:
        path, holder, depth = waiting.pop(0)
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        found[path] = holder
        for name, value in vars(holder).items():
            if isinstance(value, ENVS):
                waiting.append((f"{path}.{name}", value, 0))
            elif depth < DEEPEST and hasattr(value, "__dict__") and not isinstance(value, _NOT_HOLDERS):
                waiting.append((f"{path}.{name}", value, depth + 1))
    return found


def holder_at(env: Any, path: str) -> Any:
    """Returns the object at a path, or None if there is no longer one with attributes there."""
    for name in path.split(".")[1:]:
        env = getattr(env, "__dict__", {}).get(name)
    return env if hasattr(env, "__dict__") else None


def as_bytes(kept: Mapping[int, Kept]) -> np.ndarray:
    """Returns what all copies keep, as the JSON that a checkpoint holds. Whatever quotes a secret is left out."""
    copies = {}
    for copy, (first_seed, values, lost) in sorted(kept.items()):
        stored = {}
        for name, value in values.items():
            try:
                content = plain.encoded(pickle.loads(value.pickled))
            except Exception:  # a container has since been given other objects
                lost += (name,)
                continue
            text = json.dumps(content, ensure_ascii=False)
            if redacted(text) == text:
                stored[name] = [content, value.in_place]
            else:
                lost += (name,)
        copies[copy] = {"first_seed": first_seed, "values": stored, "lost": sorted(lost)}
    return np.frombuffer(json.dumps(copies).encode(), np.uint8)


def from_bytes(content: np.ndarray) -> dict[int, Kept]:
    kept = {}
    for copy, stored in json.loads(content.tobytes()).items():
        values = {}
        for name, (value, in_place) in stored["values"].items():
            values[name] = Value(pickle.dumps(plain.decoded(value)), in_place)
        kept[int(copy)] = Kept(stored["first_seed"], values, tuple(stored["lost"]))
    return kept


def _overwritten(target: Any, value: Any) -> bool:
    """Gives an object the content of another, if it can take it."""
    if isinstance(target, np.ndarray):
        fits = target.flags.writeable and target.shape == np.shape(value)
        if fits:
            target[...] = value
        return fits
    if type(target) is not type(value) or not hasattr(target, "clear"):
        return False
    target.clear()
    (target.update if isinstance(target, dict | set) else target.extend)(value)
    return True
