"""Gymnasium vector environments, in any auto-reset mode, as single environments."""

from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tutelage.core.errors import UsageError


def single_env(vector: VectorEnv) -> gymnasium.Env:
    if vector.num_envs != 1:
        vector.close()
        raise UsageError(
            f"The environment is a vector of {vector.num_envs} copies, but Tutelage makes, seeds and restarts "
            f"copies itself. Give one environment (or a vector of one), and --envs {vector.num_envs}."
        )
    return _OnlyCopy(vector)


class _OnlyCopy(gymnasium.Env):
    """The collector resets after every ending, so the next-step mode's own reset step never happens."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = vector.metadata
        self.resets_at_once = (
            AutoresetMode(vector.metadata.get("autoreset_mode", "NextStep")) is AutoresetMode.SAME_STEP
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observations, infos = self.vector.reset(seed=seed, options=options)
        return self._only(observations), _only_info(infos)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        empty: Any = create_empty_array(self.action_space, 1)
        actions = concatenate(self.action_space, [action], empty)
        observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        observation, info = self._only(observations), _only_info(infos)
        if self.resets_at_once and (terminated[0] or truncated[0]):
            observation, info = info["final_obs"], info["final_info"]
        return observation, rewards[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        frames = self.vector.render()
        return frames and frames[0]

    def close(self) -> None:
        self.vector.close()

    def _only(self, observations: Any) -> Any:
        return next(iter(iterate(self.vector.observation_space, observations)))


def _only_info(infos: dict) -> dict:
    return {
        key: _only_info(value) if isinstance(value, dict) else value[0]
        for key, value in infos.items()
        if not key.startswith("_")
    }
