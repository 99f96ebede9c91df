"""The base class of compiled multi-agent environments."""

from collections.abc import Mapping
from typing import NamedTuple

import gymnasium

from tutelage.worlds.world import World


class Players(NamedTuple):
    """The players that share a role."""

    number: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space


class Game(World):
    """A world in which several players all act at once, from the episode's start to its end.

    Observations, actions, rewards and what scripts return are dicts by role, whose arrays have a first axis for the
    role's players. A key of the info that starts with a player's name and a slash is that player's own.
    """

    roles: Mapping[str, Players]

    @property
    def players(self) -> dict[str, tuple[str, int]]:
        """Each player's role, and its slot among that role's players."""
        return {
            f"{role}_{slot}" if players.number > 1 else role: (role, slot)
            for role, players in self.roles.items()
            for slot in range(players.number)
        }
