"""One copy of a Gymnasium environment: stepping it, checking what it returns, and writing that down."""

import contextlib
import math
import numbers
import zlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from tutelage.collect.recipe import Recipe
from tutelage.collect.table import HEADER, Heartbeat, Phase
from tutelage.core.actions import ActionSpace
from tutelage.core.errors import ContractError
from tutelage.core.roles import MaskSource, Spaces
from tutelage.core.spaces import Space, describe

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class Copy:
    """`record` is this copy's one-row slice of a table. Everything is copied into it on receipt."""

    def __init__(
        self,
        number: int,
        recipe: Recipe,
        spaces: Spaces,
        record: np.ndarray,
        heartbeat: Heartbeat,
        cap: float,
    ) -> None:
        self.number = number
        self.recipe = recipe
        self.spaces = spaces
        self.heartbeat = heartbeat
        self.cap = cap
        self.env: Any = None
        self.running = False
        self.broken = False
        self.observation: Any = None
        self.info: Mapping = {}
        self.mask = record["mask"][0] if spaces.mask else None
        self.seed = self.length = 0
        self.total = 0.0
        self.checksum = 0
        self._lasts: dict[str, float] = {}
        self._sums: dict[str, float] = {}
        self._phases = (Phase.FIRST_RESET, Phase.FIRST_STEP)
        self._raw = record.view(np.uint8).data
        self._checked = self._raw[4:]
        self._checksum = self._raw[:4].cast("I")
        self._slots = [(part, record[part.name][0, ...]) for part in spaces.observation.parts]
        self._floats = [
            (part, slot.reshape(-1), np.zeros(part.size, np.float32))
            for part, slot in self._slots
            if slot.dtype.kind == "f"
        ]

    def reset(self, seed: int) -> None:
        if self.broken:
            self.close()
        if self.env is None:
            self._build()
        self.heartbeat.mark(self.number, self._phases[0], 0)
        self.begin(seed, *checked_reset(self.env, seed))

    def begin(self, seed: int, observation: Any, info: Mapping) -> None:
        self.seed, self.length, self.total, self._lasts, self._sums = seed, 0, 0.0, {}, {}
        self.running = True
        self._read_mask(observation, info)
        self._write(observation, 0, 0.0, first=True, terminal=False)

    def step(self, action: Any, encoded: np.ndarray) -> dict[str, float] | None:
        """Takes an action, `action_repeat` times if it stays allowed. Returns the episode if it ends."""
        rewards, start = 0.0, self.length
        while True:
            self.length += 1
            self.heartbeat.mark(self.number, self._phases[1], self.length)
            observation, reward, terminated, truncated, info = _checked_step(self.env.step(action))
            rewards += reward
            if info:
                self._count(info, "")
            self.running = not (terminated or truncated or self.length >= self.cap)
            self._read_mask(observation, info)
            if not self.running or self.length - start == self.recipe.action_repeat:
                break
            if self.mask is not None and not self.spaces.action.allows(self.mask, encoded):
                break
        self._phases = _USUAL_PHASES
        self.total += rewards
        self.info = info
        self._write(observation, self.length - start, rewards, first=False, terminal=terminated)
        if self.running:
            return None
        episode = {"return": self.total, "length": self.length, "capped": not (terminated or truncated)}
        episode |= {f"info/{name}": value for name, value in self._lasts.items()}
        return episode | {f"info_sum/{name}": value for name, value in self._sums.items()}

    def blank(self) -> None:
        """Ends any episode and leaves a row of padding."""
        self.running = False
        self._raw[:] = bytes(len(self._raw))
        if self.mask is not None:
            self.mask[:] = True

    def close(self) -> None:
        env, self.env, self.broken = self.env, None, False
        if env is not None:
            self.heartbeat.mark(self.number, Phase.CLOSE, 0)
            close_quietly(env)

    def _build(self) -> None:
        self.heartbeat.mark(self.number, Phase.CONSTRUCTION, 0)
        self.env = self.recipe.make()
        self._phases = (Phase.FIRST_RESET, Phase.FIRST_STEP)
        if difference := self.spaces.mismatch(spaces_of(self.env)):
            raise ContractError(f"its spaces differ from the first copy's: {difference}")

    def _read_mask(self, observation: Any, info: Mapping) -> None:
        if self.mask is None:
            return
        try:
            self.mask[:] = self.spaces.action.flatten_mask(read_mask(self.spaces.mask, self.env, observation, info))
        except Exception:
            if self.running:
                raise
            self.mask[:] = (
                True  # nobody acts after the end, though a time limit bootstraps from the mask if it is there
            )

    def _write(self, observation: Any, calls: int, reward: float, first: bool, terminal: bool) -> None:
        if not abs(reward) <= LARGEST_FLOAT32:
            raise ContractError(f"reward is {reward}, which is not a finite number")
        for part, slot in self._slots:
            part.write(observation, slot)
        for part, values, zeros in self._floats:
            if values.dot(zeros) != 0:  # the quickest test for NaN and infinity
                index = int(np.argmin(np.isfinite(values)))
                raise ContractError(f"{part.name}[{index}] is {values[index]}, which is not a finite number")
        self.observation = observation
        HEADER.pack_into(self._raw, 0, 0, calls, reward, first, not self.running, terminal, True)
        self._checksum[0] = self.checksum = zlib.crc32(self._checked)

    def _count(self, info: Mapping, prefix: str) -> None:
        for key, value in info.items():
            if isinstance(value, _NUMBERS) or (isinstance(value, np.ndarray) and _is_one_number(value)):
                if math.isfinite(value):
                    name = f"{prefix}{key}"
                    self._lasts[name] = number = float(value)
                    self._sums[name] = self._sums.get(name, 0.0) + number
            elif isinstance(value, dict):
                self._count(value, f"{prefix}{key}/")


