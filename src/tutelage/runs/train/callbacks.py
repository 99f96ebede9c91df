"""What a callback is given."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from tutelage.runs.policy.policy import Policy
from tutelage.runs.policy.policy_set import PolicySet


class Report:
    """A row of metrics that is about to be written."""

    def __init__(self, row: dict[str, float], folder: Path, policies: PolicySet) -> None:
        self.step = policies.step
        self.folder = folder
        self.metrics: Mapping[str, float] = MappingProxyType(row)
        self.stopped = False
        self._row = row
        self._policy_set = policies
        self._policies: dict[str | None, Policy] = {}

    @property
    def policy(self) -> Policy:
        return self.policy_of(None)

    def policy_of(self, player: str | None) -> Policy:
        """Returns a player's policy: the same one at every call, so that it keeps its memory."""
        if player not in self._policies:
            self._policies[player] = Policy(self._policy_set, player=player)
        return self._policies[player]

    def log(self, name: str, value: float) -> None:
        """Adds a number to the row."""
        if name in ("step", "format"):
            raise ValueError(f"{name} is Tutelage's own; log it under another name")
        self._row[str(name)] = float(value)

    def stop(self) -> None:
        """Saves the run and ends training. It can be resumed."""
        self.stopped = True
