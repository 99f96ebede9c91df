"""Hindsight experience replay (Andrychowicz et al., 2017): pretend that what was reached was the goal."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tutelage.core.errors import UsageError
from tutelage.core.spaces import Part, Space
from tutelage.envs.probe import Prober
from tutelage.envs.workers.shared_buffer import Phase
from tutelage.guides.guide import Guide, GuideContext
from tutelage.guides.settings import HindsightSettings
from tutelage.replay.replay_buffer import Sample
from tutelage.util.code import summary

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
TRIAL_STEPS = 20
TOLERANCE = 1e-4
RESHAPING_WRAPPERS = (gymnasium.RewardWrapper, gymnasium.wrappers.NormalizeReward)

Goals = dict[tuple, np.ndarray]
"""A batch of goals: each part's values, by its path within the goal. A goal that is one array has the path ()."""


class Outcomes(NamedTuple):
    """What a batch of goals gives."""

    rewards: np.ndarray
    ended: np.ndarray
    """All false if the environment has no `compute_terminated`."""


class Hindsight(Guide):
    """Swaps only the goal's share of a reward or an ending, so that a penalty or a crash stays what it was."""

    def __init__(self, settings: HindsightSettings, context: GuideContext) -> None:
        context.require_replay("--her")
        factory = context.factory
        factory.env_info.specs.only("--her")
        self._achieved = goal_parts(context.spaces.observation, ACHIEVED)
        self._desired = goal_parts(context.spaces.observation, DESIRED)
        if not (self._achieved and self._desired):
            raise UsageError("--her needs an observation with the keys achieved_goal and desired_goal.")
        if _shapes(self._achieved) != _shapes(self._desired):
            raise UsageError("--her needs achieved_goal and desired_goal to have the same keys and shapes.")
        if any(part.encoder for part in self._desired.values()):
            raise UsageError("--her needs goals that are numbers. For tasks given as text, use --relabel.")
        if factory.env_info.reward_digest:
            raise UsageError("--her would bring the environment's own rewards back into a run with --video-reward.")
        if factory.env_config.action_repeat > 1:
            raise UsageError("--her cannot recompute the rewards of the steps that --action-repeat skips.")
        self._share = settings.her_share
        self._limit = context.reward_bound
        """What the stored rewards were cut to."""
        self._goals = factory.service(GoalProber, "in hindsight relabelling")
        if objection := self._goals.call("objection"):
            self.close()
            raise UsageError(f"--her cannot be used on {factory.env_config.env}: {objection}.")

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        rows, ring = sample.rows, sample.ring
        chosen = generator.random(len(rows)) < self._share
        ahead = generator.integers(1, np.maximum(ring.rows_left(sample.places), 1) + 1)
        changed = sample.own_episode() & chosen[:, None]
        repaid = changed & sample.paid()
        old_goals = _read(self._desired, rows, repaid)

        reached_at = (sample.places + ahead * ring.streams)[np.nonzero(changed)[0]]
        for path, part in self._desired.items():
            achieved_part = self._achieved[path]
            reached = achieved_part.to_raw(ring.field(achieved_part.name, reached_at))
            rows[part.name][changed] = part.to_stored(reached)
        sample.forget_extras(changed)
        if not repaid.any():
            return

        achieved, new_goals = _read(self._achieved, rows, repaid), _read(self._desired, rows, repaid)
        old, new = self._goals.call("outcomes", achieved, old_goals, new_goals)
        paid, for_the_goal = np.clip([rows["reward"][repaid], old.rewards], -self._limit, self._limit)
        rows["reward"][repaid] = new.rewards + (paid - for_the_goal)
        rows["terminal"][repaid] = new.ended | (rows["terminal"][repaid] & ~old.ended)

    def close(self) -> None:
        self._goals.close()


def goal_parts(space: Space, key: str) -> dict[tuple, Part]:
    """The parts of an observation under one key, by their paths within it."""
    return {part.path[1:]: part for part in space.parts if part.path[:1] == (key,)}


def _shapes(parts: Mapping[tuple, Part]) -> dict[tuple, tuple[int, ...]]:
    return {path: part.shape for path, part in parts.items()}


def _read(parts: Mapping[tuple, Part], rows: np.ndarray, where: np.ndarray) -> Goals:
    return {path: part.to_raw(rows[part.name][where]) for path, part in parts.items()}


class GoalTrial(NamedTuple):
    """A few steps with random actions."""

    achieved: Goals
    desired: Goals
    paid: np.ndarray
    first_info: dict


