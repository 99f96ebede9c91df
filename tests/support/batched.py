"""One task in the shapes that batched simulators have: a walk that ends at a wall or at a time limit."""

from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

WALL, LIMIT = 3, 4


class Walk(gymnasium.Env):
    """Observes its place and the time. It pays its place, and the action 1 moves it on."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2, np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += action, 1
        place, time = self.state
        return self.state.copy(), float(place), place == WALL, time == LIMIT, {"place": place}


def holding(mode, kind="SyncVectorEnv", wrapped=False):
    vector = getattr(gymnasium.vector, kind)([Walk] * 3, autoreset_mode=mode)
    return gymnasium.vector.VectorWrapper(vector) if wrapped else vector


class Native(gymnasium.vector.VectorEnv):
    """Simulates three walks at once, and reuses its arrays."""

    num_envs = 3
    single_observation_space, single_action_space = Walk.observation_space, Walk.action_space

    def __init__(self, mode, breaks_at=None):
        self.mode, self.breaks_at = AutoresetMode(mode), breaks_at
        self.metadata = {"autoreset_mode": self.mode}
        self.state, self.ended, self.steps = np.zeros((3, 2), np.float32), np.zeros(3, bool), 0

    def reset(self, *, seed=None, options=None):
        chosen = (options or {}).get("reset_mask", slice(None))
        self.state[chosen], self.ended[chosen] = 0, False
        return self.state, {}

    def step(self, actions):
        assert self.mode is not AutoresetMode.DISABLED or not self.ended.any()
        self.steps += 1
        if self.steps == self.breaks_at:
            raise ConnectionError("the simulator went away")
        self.state += np.c_[actions, np.ones(3)]
        self.state[self.ended] = 0
        place, time = self.state.T.copy()
        terminated, truncated = place == WALL, time == LIMIT
        self.ended, info = terminated | truncated, {"place": place}
        if self.mode is AutoresetMode.SAME_STEP:
            info = {"place": place * ~self.ended, "final_obs": self.state.copy(), "final_info": info}
            self.reset(options={"reset_mask": self.ended.copy()})
        return self.state, place, terminated, truncated, info


def _moved(state, action):
    import jax.numpy as jnp

    return state + jnp.stack([action, 1]).astype(np.float32)


class Params(NamedTuple):
    max_steps_in_episode: int = LIMIT


class Gymnax:
    """As gymnax's older releases: `step` resets by itself, and `done` includes the time limit."""

    default_params = Params(100)

    def action_space(self, params):
        return type("Discrete", (), {"n": 2})()

    def observation_space(self, params):
        return Walk.observation_space

    def reset(self, key, params):
        return np.zeros(2, np.float32), np.zeros(2, np.float32)

    def step(self, key, state, action, params):
        raise AssertionError("this would lose the final observation")

    def step_env(self, key, state, action, params):
        state = _moved(state, action)
        done = (state[0] == WALL) | (state[1] == params.max_steps_in_episode)
        return state, state, state[0], done, {"place": state[0], "picture": state}


def gymnax_pair():
    return Gymnax(), Params()


class BraxState(NamedTuple):
    obs: dict
    reward: float
    done: float
    metrics: dict


class Brax:
    action_size, episode_length = 1, LIMIT

    def reset(self, key):
        zeros = np.zeros(2, np.float32)
        return BraxState({"state": zeros, "privileged_state": zeros}, 0.0, 0.0, {"place": 0.0})

    def step(self, state, action):
        moved = _moved(state.obs["state"], action[0] > 0)
        state.metrics.update(place=moved[0])
        return BraxState(dict.fromkeys(state.obs, moved), moved[0], (moved[0] == WALL) * 1.0, state.metrics)


class AutoResetWrapper:
    def __init__(self):
        self.env = Brax()

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, state, action):
        raise AssertionError("this would lose the final observation")


class Outer:
    def __init__(self):
        self.env = AutoResetWrapper()

    def __getattr__(self, name):
        return getattr(self.env, name)


class PgxState(NamedTuple):
    observation: np.ndarray
    rewards: np.ndarray
    terminated: bool
    truncated: bool
    legal_action_mask: np.ndarray


class Pgx:
    def __init__(self, players=1):
        self.num_players = players

    def init(self, key):
        return PgxState(np.zeros(2, np.float32), np.zeros(1, np.float32), False, False, np.ones(2, bool))

    def step(self, state, action, key):
        moved = _moved(state.observation, action)
        return PgxState(moved, moved[:1], moved[0] == WALL, moved[1] == LIMIT, state.legal_action_mask)
