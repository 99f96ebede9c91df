"""The guide: the teacher labels the student's own steps, and a loss towards those labels fades to zero."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.distributions import Distribution, choice_table
from tutelage.core.extras import ARRIVED_BY, Extra
from tutelage.core.guidance import Term
from tutelage.core.rollout import Rollout, Step, Tree, transitions
from tutelage.core.statistics import masked_mean
from tutelage.envs.extras import text_extras
from tutelage.guides.guide import Guide, GuideContext, Turn
from tutelage.guides.teacher import labels
from tutelage.guides.teacher.choice import KickstartSettings
from tutelage.guides.teacher.factory import make_teacher

AGREES_WITHIN = 0.2
"""For a continuous entry, whose range is 2 wide."""


class Kickstart(Guide):
    def __init__(self, settings: KickstartSettings, context: GuideContext) -> None:
        self._settings, self._space, self._streams = settings, context.spaces.action, context.agent.envs
        self._steps = settings.teacher_steps or max(context.schedule_steps // 4, 1)
        self._fading = context.schedule_steps / self._steps
        teachers = context.shared.setdefault("teachers", [])
        self._teacher = make_teacher(
            settings, context.spaces, context.factory, context.open_policy, teachers, context.folder
        )
        teachers.append(self._teacher)
        self.extras = {
            "label": Extra(shape=labels.unlabelled(self._space).shape),
            "labelled": Extra(dtype="bool"),
            **text_extras(context.spaces.observation),
        }
        self.policy_loss = self._loss

    def initial_state(self) -> Tree:
        return self._teacher.initial_memory(self._streams), np.zeros((self._streams, self._space.size), np.float32)

    def start(self, folder: Path) -> None:
        self._teacher.start(folder)

    def totals(self, steps: int) -> dict[str, float]:
        return self._teacher.totals(steps)

    def annotate(self, state: Tree, rollout: Rollout, turn: Turn) -> tuple[Tree, Rollout, dict[str, float]]:
        advice, metrics = labels.unlabelled(self._space, *rollout.steps.valid.shape), {}
        if turn.steps < self._steps:
            steps = jax.device_get(rollout.steps)
            acted, steps = transitions(steps).valid, jax.tree.map(lambda values: values[:-1], steps)
            # A rollout's first row was reached by the last action of the one before.
            memory, before = state
            actions = np.concatenate([before[None], rollout.actions])
            steps = steps._replace(extras=(steps.extras or {}) | {ARRIVED_BY: actions[:-1]})
            memory, said, _ = self._teacher.advise(memory, steps, acted, turn.steps)
            state = memory, actions[-1]
            advice[:-1] = labels.within_mask(self._space, said, steps.mask)
            if self._settings.teacher_labels == "hard":
                advice = labels.hardened(self._space, advice, np.random.default_rng(turn.key))
            metrics["teacher/labelled"] = float(np.isfinite(advice[..., 0]).sum() / max(acted.sum(), 1))
        extras = (rollout.steps.extras or {}) | {
            "label": np.nan_to_num(advice),
            "labelled": np.isfinite(advice[..., 0]),
        }
        return state, rollout._replace(steps=rollout.steps._replace(extras=extras)), metrics

    def _loss(self, student: Distribution, steps: Step, valid: Array, progress: Array) -> Term:
        """Cross-entropy for each choice, and squared error for each continuous entry."""
        assert steps.extras is not None
        settings, choices = self._settings, self._space.choices
        chances, entries = jnp.split(steps.extras["label"], [sum(choices)], -1)
        chances = jnp.maximum(choice_table(chances, choices, None), 0)
        errors = student.mean - entries
        losses = (errors**2).sum(-1) - (chances * jax.nn.log_softmax(student.logits)).sum((-2, -1))

        favoured = (chances == chances.max(-1, keepdims=True)) & (
            student.logits == student.logits.max(-1, keepdims=True)
        )
        agrees = favoured.any(-1).all(-1) & (abs(errors) <= AGREES_WITHIN).all(-1)
        labelled = valid & steps.extras["labelled"]
        left = jnp.maximum(1 - progress * self._fading, 0)
        weight = settings.teacher_weight * left**2
        measured = {"teacher/loss": losses, "teacher/agreement": agrees}
        return weight * masked_mean(losses * labelled, valid), {"teacher/weight": weight} | {
            name: jnp.where(labelled.any(), masked_mean(values, labelled), jnp.nan) for name, values in measured.items()
        }
