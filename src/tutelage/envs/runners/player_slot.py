"""One player's place in one copy of an environment: checking what it is shown, and writing that down."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from tutelage.core.errors import ContractError
from tutelage.core.extras import from_the_env
from tutelage.core.roles import PlayerSpecs
from tutelage.envs.workers.shared_buffer import EXTRA

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
TIME_LIMIT = "_max_episode_steps"  # as Gymnasium's TimeLimit calls it
SUCCESS_KEYS = ("is_success", "success")
NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class PlayerSlot:
    """Checks one player's observations, masks and extras, and copies them into its `record` of the shared buffer."""

    def __init__(self, player: str, specs: PlayerSpecs, record: np.ndarray) -> None:
        self.player = player
        self.spaces = spaces = specs.spaces_of(player)
        self.columns = specs.columns[player]
        self.record = record
        self.raw = record.view(np.uint8).data
        self.observation: Any = None
        self.mask = record["mask"][0] if spaces.mask else None
        self._fields = [(part, record[part.name][0, ...]) for part in spaces.observation.parts]
        floats = [(part, field) for part, field in self._fields if field.dtype.kind == "f"]
        self._floats = [(part, field.reshape(-1), np.zeros(part.size, np.float32)) for part, field in floats]
        extras = from_the_env(specs.extras_of(specs.players[player]))
        self.extras = [(extra, record[EXTRA + name][0, ...]) for name, extra in extras.items()]

    def write_observation(self, observation: Any, terminal: bool = False) -> None:
        """Checks and writes an observation. A terminal one is never used, so the one before stands in for None."""
        if observation is None:
            if not terminal or self.observation is None:
                raise ContractError("the observation is None, which only that of a terminated episode may be")
            observation = self.observation
        for part, field in self._fields:
            part.write(observation, field)
        for part, values, zeros in self._floats:
            if values.dot(zeros) != 0:  # the quickest test for NaN and infinity
                index = int(np.argmin(np.isfinite(values)))
                raise ContractError(f"{part.entry_name(index)} is {values[index]}, which is not a finite number")
        self.observation = observation

    def read_extras(self, env: Any, observation: Any, info: Mapping, is_repeat: bool = False) -> None:
        """Writes this row's extras. `is_repeat` says that the row already holds those of an earlier call to `step`."""
        for extra, out in self.extras:
            value = extra.read(env, self.observation if observation is None else observation, info)
            out[...] = out + value if is_repeat and extra.summed else value

    def write_mask(self, read: Callable[[], Any], acts: bool) -> None:
        """Writes the action mask. It is optional at an episode's end, though a truncation bootstraps from it."""
        assert self.mask is not None
        try:
            self.mask[:] = self.spaces.action.flatten_mask(read())
        except Exception:
            if acts:
                raise
            self.mask[:] = True

    def blank(self) -> None:
        self.raw[:] = bytes(len(self.raw))
        if self.mask is not None:
            self.mask[:] = True


def checked_reward(reward: Any) -> float:
    if type(reward) is not float:
        if not (isinstance(reward, (*NUMBERS, numbers.Real)) or is_one_number(np.asarray(reward).squeeze())):
            raise ContractError(f"reward must be one number, but is {reward!r:.80}")
        reward = float(reward if isinstance(reward, NUMBERS) else np.asarray(reward).item())
    if not abs(reward) <= LARGEST_FLOAT32:
        raise ContractError(f"reward is {reward}, which is not a finite number")
    return reward


def is_one_number(array: np.ndarray) -> bool:
    return array.ndim == 0 and array.dtype.kind in "biuf"


def checked_reset(env: Any, seed: int) -> Any:
    try:
        return env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument" in str(error) and ("'seed'" in str(error) or "'options'" in str(error)):
            raise ContractError("reset must be defined as reset(self, *, seed=None, options=None)") from None
        raise


def observation_and_info(result: Any) -> tuple[Any, Mapping]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise ContractError(f"reset must return (observation, info), but returned {result!r:.80}")
    return result


def five_values(result: Any) -> tuple:
    if not isinstance(result, tuple | list) or len(result) != 5:
        got = f"{len(result)} values" if isinstance(result, tuple) else f"{result!r:.80}"
        raise ContractError(f"step must return (observation, reward, terminated, truncated, info), but returned {got}")
    return tuple(result)


def checked_frame(rendered: Any) -> np.ndarray:
    frame = np.asarray(rendered)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
        raise ContractError(f"render must return bytes shaped (height, width, 3), but gave {frame!r:.80}")
    return frame[..., :3].astype(np.uint8)


def attribute(env: Any, name: str) -> Any:
    """Returns an environment's attribute from under any wrappers, or None."""
    if isinstance(env, gymnasium.Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    return getattr(env.unwrapped, name, None)


def success_in(info: Mapping) -> bool | None:
    return next((bool(info[key]) for key in SUCCESS_KEYS if key in info), None)
