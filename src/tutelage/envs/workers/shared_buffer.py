"""The memory that a worker shares with its parent."""

import enum
import mmap
import struct

import numpy as np

from tutelage.core.extras import Extras
from tutelage.core.roles import SOLO, PlayerSpecs, Spaces
from tutelage.core.rollout import Step

IDLE = -1
"""The seed that tells a copy to start no more episodes."""

EXTRA = "extras/"
"""The prefix of a record's field for an extra."""
HEADER = struct.Struct("=IIf????")
FLAGS = ("first", "last", "terminal", "valid")
_HEADER_FIELDS = [("checksum", "u4"), ("calls", "u4"), ("reward", "f4"), *((flag, "?") for flag in FLAGS)]


class Phase(enum.IntEnum):
    """What a worker is doing."""

    STARTING = 0
    WAITING = 1
    CONSTRUCTION = 2
    FIRST_RESET = 3
    FIRST_STEP = 4
    RESET = 5
    STEP = 6
    RENDER = 7
    CLOSE = 8


class Heartbeat:
    """The copy, phase and step of the latest call into an environment, which tell the parent what hung or crashed."""

    SIZE = 64

    def __init__(self, memory: mmap.mmap | bytearray) -> None:
        self._cells = memoryview(memory)[:8].cast("q")

    def mark(self, copy: int, phase: Phase, step: int) -> None:
        self._cells[0] = step << 24 | copy << 4 | phase

    def read(self) -> tuple[int, Phase, int]:
        value = self._cells[0]
        return value >> 4 & 0xFFFFF, Phase(value & 0xF), value >> 24


def record_dtype(spaces: Spaces, extras: Extras) -> np.dtype:
    """Returns the dtype of one player's `Step`, with its count of `step` calls and a checksum of the rest."""
    fields: list[tuple] = [(part.name, part.stored_dtype, part.shape) for part in spaces.observation.parts]
    if spaces.mask:
        fields.append(("mask", "?", (sum(spaces.action.choices),)))
    fields += [(EXTRA + name, extra.dtype, extra.shape) for name, extra in extras.items()]
    return np.dtype([*_HEADER_FIELDS, *fields], align=True)


def role_field(role: str) -> str:
    return f"role/{role}"


def copy_dtype(specs: PlayerSpecs) -> np.dtype:
    """Returns the dtype of a copy's record. A game's has a header for the whole copy, and a record for each player."""
    if not specs.is_game:
        return record_dtype(specs.spaces[SOLO], specs.extras_of(SOLO))
    roles = []
    for role, spaces in specs.spaces.items():
        roles.append((role_field(role), record_dtype(spaces, specs.extras_of(role)), (len(specs.members(role)),)))
    return np.dtype([*_HEADER_FIELDS, *roles], align=True)


def slot_records(records: np.ndarray, specs: PlayerSpecs) -> dict[str, np.ndarray]:
    """Returns views of each player's part of some copies' records."""
    if not specs.is_game:
        return {SOLO: records}
    roles = specs.players.items()
    return {player: records[role_field(role)][..., specs.indices_in_role([player])[0]] for player, role in roles}


def as_steps(records: np.ndarray, spaces: Spaces) -> Step:
    observation = {part.name: records[part.name] for part in spaces.observation.parts}
    flags = (records[name] for name in ("reward", *FLAGS))
    extras = {name.removeprefix(EXTRA): records[name] for name in records.dtype.names or () if name.startswith(EXTRA)}
    return Step._make((observation, *flags, records["mask"] if spaces.mask else None, extras or None))


class SharedBuffer:
    """The shared arrays with, for each of a worker's copies, its next episode's seed, its action and its record."""

    def __init__(self, memory: mmap.mmap | bytearray, specs: PlayerSpecs, copies: int) -> None:
        whole = np.frombuffer(memory, self._dtype(specs, copies), 1, Heartbeat.SIZE)
        self.seeds, self.actions, self.records = whole["seeds"][0], whole["actions"][0], whole["records"][0]
        self.raw = self.records.view(np.uint8).reshape(copies, -1)

    @classmethod
    def size(cls, specs: PlayerSpecs, copies: int) -> int:
        return Heartbeat.SIZE + cls._dtype(specs, copies).itemsize

    @staticmethod
    def _dtype(specs: PlayerSpecs, copies: int) -> np.dtype:
        seeds, actions = ("seeds", "i8", (copies,)), ("actions", "f4", (copies, specs.action_size))
        return np.dtype([seeds, actions, ("records", copy_dtype(specs), (copies,))], align=True)
