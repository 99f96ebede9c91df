"""Goal environments whose rewards and endings hold more than the goal. Workers import this, so it loads no JAX."""

import gymnasium
import numpy as np
from gymnasium import spaces

LINE = spaces.Box(-99, 99, (1,))
CRASH_STEP = 30


class Parking(gymnasium.Env):
    """Pays minus the distance from the goal. Effort costs a little, and the crash that ends each episode costs 5."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict({"time": LINE, "achieved_goal": LINE, "desired_goal": LINE})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = np.zeros(1, np.float32), 0
        return self.observation(), {}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        seen, crashed = self.observation(), self.time == CRASH_STEP
        info = {"penalty": 5.0 * crashed + 0.1 * float(abs(action[0]))}
        return seen, self.reward(seen, info), crashed, False, info

    def observation(self):
        goals = {"achieved_goal": self.goal(self.place), "desired_goal": self.goal(np.float32([50]))}
        return {"time": np.float32([self.time]), **goals}

    def goal(self, place):
        return place

    def reward(self, seen, info):
        return float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)) - info["penalty"]

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal)[..., 0]


class Arriving(Parking):
    """Reaching the goal would end an episode too."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


class NestedGoals(Parking):
    goal_space = spaces.Dict({"place": LINE, "side": spaces.Tuple([spaces.Discrete(2)])})
    observation_space = spaces.Dict({"time": LINE, "achieved_goal": goal_space, "desired_goal": goal_space})

    def goal(self, place):
        return {"place": place, "side": (int(place[0] > 0),)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal["place"], desired_goal["place"], info)


class FarAway(Parking):
    """Its places lie on an offset beside which 32 bits could not hold them."""

    OFFSET = 1e9
    far = spaces.Box(OFFSET - 99, OFFSET + 99, (1,), np.float64)
    observation_space = spaces.Dict({"time": LINE, "achieved_goal": far, "desired_goal": far})

    def goal(self, place):
        return self.OFFSET + place.astype(np.float64)


class PenaltyInInfo(Parking):
    """Its `compute_reward` takes one pair of goals, and gives the whole reward with the help of `info`."""

    def reward(self, seen, info):
        return self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal)) - info["penalty"]


class Doubled(Parking):
    def reward(self, seen, info):
        return 2 * float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info))


class SparseAndDoubled(Doubled):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0


class AllFromInfo(PenaltyInInfo):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -info["penalty"]


class UnlikeGoals(Parking):
    observation_space = spaces.Dict({"achieved_goal": LINE, "desired_goal": spaces.Dict({"place": LINE})})

    def observation(self):
        return {"achieved_goal": self.place, "desired_goal": {"place": np.float32([50])}}

    def reward(self, seen, info):
        return 0.0
