"""A user's briefing, checked and put to work on batches."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tutelage.core.actions import ActionSpace
from tutelage.core.briefing import Assessment, Briefing
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.roles import Spaces
from tutelage.guides.teacher.teachers import call_user_code, observations
from tutelage.util.code import Code
from tutelage.util.spelling import option

LONGEST_SITUATION = 100_000


class BatchedBriefing:
    idle: np.ndarray | None = None

    def __init__(self, code: Code, spaces: Spaces) -> None:
        briefing = code.load()
        if not isinstance(briefing, Briefing):
            kind = type(briefing).__name__
            raise UsageError(f"{option('briefing')} must name a tutelage.Briefing, but {code} is a {kind}.")
        self.task, self.table = briefing.task, briefing.table
        self._describe = briefing.describe
        self._spaces = spaces
        self._skills = _skills_of(briefing, spaces.action)
        self.skills = list(self._skills)
        for situation, plans in self.table.items():
            for plan, weight in plans.items():
                if not (isinstance(plan, tuple) and set(plan) <= set(self.skills) and 0 < weight < np.inf):
                    raise UsageError(
                        f"The briefing's table has {plan!r}: {weight!r} for {situation!r}. A plan is a tuple of "
                        f"skills ({', '.join(self.skills)}), and its weight is above 0."
                    )

    def assess(self, arrays: Mapping[str, np.ndarray], wanted: np.ndarray) -> Assessment:
        def observations_in(rows: np.ndarray) -> Any:
            return observations(self._spaces.observation, {name: values[rows] for name, values in arrays.items()})

        def suggest(skill: str, rows: np.ndarray) -> np.ndarray:
            return np.stack([self._action(skill, observation) for observation in observations_in(rows)])

        numbers: dict[str, int] = {}
        which = np.zeros(len(wanted), int)
        which[wanted] = [numbers.setdefault(self._situation(seen), len(numbers)) for seen in observations_in(wanted)]
        return Assessment(list(numbers), which, suggest)

    def _situation(self, observation: Any) -> str:
        text = call_user_code(self._describe, observation, "The briefing's describe")
        if not isinstance(text, str) or len(text) > LONGEST_SITUATION:
            wanted = f"text of at most {LONGEST_SITUATION:,} characters"
            raise UsageError(f"describe must return {wanted}, not {text!r:.80}.")
        return text

    def _action(self, skill: str, observation: Any) -> np.ndarray:
        space = self._spaces.action
        action = call_user_code(self._skills[skill], observation, f"The skill {skill!r}")
        try:
            return np.full(space.size, np.nan, np.float32) if action is None else space.encode(action)
        except ContractError as error:
            raise UsageError(f"The skill {skill!r} returned an action that does not fit: {error}.") from None


def _skills_of(briefing: Briefing, space: ActionSpace) -> dict[str, Callable[[Any], Any]]:
    names = briefing.actions
    if names and not (space.is_one_choice and not isinstance(names, str) and len(names) == space.choices[0]):
        raise UsageError(f"The briefing's actions must be a name for each option of one Discrete choice, here {space}.")
    all_names = [*names, *briefing.skills]
    if (
        not all_names
        or len(set(all_names)) < len(all_names)
        or not all(isinstance(name, str) and name for name in all_names)
    ):
        raise UsageError("The briefing needs `actions`, a name for each action, or `skills`, and no name twice.")
    actions = space.decode(np.arange(len(names), dtype=np.float32)[:, None]) if names else []
    return {name: _always(action) for name, action in zip(names, actions, strict=True)} | dict(briefing.skills)


def _always(action: Any) -> Callable[[Any], Any]:
    return lambda _: action