_USUAL_PHASES = (Phase.RESET, Phase.STEP)


def close_quietly(env: gymnasium.Env) -> None:
    """It is being thrown away, and whatever broke it has been reported."""
    with contextlib.suppress(Exception):
        env.close()


def spaces_of(env: gymnasium.Env, mask: MaskSource | None = None) -> Spaces:
    observation = Space(describe(env.observation_space), "observation")
    return Spaces(observation, ActionSpace(describe(env.action_space)), mask)


def mask_source(env: gymnasium.Env, observation: Any, info: Mapping) -> MaskSource | None:
    if isinstance(observation, Mapping) and "action_mask" in observation:
        return "observation"
    if "action_mask" in info:
        return "info"
    return "method" if env.has_wrapper_attr("action_masks") else None


def read_mask(source: MaskSource | None, env: gymnasium.Env, observation: Any, info: Mapping) -> Any:
    if source == "method":
        return env.get_wrapper_attr("action_masks")()
    holder = info if source == "info" else observation
    if holder.get("action_mask") is None:
        raise ContractError(f"{source} has an action_mask at some steps but not at this one")
    return holder["action_mask"]


def checked_reset(env: gymnasium.Env, seed: int) -> tuple[Any, Mapping]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument" in str(error) and ("'seed'" in str(error) or "'options'" in str(error)):
            raise ContractError("reset must be defined as reset(self, *, seed=None, options=None)") from None
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise ContractError(f"reset must return (observation, info), but returned {result!r:.80}")
    return result


def _checked_step(result: Any) -> tuple[Any, float, bool, bool, dict]:
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        got = f"{len(result)} values" if isinstance(result, tuple) else f"{result!r:.80}"
        raise ContractError(
            f"step must return (observation, reward, terminated, truncated, info), but returned {got}"
        ) from None
    if type(reward) is not float:
        if not (isinstance(reward, (*_NUMBERS, numbers.Real)) or _is_one_number(np.asarray(reward).squeeze())):
            raise ContractError(f"reward must be one number, but is {reward!r:.80}")
        reward = float(reward if isinstance(reward, _NUMBERS) else np.asarray(reward).item())
    if not isinstance(info, dict):
        raise ContractError(f"info must be a dict, but is {info!r:.80}")
    try:
        return observation, reward, bool(terminated), bool(truncated), info
    except ValueError:
        raise ContractError("terminated and truncated must each be one True or False") from None


def _is_one_number(array: np.ndarray) -> bool:
    return array.ndim == 0 and array.dtype.kind in "biuf"
