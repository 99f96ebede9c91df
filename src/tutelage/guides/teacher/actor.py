"""A teacher at the controls, for `eval teacher` and `watch teacher`."""

from typing import Any

import jax
import numpy as np

from tutelage.core.actions import ActionSpace
from tutelage.core.rollout import Array, Step, Tree
from tutelage.guides.teacher import labels
from tutelage.guides.teacher.teachers import Teacher


class TeacherActor:
    """Samples each action from the teacher's label, or at random where it has none."""

    def __init__(self, teacher: Teacher, space: ActionSpace) -> None:
        self.teacher = teacher
        self._space = space
        self.remarks: list[str] = []
        """For each stream, why it took its latest action."""
        self.calls = 0

    def initial_memory(self, streams: int) -> Tree:
        return self.teacher.initial_memory(streams)

    def __call__(self, weights: Any, memory: Tree, step: Step, key: Array) -> tuple[Tree, np.ndarray]:
        generator = np.random.default_rng(key)
        acting = step.valid & ~step.last
        advice = self.teacher.advise(memory, jax.tree.map(lambda values: values[None], step), acting[None], self.calls)
        self.calls += int(acting.sum())
        allowed = labels.within_mask(self._space, advice.labels[0], step.mask)
        actions = labels.sample_actions(self._space, allowed, generator)
        self.remarks = [advice.remark(row, action) if acting[row] else "" for row, action in enumerate(actions)]
        for stream in np.flatnonzero(np.isnan(actions[:, 0]) & acting):
            actions[stream] = self._space.random(generator, None if step.mask is None else step.mask[stream])
        return advice.memory, np.nan_to_num(actions)
