"""Stepping a Gymnasium environment."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from tutelage.core.errors import ContractError
from tutelage.core.roles import SOLO, MaskSource, PlayerSpecs, Spaces
from tutelage.envs.extras import task_extras
from tutelage.envs.runners.player_slot import checked_reward, five_values, observation_and_info, success_in
from tutelage.envs.runners.runner import NOT_RESET, EnvRunner, Episode
from tutelage.envs.wrappers.instructions import TASK, instructions_of


class GymRunner(EnvRunner):
    """Runs one copy of a Gymnasium environment."""

    info: Mapping

    @classmethod
    def specs_of(cls, env: gymnasium.Env, started: Any = NOT_RESET) -> PlayerSpecs:
        mask = None if started is NOT_RESET else mask_source(env, *observation_and_info(started))
        spaces = Spaces.of(env.observation_space, env.action_space, mask)
        tasks = tuple(instructions_of(env) or ())
        return PlayerSpecs.solo(replace(spaces, tasks=tasks)).with_extras(SOLO, task_extras(tasks))

    def decode(self, actions: np.ndarray) -> Sequence[Any]:
        return self.slots[0].spaces.action.decode(actions)

    def _step(self, action: Any, encoded: np.ndarray) -> Episode | None:
        """Takes the action `action_repeat` times, while it stays allowed."""
        slot = self.slots[0]
        start = self.length
        rewards = 0.0
        while True:
            observation, reward, terminated, truncated, info = five_values(self._call_step(action))
            rewards += checked_reward(reward)
            if not isinstance(info, dict):
                raise ContractError(f"info must be a dict, but is {info!r:.80}")
            try:
                terminated, truncated = bool(terminated), bool(truncated)
            except ValueError:
                raise ContractError("terminated and truncated must each be one True or False") from None
            if info:
                self._track_info(info, "")
            if slot.extras:
                slot.read_extras(self.env, observation, info, is_repeat=self.length > start + 1)
            self.running = not (terminated or truncated or self.length >= self.cap)
            if slot.mask is not None:
                slot.write_mask(functools.partial(self._read_mask, observation, info), self.running)
            if not self.running or self.length - start == self.env_config.action_repeat:
                break
            if slot.mask is not None and not slot.spaces.action.allows(slot.mask, encoded):
                break
        self.info = info
        slot.write_observation(observation, terminated)
        self._seal(self.length - start, rewards, first=False, terminal=terminated)
        return None if self.running else self._episode(capped=not (terminated or truncated))

    def _begin(self, started: Any) -> None:
        observation, self.info = observation_and_info(started)
        slot = self.slots[0]
        if slot.mask is not None:
            slot.write_mask(functools.partial(self._read_mask, observation, self.info), self.running)
        slot.write_observation(observation)
        slot.read_extras(self.env, observation, self.info)

    def _episode(self, capped: bool) -> Episode:
        episode = super()._episode(capped)
        if self.slots[0].spaces.tasks:
            episode[f"success/{self.info.get(TASK)}"] = bool(success_in(self._info_lasts))
        return episode

    def _read_mask(self, observation: Any, info: Mapping) -> Any:
        source = self.slots[0].spaces.mask
        if source == "method":
            return self.env.get_wrapper_attr("action_masks")()
        holder = info if source == "info" else observation
        if holder.get("action_mask") is None:
            raise ContractError(f"{source} has an action_mask at some steps but not at this one")
        return holder["action_mask"]


def mask_source(env: gymnasium.Env, observation: Any, info: Mapping) -> MaskSource | None:
    """Returns where the environment gives its action mask, if it has one."""
    if isinstance(observation, Mapping) and "action_mask" in observation:
        return "observation"
    if "action_mask" in info:
        return "info"
    return "method" if env.has_wrapper_attr("action_masks") else None
