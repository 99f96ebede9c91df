"""Steps and rollouts: what collectors make and agents learn from."""

from typing import Any, NamedTuple

Array = Any
"""A NumPy array on the host, or a JAX array inside compiled code."""

Tree = Any
"""Arrays nested in tuples, dicts and modules."""


class Step(NamedTuple):
    """One row of a player's stream. An episode's final observation is a row of its own."""

    observation: dict[str, Array]
    reward: Array
    """The raw reward that led to this observation."""
    first: Array
    last: Array
    terminal: Array
    """A true ending, after which nothing is worth anything. A time limit is `last` but not `terminal`."""
    valid: Array
    """False for padding."""
    mask: Array
    """Which options of the discrete choices are allowed; None if all always are."""
    extras: dict[str, Array] | None = None
    """Whatever else the step carries, such as a teacher's label (see `core.extras`)."""


class Rollout(NamedTuple):
    """Arrays shaped (time, stream, ...). The last of the T+1 steps is the next rollout's first."""

    steps: Step
    actions: Array
    memory: Tree
    """What the actor remembered just before the first step."""
    weights: Array | None = None
    """From prioritised replay: how much each stream should count, to undo the bias of its sampling."""

    def with_extras(self, extras: dict[str, Array]) -> "Rollout":
        """The rollout with these extras added to its steps."""
        return self._replace(steps=self.steps._replace(extras=(self.steps.extras or {}) | extras or None))


class Transitions(NamedTuple):
    """What became of each of a rollout's T actions."""

    reward: Array
    terminal: Array
    valid: Array
    """False where the two rows are not a step of one episode."""


def transitions(steps: Step) -> Transitions:
    # A `first` row with no `last` before it follows an episode that a fault cut short.
    valid = steps.valid[:-1] & steps.valid[1:] & ~steps.last[:-1] & ~steps.first[1:]
    return Transitions(steps.reward[1:] * valid, steps.terminal[1:] & valid, valid)
