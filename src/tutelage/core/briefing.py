"""What a planning teacher is told: the task, the situation as a sentence, and the skills that plans are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

Plan = tuple[str, ...]
"""The names of skills. The first of them that has something to do gives the action."""

Table = Mapping[str, Mapping[Plan, float]]
"""For each situation, how often each plan is chosen."""

Suggest = Callable[[str, np.ndarray], np.ndarray]
"""A skill's actions, as an agent's vectors, for some rows of one situation. NaN where it has none."""


@dataclass(frozen=True)
class Briefing:
    """A description of an environment that lets `--teacher llm` plan in it. Give `actions` or `skills`, or both."""

    task: str
    """The goal and the rules, in plain words."""
    describe: Callable[[Any], str]
    """Returns an observation's situation as text. Each distinct text costs queries, so leave out what is irrelevant."""
    actions: Sequence[str] = ()
    """A name for each action of a Discrete space, in order. Each is a skill that takes its action."""
    skills: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """By name, functions of an observation that return an action, or None when they have nothing left to do."""
    table: Table = field(default_factory=dict)
    """Plans written beforehand, for `--teacher planner`."""


class Assessment(NamedTuple):
    """A batch of observations as a planner sees them."""

    situations: list[str]
    which: np.ndarray
    """For each observation, the index of its situation."""
    suggest: Suggest


class Planning(Protocol):
    """A briefing that works on batches."""

    task: str
    skills: list[str]
    table: Table
    idle: np.ndarray | None
    """What a plan does when none of its skills has an action. Without it, such a plan has no say."""

    def assess(self, observations: Mapping[str, np.ndarray], wanted: np.ndarray) -> Assessment:
        """Returns the situations in a batch of observations. Only the rows that are `wanted` need to be right."""
