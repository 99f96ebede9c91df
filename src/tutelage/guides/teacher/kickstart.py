"""The guide: the teacher labels the student's own steps, and a loss towards those labels fades to zero."""

from pathlib import Path
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import model_validator

from tutelage.core.distributions import Distribution, choice_table
from tutelage.core.guidance import Term
from tutelage.core.rollout import ARRIVED_BY, Rollout, Step, Tree, transitions
from tutelage.core.settings import AnyCase, Count, OrAuto, Positive
from tutelage.core.statistics import masked_mean
from tutelage.guides.guide import Guide, GuideContext, Turn
from tutelage.guides.teacher import labels
from tutelage.guides.teacher.choice import TeacherChoice
from tutelage.guides.teacher.factory import make_teacher

AGREES_WITHIN = 0.2
"""For a continuous entry, whose range is 2 wide."""


class KickstartSettings(TeacherChoice):
    teacher_weight: Positive = 1.0
    """Weight of the teacher's loss at the start."""
    teacher_steps: OrAuto[Count] = None
    """Steps over which that weight fades to zero; auto is a quarter of --schedule-steps."""
    teacher_labels: Annotated[Literal["soft", "hard"], AnyCase] = "soft"
    """Learn the teacher's probabilities, or one action drawn from them."""

    @model_validator(mode="after")
    def _nothing_goes_unused(self) -> "KickstartSettings":
        tables = getattr(self, "roles", {}).values()  # a run's settings extend these
        teachers = {str(self.teacher), *(str(table.get("teacher")) for table in tables)}
        if "llm" not in teachers and (self.llm_url or self.llm_model or self.llm_offline):
            raise ValueError("The --llm options have no effect without --teacher llm.")
        if not teachers & {"llm", "planner"} and self.briefing:
            raise ValueError("--briefing has no effect without --teacher llm or --teacher planner.")
        return self


class Kickstart(Guide):
    reads_text = True

    def __init__(self, settings: KickstartSettings, context: GuideContext) -> None:
        self._settings, self._space, self._streams = settings, context.spaces.action, context.agent.envs
        self._steps = settings.teacher_steps or max(context.schedule_steps // 4, 1)
        self._fading = context.schedule_steps / self._steps
        teachers = context.shared.setdefault("teachers", [])
        self._teacher = make_teacher(
            settings, context.spaces, context.factory, context.open_policy, teachers, context.folder
        )
        teachers.append(self._teacher)
        self.notes = {
            "label": jax.ShapeDtypeStruct(labels.unlabelled(self._space).shape, np.float32),
            "labelled": jax.ShapeDtypeStruct((), bool),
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
            steps = steps._replace(notes=(steps.notes or {}) | {ARRIVED_BY: actions[:-1]})
            memory, said, _ = self._teacher.advise(memory, steps, acted, turn.steps)
            state = memory, actions[-1]
            advice[:-1] = labels.within_mask(self._space, said, steps.mask)
            if self._settings.teacher_labels == "hard":
                advice = labels.hardened(self._space, advice, np.random.default_rng(turn.key))
            metrics["teacher/labelled"] = float(np.isfinite(advice[..., 0]).sum() / max(acted.sum(), 1))
        notes = (rollout.steps.notes or {}) | {"label": np.nan_to_num(advice), "labelled": np.isfinite(advice[..., 0])}
        return state, rollout._replace(steps=rollout.steps._replace(notes=notes)), metrics

    def _loss(self, student: Distribution, steps: Step, valid: Array, progress: Array) -> Term:
        """Cross-entropy for each choice, and squared error for each continuous entry."""
        assert steps.notes is not None
        settings, choices = self._settings, self._space.choices
        chances, entries = jnp.split(steps.notes["label"], [sum(choices)], -1)
        chances = jnp.maximum(choice_table(chances, choices, None), 0)
        errors = student.mean - entries
        losses = (errors**2).sum(-1) - (chances * jax.nn.log_softmax(student.logits)).sum((-2, -1))

        favoured = (chances == chances.max(-1, keepdims=True)) & (
            student.logits == student.logits.max(-1, keepdims=True)
        )
        agrees = favoured.any(-1).all(-1) & (abs(errors) <= AGREES_WITHIN).all(-1)
        labelled = valid & steps.notes["labelled"]
        left = jnp.maximum(1 - progress * self._fading, 0)
        weight = settings.teacher_weight * left**2
        measured = {"teacher/loss": losses, "teacher/agreement": agrees}
        return weight * masked_mean(losses * labelled, valid), {"teacher/weight": weight} | {
            name: jnp.where(labelled.any(), masked_mean(values, labelled), jnp.nan) for name, values in measured.items()
        }
