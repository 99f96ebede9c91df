"""Steps and rollouts: what sources make and agents learn from."""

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
    """Whether the state is terminal, with no value to bootstrap from. A truncation is `last` but not `terminal`."""
    valid: Array
    """False for padding."""
    mask: Array
    """The action mask: which options of the discrete choices are allowed. None if all always are."""
    extras: dict[str, Array] | None = None
    """Whatever else the step carries, such as a teacher's label (see `core.extras`)."""


class Rollout(NamedTuple):
    """T actions and T+1 steps of each stream, shaped (time, stream, ...). The last step is the next rollout's first."""

    steps: Step
    actions: Array
    memory: Tree
    """What the actor remembered just before the first step."""
    weights: Array | None = None
    """Each stream's importance weight, which undoes the bias of prioritised replay."""

    def with_extras(self, extras: dict[str, Array]) -> "Rollout":
        """Returns the rollout with these extras added to its steps."""
        return self._replace(steps=self.steps._replace(extras=(self.steps.extras or {}) | extras or None))


class Transitions(NamedTuple):
    """The outcome of each of a rollout's T actions, shaped (time, stream)."""

    reward: Array
    terminal: Array
    valid: Array
    """False where the two rows are not a step of one episode."""


def transitions(steps: Step) -> Transitions:
    """Returns the T transitions between T+1 steps. Those that are not valid have no reward and are not terminal."""
    # A `first` row with no `last` before it follows an episode that a fault cut short.
    valid = steps.valid[:-1] & steps.valid[1:] & ~steps.last[:-1] & ~steps.first[1:]
    return Transitions(steps.reward[1:] * valid, steps.terminal[1:] & valid, valid)
