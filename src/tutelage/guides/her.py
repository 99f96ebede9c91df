"""Hindsight experience replay, HER (Andrychowicz et al., 2017): pretend that what was reached was the goal."""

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
from tutelage.util.code import error_summary
from tutelage.util.spelling import option

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
TRIAL_STEPS = 20
TOLERANCE = 1e-4
RESHAPING_WRAPPERS = (gymnasium.RewardWrapper, gymnasium.wrappers.NormalizeReward)

Goals = dict[tuple, np.ndarray]
"""A batch of goals: each part's values, by its path within the goal. A goal that is one array has the path ()."""


class Outcomes(NamedTuple):
    """The rewards and terminations that the environment computes for a batch of goals."""

    rewards: np.ndarray
    ended: np.ndarray
    """All false if the environment has no `compute_terminated`."""


class Hindsight(Guide):
    """HER's "future" strategy. It swaps only the goal's share of a reward or an ending, so a penalty or crash stays."""

    def __init__(self, settings: HindsightSettings, context: GuideContext) -> None:
        her = option("her")
        context.require_replay(her)
        factory = context.factory
        factory.env_info.specs.only(her)
        self._achieved = goal_parts(context.spaces.observation, ACHIEVED)
        self._desired = goal_parts(context.spaces.observation, DESIRED)
        if not (self._achieved and self._desired):
            raise UsageError(f"{her} needs an observation with the keys achieved_goal and desired_goal.")
        if _shapes(self._achieved) != _shapes(self._desired):
            raise UsageError(f"{her} needs achieved_goal and desired_goal to have the same keys and shapes.")
        if any(part.encoder for part in self._desired.values()):
            raise UsageError(f"{her} needs goals that are numbers. For tasks given as text, use {option('relabel')}.")
        if factory.env_info.reward_digest:
            video_reward = option("video_reward")
            raise UsageError(f"{her} would bring the environment's own rewards back into a run with {video_reward}.")
        if factory.env_config.action_repeat > 1:
            raise UsageError(f"{her} cannot recompute the rewards of the steps that {option('action_repeat')} skips.")
        self._share = settings.her_share
        self._reward_bound = context.reward_bound
        self._prober = factory.service(GoalProber, "in hindsight relabelling")
        if objection := self._prober.call("objection"):
            self.close()
            raise UsageError(f"{her} cannot be used on {factory.env_config.env}: {objection}.")

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        rows, ring = sample.rows, sample.ring
        chosen = generator.random(len(rows)) < self._share
        ahead = generator.integers(1, np.maximum(ring.rows_left(sample.places), 1) + 1)
        changed = sample.own_episode() & chosen[:, None]
        recomputed = changed & sample.has_reward()
        old_goals = _read(self._desired, rows, recomputed)

        reached_at = (sample.places + ahead * ring.streams)[np.nonzero(changed)[0]]
        for path, part in self._desired.items():
            achieved_part = self._achieved[path]
            reached = achieved_part.to_raw(ring.field(achieved_part.name, reached_at))
            rows[part.name][changed] = part.to_stored(reached)
        sample.forget_extras(changed)
        if not recomputed.any():
            return

        achieved, new_goals = _read(self._achieved, rows, recomputed), _read(self._desired, rows, recomputed)
        old, new = self._prober.call("outcomes", achieved, old_goals, new_goals)
        paid, for_the_goal = np.clip([rows["reward"][recomputed], old.rewards], -self._reward_bound, self._reward_bound)
        rows["reward"][recomputed] = new.rewards + (paid - for_the_goal)
        rows["terminal"][recomputed] = new.ended | (rows["terminal"][recomputed] & ~old.ended)

    def close(self) -> None:
        self._prober.close()


def goal_parts(space: Space, key: str) -> dict[tuple, Part]:
    """The parts of an observation under one key, by their paths within it."""
    return {part.path[1:]: part for part in space.parts if part.path[:1] == (key,)}


def _shapes(parts: Mapping[tuple, Part]) -> dict[tuple, tuple[int, ...]]:
    return {path: part.shape for path, part in parts.items()}


def _read(parts: Mapping[tuple, Part], rows: np.ndarray, where: np.ndarray) -> Goals:
    return {path: part.to_raw(rows[part.name][where]) for path, part in parts.items()}


class GoalTrial(NamedTuple):
    """The goals and rewards of a few steps with random actions."""

    achieved: Goals
    desired: Goals
    paid: np.ndarray


class GoalProber(Prober):
    """Calls `compute_reward` and `compute_terminated` in a worker, on its own copy of the environment."""

    _space: Space
    _info: dict
    """Stands in for every step's `info`, which is not stored. Its share of a reward is the same for any goal."""

    def objection(self) -> str | None:
        """Returns why relabelled rewards would be wrong, if a short trial shows that."""
        if not self.start(0).env.has_wrapper_attr("compute_reward"):
            return "it has no method compute_reward(achieved_goal, desired_goal, info)"
        trial = self._prepare()
        try:
            real = self._outcomes(trial.achieved, trial.desired)
            on_arrival = self._outcomes(trial.achieved, trial.achieved)
        except Exception as error:
            return f"compute_reward must take two goals and an info, and give a number, but {error_summary(error)}"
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
        """Returns the outcomes of the achieved goals under each of several batches of desired goals."""
        try:
            if self.env is None:
                self._prepare()
            return [self._outcomes(achieved, goals) for goals in desired]
        except Exception:
            self.close()
            raise

    def _prepare(self) -> GoalTrial:
        """Builds the environment, runs a trial, and finds out whether its methods can do without an `info`."""
        runner: Any = self.start(0)
        slot = runner.slots[0]
        self._space = slot.spaces.observation
        generator = np.random.default_rng(0)
        records, infos = [], []
        for step in range(TRIAL_STEPS):
            if not runner.running:
                runner.reset(step)
            runner.take(runner.random_action(generator))
            records.append(slot.record.copy())
            infos.append(dict(runner.info))
        rows = np.concatenate(records)
        achieved, desired = (_read(goal_parts(self._space, key), rows, rows["valid"]) for key in (ACHIEVED, DESIRED))
        self._info = {}
        try:
            self._outcomes(achieved, desired)
        except Exception:
            self._info = infos[0]
        return GoalTrial(achieved, desired, rows["reward"])

    def _outcomes(self, achieved: Goals, desired: Goals) -> Outcomes:
        rewards = self._call("compute_reward", achieved, desired).astype(np.float32)
        if not np.isfinite(rewards).all():
            raise ValueError("compute_reward gave a number that is not finite")
        if not self.env.has_wrapper_attr("compute_terminated"):
            return Outcomes(rewards, np.zeros(len(rewards), bool))
        return Outcomes(rewards, self._call("compute_terminated", achieved, desired).astype(bool))

    def _call(self, name: str, achieved: Goals, desired: Goals) -> np.ndarray:
        """Calls one of the environment's methods on the whole batch, or on each pair if it was written for one."""
        self.heartbeat.mark(0, Phase.STEP, 0)
        method = self.env.get_wrapper_attr(name)
        count = len(next(iter(achieved.values())))

        def call_on(rows: slice | int, info: Any) -> Any:
            return method(self._nested(ACHIEVED, achieved, rows), self._nested(DESIRED, desired, rows), info)

        with contextlib.suppress(Exception):  # any real fault comes again below
            return np.reshape(call_on(slice(None), [self._info] * count), count)
        return np.reshape([call_on(row, self._info) for row in range(count)], count)

    def _nested(self, key: str, goals: Goals, rows: slice | int) -> Any:
        """Returns some of the goals, nested as the environment's observations have them."""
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
