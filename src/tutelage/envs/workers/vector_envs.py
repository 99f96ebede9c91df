"""Stepping a Gymnasium vector environment as one, in any auto-reset mode.

In the next-step mode, a copy gets one row at each step: the final observation of an episode, and then the next one's
first, just as single copies do. In the other modes a step can bring both. The first observations then take a tick of
their own, at which the other copies get padding and their actions wait.
"""

import mmap
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from tutelage.core.errors import ContractError
from tutelage.core.roles import SOLO
from tutelage.envs.faults import Fault
from tutelage.envs.runners.player_slot import PlayerSlot, checked_frame, five_values, observation_and_info
from tutelage.envs.runners.runner import close_quietly
from tutelage.envs.scripts import Script
from tutelage.envs.workers.shared_buffer import IDLE, Heartbeat, Phase, SharedBuffer
from tutelage.envs.workers.worker_envs import Event, Frames, WorkerConfig
from tutelage.envs.wrappers.vector import autoreset_mode, info_of_copy, value_of_copy


class VectorEnvs:
    """The handler of a pool's only worker, when the environment is a vector. Its methods are those of `WorkerEnvs`."""

    def __init__(self, memory: mmap.mmap | bytearray, config: WorkerConfig, numbers: range, kept: Mapping) -> None:
        self._config = config
        self._count = count = len(numbers)
        self._heartbeat = Heartbeat(memory)
        self._shared = SharedBuffer(memory, config.specs, count)
        self._records = {name: self._shared.records[name] for name in self._shared.records.dtype.names}
        self._spaces = config.specs.spaces[SOLO]
        self._slots = [PlayerSlot(SOLO, config.specs, self._shared.records[i : i + 1]) for i in range(count)]
        self._script = Script(config.scripts[SOLO]) if config.scripts else None
        has_text = any(part.encoder for part in self._spaces.observation.parts)
        self._one_by_one = bool(self._script or has_text or self._slots[0].extras)
        """Whether something needs each copy's observation by itself."""
        self._env: Any = None
        self._is_broken = False
        self._running = np.zeros(count, bool)
        self._ended = np.zeros(count, bool)
        """The copies whose episode in the vector ended at the latest step, whether or not it was being recorded."""
        self._actions = np.zeros_like(self._shared.actions)
        self._seeds = np.zeros(count, np.int64)
        self._lengths = np.zeros(count, np.int64)
        self._returns = np.zeros(count)
        self._lasts: dict[str, np.ndarray] = {}
        self._sums: dict[str, np.ndarray] = {}
        self._latest: tuple[Any, Mapping] = (None, {})

    def forget(self) -> None:
        self._is_broken = True  # some vectors take their seed only when they are built

    def tick(self) -> list[Event]:
        """Gives the copies their next rows."""
        try:
            return self._advance()
        except (Exception, SystemExit) as error:
            self._is_broken = True
            self._running[:] = False
            self._pad(np.ones(self._count, bool))
            return [Fault.caught(error, self._heartbeat)]

    def render(self) -> list[Frames | None]:
        self._heartbeat.mark(0, Phase.RENDER, 0)
        frames = zip(self._env.vector.render(), self._records["valid"], strict=True)
        return [Frames(checked_frame(frame)[None], "") if valid else None for frame, valid in frames]

    def close(self) -> None:
        env, self._env = self._env, None
        close_quietly(env, self._heartbeat, 0)

    def _advance(self) -> list[Event]:
        acted = self._records["valid"] & self._running
        if self._script:
            self._act(self._script, acted)
        np.copyto(self._actions, self._shared.actions, where=acted[:, None])
        wanted = self._shared.seeds != IDLE
        if self._is_broken or self._env is None or not (self._running | (self._ended & wanted)).any():
            self._reset_all(wanted)
            return []
        if self._mode is not AutoresetMode.NEXT_STEP and self._ended.any():
            self._reset_ended(wanted)
            return []
        return self._step(wanted)

    def _reset_all(self, wanted: np.ndarray) -> None:
        self._running[:] = self._ended[:] = False
        if not wanted.any():
            self._pad(~wanted)
            return
        if self._is_broken or self._env is None:
            self.close()
            self._heartbeat.mark(0, Phase.CONSTRUCTION, 0)
            self._env = self._config.env_config.make()
            self._mode = autoreset_mode(self._env.vector)
            self._is_broken = False
        self._heartbeat.mark(0, Phase.FIRST_RESET, 0)
        self._latest = observation_and_info(self._env.vector.reset(seed=int(self._shared.seeds[wanted][0])))
        self._write_first_rows(wanted)

    def _reset_ended(self, wanted: np.ndarray) -> None:
        if self._mode is AutoresetMode.DISABLED:
            self._heartbeat.mark(0, Phase.RESET, 0)
            self._latest = observation_and_info(self._env.vector.reset(options={"reset_mask": self._ended.copy()}))
        self._write_first_rows(self._ended & wanted)
        self._ended[:] = False

    def _write_first_rows(self, starting: np.ndarray) -> None:
        nobody = np.zeros(self._count, bool)
        self._start_episodes(starting)
        self._write_observations(*self._latest, starting)
        self._write_flags(0.0, stepped=nobody, first=starting, last=nobody, terminal=nobody)

    def _step(self, wanted: np.ndarray) -> list[Event]:
        self._heartbeat.mark(0, Phase.STEP, int(self._lengths[0]) + 1)
        observations, rewards, terminated, truncated, info = five_values(self._env.vector.step(self._decoded()))
        self._latest = observations, info
        stepped = self._running.copy()
        starting = self._ended & wanted
        terminated = np.asarray(terminated, bool)
        self._ended = terminated | np.asarray(truncated, bool)
        if not np.isfinite(rewards).all():
            raise ContractError("a reward is not a finite number")

        rewards = rewards * stepped
        self._lengths += stepped
        self._returns += rewards
        capped = stepped & ~self._ended & (self._lengths >= self._config.cap)
        last = (stepped & self._ended) | capped
        self._running &= ~last
        if starting.any():
            self._start_episodes(starting)
        self._write_observations(observations, info, stepped | starting)
        if self._mode is AutoresetMode.SAME_STEP:
            self._write_final_observations(info, stepped & self._ended)
            self._count_info(info.get("final_info", {}), "", stepped & self._ended)
            self._count_info(info, "", stepped & ~self._ended)
        else:
            self._count_info(info, "", stepped)
        self._write_flags(rewards, stepped, starting, last, terminated & stepped)
        return [(copy, self._episode(copy, capped[copy]), None) for copy in np.flatnonzero(last).tolist()]

    def _act(self, script: Script, acting: np.ndarray) -> None:
        for copy in np.flatnonzero(acting).tolist():
            runner: Any = SimpleNamespace(
                seed=int(self._seeds[copy]), length=int(self._lengths[copy]), env_config=self._config.env_config
            )
            self._shared.actions[copy] = script.act(runner, self._slots[copy])[1]

    def _decoded(self) -> Any:
        """Returns the actions as the vector takes them. A copy that nobody plays takes the first that is allowed."""
        space = self._spaces.action
        if self._spaces.mask and not self._running.all():
            masks = self._masks(*self._latest)
            for copy in np.flatnonzero(~self._running & masks.any(1)):
                self._actions[copy] = space.random(np.random.default_rng(0), masks[copy])
        if not space.parts[0].path:
            return space.decode_parts(self._actions)[space.parts[0].name]
        single = self._env.action_space
        batch: Any = create_empty_array(single, self._count)
        return concatenate(single, space.decode(self._actions), batch)

    def _start_episodes(self, starting: np.ndarray) -> None:
        self._running |= starting
        self._seeds[starting] = self._shared.seeds[starting]
        self._lengths[starting] = 0
        self._returns[starting] = 0.0
        for name, lasts in self._lasts.items():
            lasts[starting] = np.nan
            self._sums[name][starting] = 0.0

    def _write_observations(self, observations: Any, info: Mapping, valid: np.ndarray) -> None:
        if self._one_by_one:
            for copy in np.flatnonzero(valid).tolist():
                self._write_one(copy, value_of_copy(self._env.observation_space, observations, copy), info)
        else:
            for part in self._spaces.observation.parts:
                field = self._records[part.name]
                part.store(part.select(observations), field)
                if field.dtype.kind == "f" and not np.isfinite(field).all():
                    raise ContractError(f"{part.name} holds a number that is not finite")
        if self._spaces.mask:
            masks = self._masks(observations, info)
            is_empty = ~masks.any(1)
            if (is_empty & valid & self._running).any():
                raise ContractError("the action mask allows no action; allow at least one, or end the episode")
            self._records["mask"][...] = masks | np.reshape(is_empty, (-1, 1))

    def _write_final_observations(self, info: Mapping, ended: np.ndarray) -> None:
        for copy in np.flatnonzero(ended).tolist():
            if "final_obs" not in info:
                raise ContractError("a vector that resets in the same step must give info['final_obs']")
            self._write_one(copy, info["final_obs"][copy], info.get("final_info", {}))
        if self._spaces.mask:  # the vector's masks are already those of the next episodes
            self._records["mask"][ended] = True

    def _write_one(self, copy: int, observation: Any, info: Mapping) -> None:
        slot = self._slots[copy]
        slot.write_observation(observation)
        if slot.extras:
            slot.read_extras(self._env.vector, observation, info_of_copy(info, copy))

    def _masks(self, observations: Any, info: Mapping) -> np.ndarray:
        if self._spaces.mask == "method":
            masks = self._env.batched("action_masks")
        else:
            masks = (observations if self._spaces.mask == "observation" else info)["action_mask"]
        if isinstance(masks, np.ndarray) and masks.dtype != object:
            return masks.reshape(self._count, -1) != 0
        return np.stack([np.concatenate(mask, axis=None) != 0 for mask in masks])

    def _write_flags(
        self, rewards: Any, stepped: np.ndarray, first: np.ndarray, last: np.ndarray, terminal: np.ndarray
    ) -> None:
        records, valid = self._records, stepped | first
        records["reward"][...] = rewards
        records["calls"][...] = stepped
        records["first"][...] = first
        records["last"][...] = last
        records["terminal"][...] = terminal
        records["valid"][...] = valid
        if not valid.all():
            self._pad(~valid)

    def _pad(self, copies: np.ndarray) -> None:
        self._shared.raw[copies] = 0
        if self._spaces.mask:
            self._records["mask"][copies] = True

    def _count_info(self, info: Mapping, prefix: str, stepped: np.ndarray) -> None:
        """Adds the numbers in a vector's info to the episodes of the copies that have stepped."""
        for key, values in info.items():
            if str(key).startswith(("_", "final_")):
                continue
            if isinstance(values, dict):
                self._count_info(values, f"{prefix}{key}/", stepped)
            elif isinstance(values, np.ndarray) and values.shape == stepped.shape and values.dtype.kind in "biuf":
                name = f"{prefix}{key}"
                if name not in self._lasts:
                    self._lasts[name], self._sums[name] = np.full(self._count, np.nan), np.zeros(self._count)
                present = stepped & info.get(f"_{key}", True) & np.isfinite(values)
                np.copyto(self._lasts[name], values, where=present)
                np.add(self._sums[name], values, out=self._sums[name], where=present)

    def _episode(self, copy: int, capped: bool) -> dict[str, float]:
        episode = {"return": self._returns.item(copy), "length": self._lengths.item(copy), "capped": bool(capped)}
        for name, lasts in self._lasts.items():
            if not np.isnan(last := lasts.item(copy)):
                episode[f"info/{name}"] = last
                episode[f"info_sum/{name}"] = self._sums[name].item(copy)
        return episode
