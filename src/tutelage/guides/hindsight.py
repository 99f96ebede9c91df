"""Hindsight experience replay (Andrychowicz et al., 2017): pretend that what was reached was the goal."""

from typing import Any

import numpy as np

from tutelage.collect.probe import Prober
from tutelage.collect.replay import Draw
from tutelage.collect.table import Phase
from tutelage.core.code import summary
from tutelage.core.errors import UsageError
from tutelage.core.settings import Fraction, Settings
from tutelage.guides.guide import Context, Guide

ACHIEVED, DESIRED = "observation/achieved_goal", "observation/desired_goal"
TRIAL_STEPS = 20


class HindsightSettings(Settings):
    her: bool = False
    """Hindsight relabelling, for environments with achieved_goal, desired_goal and compute_reward."""
    her_share: Fraction = 0.8
    """The share of samples whose goal is swapped for one reached later in their episode."""


class Hindsight(Guide):
    def __init__(self, settings: HindsightSettings, context: Context) -> None:
        context.require_replay("--her")
        environment = context.environment
        if not {ACHIEVED, DESIRED} <= {part.name for part in environment.traits.lineup.only("--her").observation.parts}:
            raise UsageError("--her needs an observation with the keys achieved_goal and desired_goal.")
        if context.spaces.judge:
            raise UsageError("--her would bring the environment's own rewards back into a run with --video-reward.")
        if environment.recipe.action_repeat > 1:
            raise UsageError("--her cannot recompute the rewards of the steps that --action-repeat skips.")
        self._share = settings.her_share
        self._goals = environment.service(GoalProber, "in hindsight relabelling")
        if objection := self._goals.call("objection"):
            self.close()
            raise UsageError(f"--her cannot be used on {environment.recipe.env}: {objection}.")

    def transform(self, draw: Draw, generator: np.random.Generator) -> None:
        rows, ring = draw.rows, draw.ring
        chosen = generator.random(len(rows)) < self._share
        ahead = generator.integers(1, np.maximum(ring.rows_left(draw.places), 1) + 1)
        goals = ring.field(ACHIEVED, draw.places + ahead * ring.streams)
        changed = draw.own_episode() & chosen[:, None]
        rows[DESIRED][changed] = goals[np.nonzero(changed)[0]]
        draw.forget_notes(changed)

        repaid = changed & draw.paid()
        if repaid.any():
            rewards, ended = self._goals.call("outcomes", rows[ACHIEVED][repaid], rows[DESIRED][repaid])
            rows["reward"][repaid] = rewards
            if ended is not None:
                rows["terminal"][repaid] = ended

    def close(self) -> None:
        self._goals.close()


class GoalProber(Prober):
    """Runs in a worker, beside a copy of the environment."""

    def objection(self) -> str | None:
        """Relabelled rewards are wrong unless the goals alone give the real ones."""
        copy = self.start(0)
        if not copy.env.has_wrapper_attr("compute_reward"):
            return "it has no method compute_reward(achieved_goal, desired_goal, info)"
        generator = np.random.default_rng(0)
        for _ in range(TRIAL_STEPS):
            before = copy.total
            copy.take(copy.random_action(generator))
            goals = (np.stack([copy.seats[0].observation[key]] * 2) for key in ("achieved_goal", "desired_goal"))
            try:
                reward = self._outcomes(*goals)[0][0]
            except Exception as error:
                return f"compute_reward must take batches of goals and need nothing from info, but {summary(error)}"
            if not np.isclose(reward, copy.total - before, atol=1e-4):
                return f"step paid {copy.total - before:g} where compute_reward gives {reward:g}"
            if not copy.running:
                break
        return None

    def outcomes(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if self.env is None:
            self.start(0)
        try:
            return self._outcomes(achieved, desired)
        except Exception:
            self.close()
            raise

    def _outcomes(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        env: Any = self.env
        self.heartbeat.mark(0, Phase.STEP, 0)
        arguments: tuple = (achieved, desired, [{}] * len(achieved))
        rewards = np.asarray(env.get_wrapper_attr("compute_reward")(*arguments), np.float32).reshape(len(achieved))
        if not np.isfinite(rewards).all():
            raise ValueError("compute_reward gave a number that is not finite")
        if not env.has_wrapper_attr("compute_terminated"):
            return rewards, None
        terminated = env.get_wrapper_attr("compute_terminated")
        ended = np.asarray(terminated(*arguments), bool)
        if ended.size != len(achieved):  # it was written for one pair of goals
            ended = np.array([terminated(*pair, {}) for pair in zip(achieved, desired, strict=True)], bool)
        return rewards, ended.reshape(len(achieved))
