"""The kickstarting guide: the teacher labels the student's own steps, and a loss towards those labels fades to zero."""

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
"""The error within which a continuous entry, whose range is 2 wide, agrees with the teacher's."""


class Kickstart(Guide):
    def __init__(self, settings: KickstartSettings, context: GuideContext) -> None:
        self._settings = settings
        self._space = context.spaces.action
        self._streams = context.agent.envs
        self._fade_steps = settings.teacher_steps or max(context.schedule_steps // 4, 1)
        self._fade_rate = context.schedule_steps / self._fade_steps
        teachers = context.shared.setdefault("teachers", [])
        self._teacher = make_teacher(
            settings, context.spaces, context.factory, context.open_policy, teachers, context.folder
        )
        teachers.append(self._teacher)
        label = Extra(shape=labels.unlabelled(self._space).shape)
        self.extras = {"label": label, "labelled": Extra(dtype="bool"), **text_extras(context.spaces.observation)}
        self.policy_loss = self._loss

    def initial_state(self) -> Tree:
        return self._teacher.initial_memory(self._streams), np.zeros((self._streams, self._space.size), np.float32)

    def start(self, folder: Path) -> None:
        self._teacher.start(folder)

    def totals(self, steps: int) -> dict[str, float]:
        return self._teacher.totals(steps)

    def annotate(self, state: Tree, rollout: Rollout, turn: Turn) -> tuple[Tree, Rollout, dict[str, float]]:
        advice = labels.unlabelled(self._space, *rollout.steps.valid.shape)
        metrics = {}
        if turn.steps < self._fade_steps:
            steps = jax.device_get(rollout.steps)
            acted = transitions(steps).valid
            steps = jax.tree.map(lambda values: values[:-1], steps)
            # A rollout's first row was reached by the last action of the one before.
            memory, previous_action = state
            actions = np.concatenate([previous_action[None], rollout.actions])
            steps = steps._replace(extras=(steps.extras or {}) | {ARRIVED_BY: actions[:-1]})
            memory, unmasked, _ = self._teacher.advise(memory, steps, acted, turn.steps)
            state = memory, actions[-1]
            advice[:-1] = labels.within_mask(self._space, unmasked, steps.mask)
            if self._settings.teacher_labels == "hard":
                advice = labels.hardened(self._space, advice, np.random.default_rng(turn.key))
            metrics["teacher/labelled"] = float(np.isfinite(advice[..., 0]).sum() / max(acted.sum(), 1))
        extras = {"label": np.nan_to_num(advice), "labelled": np.isfinite(advice[..., 0])}
        return state, rollout.with_extras(extras), metrics

    def _loss(self, student: Distribution, steps: Step, valid: Array, progress: Array) -> Term:
        """Returns the distillation loss: cross-entropy for each choice, and squared error for each continuous entry."""
        assert steps.extras is not None
        choices = self._space.choices
        probs, entries = jnp.split(steps.extras["label"], [sum(choices)], -1)
        probs = jnp.maximum(choice_table(probs, choices, None), 0)
        errors = student.mean - entries
        losses = (errors**2).sum(-1) - (probs * jax.nn.log_softmax(student.logits)).sum((-2, -1))

        teacher_best = probs == probs.max(-1, keepdims=True)
        student_best = student.logits == student.logits.max(-1, keepdims=True)
        agrees = (teacher_best & student_best).any(-1).all(-1) & (abs(errors) <= AGREES_WITHIN).all(-1)
        labelled = valid & steps.extras["labelled"]
        weight = self._settings.teacher_weight * jnp.maximum(1 - progress * self._fade_rate, 0) ** 2
        metrics = {"teacher/weight": weight}
        for name, values in (("teacher/loss", losses), ("teacher/agreement", agrees)):
            metrics[name] = jnp.where(labelled.any(), masked_mean(values, labelled), jnp.nan)
        return weight * masked_mean(losses * labelled, valid), metrics
