"""The planning teacher of Zhou et al. (2024): a situation has plans, and each plan votes for an action."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tutelage.core.actions import ActionSpace
from tutelage.core.briefing import Plan, Planning, Suggest, Table
from tutelage.core.rollout import Step
from tutelage.guides.teacher import labels
from tutelage.guides.teacher.teachers import Advice, Teacher, observation_arrays


class Vote(NamedTuple):
    """A plan's actions, in those rows of its situation where it has one."""

    plan: Plan
    weight: float
    rows: np.ndarray
    actions: np.ndarray


class Planner(Teacher):
    """A teacher that looks its plans up in a table, and averages their actions by weight."""

    def __init__(self, planning: Planning, space: ActionSpace) -> None:
        self.planning = planning
        self.space = space

    def plans(self, situations: Sequence[str], run_steps: int) -> Table:
        """Returns the weighted plans of each situation. One that is missing from the result gets no label."""
        return self.planning.table

    def advise(self, memory: None, steps: Step, wanted: np.ndarray, run_steps: int) -> Advice:
        arrays = observation_arrays(steps)
        flat = {name: values.reshape(wanted.size, *values.shape[2:]) for name, values in arrays.items()}
        is_wanted = wanted.ravel()
        situations, which, suggest = self.planning.assess(flat, is_wanted)
        rows = {index: np.flatnonzero(is_wanted & (which == index)) for index in np.unique(which[is_wanted])}
        table = self.plans([situations[index] for index in rows], run_steps)
        votes = {index: list(self._votes(table.get(situations[index], {}), rows[index], suggest)) for index in rows}

        sums = np.zeros_like(labels.unlabelled(self.space, wanted.size))
        weights = np.zeros((wanted.size, 1), np.float32)
        for vote in itertools.chain(*votes.values()):
            sums[vote.rows] += vote.weight * labels.of_actions(self.space, vote.actions)
            weights[vote.rows] += vote.weight

        def remark(row: int, action: np.ndarray) -> str:
            def distance(vote: Vote) -> tuple[float, float]:
                return abs(vote.actions[vote.rows == row] - action).sum(), -vote.weight

            best = min((vote for vote in votes[which[row]] if row in vote.rows), key=distance, default=None)
            return f"{situations[which[row]]}\nPlan: {', '.join(best.plan) if best else 'none'}"

        return Advice(None, (sums / np.where(weights > 0, weights, np.nan)).reshape(*wanted.shape, -1), remark)

    def _votes(self, plans: Mapping[Plan, float], rows: np.ndarray, suggest: Suggest) -> Iterator[Vote]:
        suggestion = functools.cache(lambda skill: suggest(skill, rows))
        for plan, weight in plans.items():
            actions = np.full((len(rows), self.space.size), np.nan, np.float32)
            for skill in plan:
                if np.isnan(actions).any():
                    actions = np.where(np.isnan(actions), suggestion(skill), actions)
            if self.planning.idle is not None:
                actions = np.where(np.isnan(actions), self.planning.idle, actions)
            has_action = ~np.isnan(actions).any(1)
            yield Vote(plan, weight, rows[has_action], actions[has_action])