class GoalProber(Prober):
    """Runs in a worker, beside a copy of the environment."""

    _space: Space
    _info: dict
    """Stands in for every step's `info`, which is not stored. Its share of a reward is the same for any goal."""

    def objection(self) -> str | None:
        """Why relabelled rewards would be wrong, if a short trial shows that."""
        if not self.start(0).env.has_wrapper_attr("compute_reward"):
            return "it has no method compute_reward(achieved_goal, desired_goal, info)"
        trial = self._prepare()
        try:
            real, on_arrival = self._outcomes(trial.achieved, trial.desired), self._outcomes(*[trial.achieved] * 2)
        except Exception as error:
            return f"compute_reward must take two goals and an info, and give a number, but {summary(error)}"
        if self._info and np.array_equal(real.rewards, on_arrival.rewards):
            return "compute_reward must work the goal's reward out from the two goals, but reads it from info"

        differs = ~np.isclose(trial.paid, real.rewards, atol=TOLERANCE)
        if differs.any() and (_reshapes_rewards(self.env) or _is_rescaled(trial.paid, real.rewards)):
            paid, computed = trial.paid[differs][0], real.rewards[differs][0]
            return (
                f"step paid {paid:g} where compute_reward gives {computed:g}. "
                "Other terms may be added to that reward, but any factor or constant belongs inside compute_reward"
            )
        return None

    def outcomes(self, achieved: Goals, *desired: Goals) -> list[Outcomes]:
        """For each of several batches of desired goals."""
        try:
            if self.env is None:
                self._prepare()
            return [self._outcomes(achieved, goals) for goals in desired]
        except Exception:
            self.close()
            raise

    def _prepare(self) -> GoalTrial:
        """Builds the environment, and finds out whether its methods can do without an `info`."""
        trial = self._trial()
        self._info = {}
        try:
            self._outcomes(trial.achieved, trial.desired)
        except Exception:
            self._info = trial.first_info
        return trial

    def _trial(self) -> GoalTrial:
        runner: Any = self.start(0)
        slot, generator = runner.slots[0], np.random.default_rng(0)
        self._space = slot.spaces.observation
        records, infos = [], []
        for step in range(TRIAL_STEPS):
            if not runner.running:
                runner.reset(step)
            runner.take(runner.random_action(generator))
            records.append(slot.record.copy())
            infos.append(dict(runner.info))
        rows = np.concatenate(records)
        achieved, desired = (_read(goal_parts(self._space, key), rows, rows["valid"]) for key in (ACHIEVED, DESIRED))
        return GoalTrial(achieved, desired, rows["reward"], infos[0])

    def _outcomes(self, achieved: Goals, desired: Goals) -> Outcomes:
        rewards = self._call("compute_reward", achieved, desired).astype(np.float32)
        if not np.isfinite(rewards).all():
            raise ValueError("compute_reward gave a number that is not finite")
        if not self.env.has_wrapper_attr("compute_terminated"):
            return Outcomes(rewards, np.zeros(len(rewards), bool))
        return Outcomes(rewards, self._call("compute_terminated", achieved, desired).astype(bool))

    def _call(self, name: str, achieved: Goals, desired: Goals) -> np.ndarray:
        """One of the environment's methods on the whole batch, or on each pair if it was written for one."""
        self.heartbeat.mark(0, Phase.STEP, 0)
        method = self.env.get_wrapper_attr(name)
        count = len(next(iter(achieved.values())))

        def on(rows: slice | int, info: Any) -> Any:
            return method(self._nested(ACHIEVED, achieved, rows), self._nested(DESIRED, desired, rows), info)

        with contextlib.suppress(Exception):  # any real fault comes again below
            return np.reshape(on(slice(None), [self._info] * count), count)
        return np.reshape([on(row, self._info) for row in range(count)], count)

    def _nested(self, key: str, goals: Goals, rows: slice | int) -> Any:
        """Some of the goals, nested as the environment's observations have them."""
        values = dict.fromkeys(part.name for part in self._space.parts)
        values |= {part.name: goals[path][rows] for path, part in goal_parts(self._space, key).items()}
        return self._space.assemble(values)[key]


def _reshapes_rewards(env: gymnasium.Env) -> bool:
    """Whether a wrapper turns each reward into another, outside of what has `compute_reward`."""
    while isinstance(env, gymnasium.Wrapper) and not hasattr(env, "compute_reward"):
        if isinstance(env, RESHAPING_WRAPPERS):
            return True
        env = env.env
    return False


def _is_rescaled(paid: np.ndarray, computed: np.ndarray) -> bool:
    """Whether what was paid may be a multiple of what was computed, and not a sum with some other term."""
    if np.ptp(computed) == 0:  # as a sparse reward is under random actions
        return bool(computed[0] != 0 and np.ptp(paid) == 0)
    slope, offset = np.polyfit(computed.astype(float), paid.astype(float), 1)
    on_the_line = np.abs(slope * computed + offset - paid).max() < 1e-3 * np.ptp(paid)
    return bool(on_the_line and abs(slope - 1) > 0.01)
