"""What a compiled world with several players is."""

from collections.abc import Mapping
from typing import NamedTuple

import gymnasium

from tutelage.worlds.world import World


class Players(NamedTuple):
    number: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space


class Game(World):
    """All players act at once, from the episode's start to its end.

    Observations, actions, rewards and what scripts return are dicts by role, whose arrays have a first axis for the
    role's players. A key of the info that starts with a player's name and a slash is that player's own.
    """

    roles: Mapping[str, Players]

    @property
    def players(self) -> dict[str, tuple[str, int]]:
        """Each player's role and place in it."""
        return {
            f"{role}_{seat}" if players.number > 1 else role: (role, seat)
            for role, players in self.roles.items()
            for seat in range(players.number)
        }
