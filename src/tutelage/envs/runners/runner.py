"""One copy of an environment, of whichever kind: its life, and the bookkeeping of its episode."""

import contextlib
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tutelage.core.errors import ContractError
from tutelage.core.roles import PlayerSpecs
from tutelage.envs.config import EnvConfig
from tutelage.envs.runners.player_slot import NUMBERS, PlayerSlot, checked_reset, checked_reward, is_one_number
from tutelage.envs.study.attributes import Attributes, Kept, holders_in
from tutelage.envs.study.habits import Habits
from tutelage.envs.study.randomness import OwnGenerators, reseed
from tutelage.envs.workers.shared_buffer import HEADER, Heartbeat, Phase, slot_records
from tutelage.envs.wrappers.instructions import TASK_REWARDS

Episode = dict[str, float]
NOT_RESET = object()
NO_HABITS = Habits()
LONGEST_SKIPPED = 1000
"""The most steps of an episode that is played only to skip it."""
_FIRST_PHASES, _USUAL_PHASES = (Phase.FIRST_RESET, Phase.FIRST_STEP), (Phase.RESET, Phase.STEP)


class EnvRunner(ABC):
    """Builds, resets and steps one copy, and writes each row to `record`, its one-row slice of the shared buffer."""

    def __init__(
        self,
        number: int,
        env_config: EnvConfig,
        specs: PlayerSpecs,
        record: np.ndarray,
        heartbeat: Heartbeat,
        cap: float,
        habits: Habits = NO_HABITS,
    ) -> None:
        self.number = number
        self.env_config = env_config
        self.specs = specs
        self.heartbeat = heartbeat
        self.cap = cap
        self.slots = [PlayerSlot(player, specs, own) for player, own in slot_records(record, specs).items()]
        self.habits = habits
        self.head_start = 0
        """The episodes that a new instance skips, so that copies which walk through data are not in lockstep."""
        self.kept: Kept | None = None
        """The attributes at the end of the latest episode, for the next instance."""
        self._attributes: Attributes | None = None
        self._generators = OwnGenerators(habits.generators)
        self.env: Any = None
        self.running = self.broken = False
        self.seed = self._first_seed = self.length = self.checksum = 0
        self.total = 0.0
        self._info_lasts: dict[str, float] = {}
        self._info_sums: dict[str, float] = {}
        self._phases = _FIRST_PHASES
        self._raw = record.view(np.uint8).data
        self._checked = self._raw[4:]
        self._checksum = self._raw[:4].cast("I")

    @classmethod
    @abstractmethod
    def specs_of(cls, env: Any, started: Any = NOT_RESET) -> PlayerSpecs:
        """Returns the players' spaces. Given what `reset` returned, it also finds the action masks."""

    @abstractmethod
    def _step(self, action: Any, encoded: np.ndarray) -> Episode | None: ...

    @abstractmethod
    def _begin(self, started: Any) -> None: ...

    def step(self, action: Any, encoded: np.ndarray) -> Episode | None:
        """Takes a step with an encoded action and what `decode` made of it. Returns the episode if it ends."""
        if self.habits.generators:
            with self._generators:
                episode = self._step(action, encoded)
        else:
            episode = self._step(action, encoded)
        if episode and self._attributes:
            self.kept = self._attributes.kept()
        return episode

    def decode(self, actions: np.ndarray) -> Sequence[Any]:
        """Decodes many copies' actions at once, where that is possible."""
        return [None] * len(actions)

    def acting(self) -> list[PlayerSlot]:
        return self.slots

    def random_action(self, generator: np.random.Generator) -> np.ndarray:
        encoded = np.zeros(self.specs.action_size, np.float32)
        for slot in self.acting():
            encoded[slot.columns] = slot.spaces.action.random(generator, slot.mask)
        return encoded

    def allows(self, encoded: np.ndarray) -> bool:
        masked = [slot for slot in self.acting() if slot.mask is not None]
        return all(slot.spaces.action.allows(slot.mask, encoded[slot.columns]) for slot in masked)  # type: ignore[arg-type]

    def take(self, encoded: np.ndarray) -> Episode | None:
        """Decodes one action and takes a step with it."""
        return self.step(self.decode(encoded[None])[0], encoded)

    def reset(self, seed: int) -> None:
        if self.broken:
            self.close()
        if self.env is None:
            self._build(seed)
        self._start(seed)

    def _build(self, seed: int) -> None:
        """Makes a new instance, and brings it to where the last one was."""
        kept = self.kept
        first_seed = self._first_seed = kept.first_seed if kept else seed
        self.heartbeat.mark(self.number, Phase.CONSTRUCTION, 0)
        self._generators.seed(first_seed)
        with self._generators:
            self.env = self.env_config.make()
        self._phases = _FIRST_PHASES
        self._attributes = None
        specs = self.specs_of(self.env).reading(self.env_config.instruction_config.encoder).read_as(self.specs.spaces)
        if difference := self.specs.mismatch(specs):
            raise ContractError(f"its spaces differ from the first copy's: {difference}")
        generator = np.random.default_rng(first_seed)
        resets_to_restore = 1 if kept and kept.values else 0
        for _ in range(max(self.head_start, resets_to_restore)):
            self._start(first_seed)
            while self.head_start and self.habits.walks == "step" and self.running and self.length < LONGEST_SKIPPED:
                self.take(self.random_action(generator))
        if kept and self._attributes:
            self._attributes.restore(kept)
        self.kept = kept

    def _start(self, seed: int) -> None:
        self.heartbeat.mark(self.number, self._phases[0], 0)
        if self.habits.reseeded:
            reseed(holders_in(self.env).values(), seed)
        self._generators.seed(seed)
        with self._generators:
            self.begin(seed, checked_reset(self.env, seed))
        if self._attributes is None and (self.habits.holders or self.habits.generators):
            self._attributes = Attributes(self.env, self.habits, self._first_seed)

    @property
    def has_a_past(self) -> bool:
        """Whether a new instance might play other episodes than this one now would."""
        changed = self.kept.values.keys() | self.kept.lost if self.kept else set()
        habits = self.habits
        return bool(habits.walks or habits.carried or habits.unsaved or changed - habits.per_episode)

    def begin(self, seed: int, started: Any) -> None:
        """Starts an episode from what `reset` returned."""
        self.seed = seed
        self.length, self.total = 0, 0.0
        self._info_lasts, self._info_sums = {}, {}
        self.running = True
        self._begin(started)
        self._seal(0, 0.0, first=True, terminal=False)

    def blank(self) -> None:
        """Ends any episode and leaves a row of padding."""
        self.running = False
        self._raw[:] = bytes(len(self._raw))
        for slot in self.slots:
            slot.blank()

    def close(self) -> None:
        env, self.env = self.env, None
        self.broken = False
        close_quietly(env, self.heartbeat, self.number)

    def announce_step(self) -> None:
        """Marks the heartbeat, so that a fault or a hang from here on is blamed on this copy's step."""
        self.heartbeat.mark(self.number, self._phases[1], self.length + 1)

    def _call_step(self, action: Any) -> Any:
        self.announce_step()
        self.length += 1
        self._phases = _USUAL_PHASES
        return self.env.step(action)

    def _seal(self, calls: int, reward: float, first: bool, terminal: bool) -> None:
        """Completes the row with its header and checksum."""
        self.total += checked_reward(reward)
        HEADER.pack_into(self._raw, 0, 0, calls, reward, first, not self.running, terminal, True)
        self._checksum[0] = self.checksum = zlib.crc32(self._checked)

    def _episode(self, capped: bool) -> Episode:
        episode = {"return": self.total, "length": self.length, "capped": capped}
        episode |= {f"info/{name}": value for name, value in self._info_lasts.items()}
        return episode | {f"info_sum/{name}": value for name, value in self._info_sums.items()}

    def _track_info(self, info: Mapping, prefix: str) -> None:
        for key, value in info.items():
            if isinstance(value, NUMBERS) or (isinstance(value, np.ndarray) and is_one_number(value)):
                if math.isfinite(value):
                    name = f"{prefix}{key}"
                    self._info_lasts[name] = number = float(value)
                    self._info_sums[name] = self._info_sums.get(name, 0.0) + number
            elif isinstance(value, dict) and key != TASK_REWARDS:
                self._track_info(value, f"{prefix}{key}/")


def close_quietly(env: Any, heartbeat: Heartbeat, copy: int) -> None:
    """Closes an environment, if there is one, and ignores errors: whatever broke it has been reported."""
    if env is not None:
        heartbeat.mark(copy, Phase.CLOSE, 0)
        with contextlib.suppress(Exception):
            env.close()
