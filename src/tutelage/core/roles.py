"""Roles: the kinds of player in an environment, each with its own spaces and agent."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import gymnasium
import numpy as np

from tutelage.core.actions import ActionSpace, describe_actions
from tutelage.core.errors import UsageError, suggestion
from tutelage.core.extras import GAME_EXTRAS, Extras, merged_extras
from tutelage.core.spaces import Part, Space, describe, describe_observations, map_leaves, with_text_read
from tutelage.util.spelling import option
from tutelage.util.text_encoder import NO_ENCODER, TASK_CODE, same_encoder

SOLO = "agent"
"""The one role of a single-player environment."""

MaskSource = Literal["observation", "info", "method"]
Kind = Literal["solo", "parallel", "turns"]
UNEVEN = "a turn-based game, or a vector environment that does not reset at the next step"
"""What messages call the environments whose streams have gaps."""


def own_mask(observation: gymnasium.Space) -> MaskSource | None:
    """Returns "observation" if an observation space holds the action mask, under the key action_mask."""
    has_mask = isinstance(observation, gymnasium.spaces.Dict) and "action_mask" in observation.spaces
    return "observation" if has_mask else None


@dataclass(frozen=True, eq=False)
class Spaces:
    """A role's observation and action spaces, and where its action mask comes from if it has one."""

    observation: Space
    action: ActionSpace
    mask: MaskSource | None = None
    dt: float | None = None
    """The seconds between two decisions, if the environment keeps time."""
    kind: Kind = "solo"
    """Whether others play too, and how. An agent's defaults may depend on it."""
    has_gaps: bool = False
    """Whether streams advance unevenly, as in a turn-based game, so that padding may end their rollouts."""
    tasks: tuple[str, ...] = ()
    """What an instruction can ask for, if the environment lists that."""

    @classmethod
    def of(cls, observation: gymnasium.Space, action: gymnasium.Space, mask: MaskSource | None = None) -> "Spaces":
        """Returns the spaces for Gymnasium's. A mask is dropped if no action is discrete."""
        actions = ActionSpace(describe_actions(describe(action)))
        return cls(Space(describe_observations(observation), "observation"), actions, mask if actions.choices else None)

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Spaces":
        """Returns the spaces that a `description` stands for."""
        observation = Space(description["observation"], "observation")
        tasks = tuple(description.get("tasks", ()))
        return cls(observation, ActionSpace(description["action"]), description["mask"], description["dt"], tasks=tasks)

    @property
    def description(self) -> dict[str, Any]:
        """The spaces in JSON's terms, as a policy file stores them."""
        spaces = {"observation": self.observation.description, "action": self.action.description}
        tasks = {"tasks": list(self.tasks)} if self.tasks else {}
        return {**spaces, "mask": self.mask, "dt": self.dt, **tasks}

    @property
    def text_encoder(self) -> str | None:
        """The name of the encoder that reads the observation's text, if any is read."""
        return next((part.encoder[0] for part in self.observation.parts if part.encoder), None)

    def reading(self, encoder: str) -> "Spaces":
        """Returns the spaces with any text in the observation read by this encoder."""
        observation = self.observation
        if encoder not in (NO_ENCODER, TASK_CODE):
            description = map_leaves(partial(with_text_read, encoder=encoder), observation.description)
            observation = Space(description, "observation")
        if not observation.parts:
            setting = option("text_encoder", encoder)
            raise UsageError(f"The observation is text alone, so {setting} would leave nothing.")
        return replace(self, observation=observation)

    def read_as(self, stored: "Spaces") -> "Spaces":
        """Returns an environment's spaces as a stored policy reads them, which this version might do otherwise."""
        same_actions = describe_actions(stored.action.description) == self.action.description
        action = stored.action if same_actions else self.action
        return replace(self, observation=self.observation.read_as(stored.observation), action=action)

    @property
    def mask_parts(self) -> list[Part]:
        """The parts of the observation that mask actions, in the order of the action's."""
        if self.mask != "observation":
            return []
        paths = [("action_mask", *part.path) for part in self.action.parts]
        parts = [part for part in self.observation.parts if part.path[0] == "action_mask"]
        return sorted(parts, key=lambda part: [part.path[: len(path)] != path for path in paths])

    @property
    def has_images(self) -> bool:
        """Whether any part of the observation is an image."""
        return bool(self.observation.pictures)

    def mismatch(self, other: "Spaces") -> str | None:
        """Returns why a policy made for these spaces cannot act in the others, or None if it can."""

        def alike(ours: Part, theirs: Part) -> bool:
            if (ours.name, ours.shape, ours.stored_dtype) != (theirs.name, theirs.shape, theirs.stored_dtype):
                return False
            if ours.encoder and theirs.encoder:
                return same_encoder(ours.encoder[1], theirs.encoder[1])
            is_coded = ours.discrete or theirs.discrete or ours.encoder or theirs.encoder
            return not is_coded or str(ours) == str(theirs)

        ours, theirs = self.observation.parts, other.observation.parts
        if len(self.observation.leaves) == len(other.observation.leaves) and len(ours) != len(theirs):
            return "the many parts of its observations are bundled in one and, as in format 1, separate in the other"
        if len(ours) != len(theirs) or not all(map(alike, ours, theirs)):
            return f"its observations are {other.observation}, not {self.observation}"
        if self.action.description != other.action.description:
            return f"its actions are {other.action}, not {self.action}"
        return None


@dataclass(frozen=True, eq=False)
class PlayerSpecs:
    """An environment's players, with their roles and spaces. A copy's actions are one vector, player by player."""

    players: dict[str, str]
    """Each player's role, in the environment's order."""
    spaces: dict[str, Spaces]
    """Each role's spaces."""
    kind: Kind
    extras: Mapping[str, Extras] = field(default_factory=dict)
    """The extras that each role's steps carry from the environment."""

    @classmethod
    def solo(cls, spaces: Spaces) -> "PlayerSpecs":
        """Returns the specs of a single-player environment."""
        return cls({SOLO: SOLO}, {SOLO: spaces}, "solo")

    @classmethod
    def inferred(cls, spaces: dict[str, Spaces], kind: Kind) -> "PlayerSpecs":
        """Returns specs in which players with equal spaces share a role if only a final number tells them apart."""
        stems = {player: re.sub(r"[_-]*\d+$", "", player) or "player" for player in spaces}
        players = {}
        for player, stem in stems.items():
            kin = [other for other in spaces if stems[other] == stem]
            alike = all(spaces[other].description == spaces[kin[0]].description for other in kin)
            players[player] = stem if alike and (stem not in spaces or len(kin) == 1) else player
        return cls(players, {role: spaces[player] for player, role in players.items()}, kind)

    def reading(self, encoder: str) -> "PlayerSpecs":
        """Returns the specs with any text in the observations read by this encoder."""
        return replace(self, spaces={role: spaces.reading(encoder) for role, spaces in self.spaces.items()})

    def read_as(self, stored: Mapping[str, Spaces]) -> "PlayerSpecs":
        """Returns the specs with some roles' spaces read as stored policies read them."""
        spaces = {role: own.read_as(stored[role]) if role in stored else own for role, own in self.spaces.items()}
        return replace(self, spaces=spaces)

    def with_origins(self, origins: Mapping[str, Mapping[str, np.ndarray]]) -> "PlayerSpecs":
        """Returns the specs with origins for some parts of the observations, given by role and part."""
        moved = {role: self.spaces[role].observation.with_origins(by_part) for role, by_part in origins.items()}
        changed = {role: replace(self.spaces[role], observation=space) for role, space in moved.items()}
        return replace(self, spaces=self.spaces | changed)

    def with_extras(self, role: str, extras: Extras) -> "PlayerSpecs":
        """Returns the specs with a role's steps also carrying these extras."""
        return replace(self, extras={**self.extras, role: merged_extras(self.extras.get(role, {}), extras)})

    def extras_of(self, role: str) -> Extras:
        """Returns the extras that a role's steps carry from the environment, including those of a game."""
        return {**self.extras.get(role, {}), **(GAME_EXTRAS if self.is_game else {})}

    @property
    def is_game(self) -> bool:
        """Whether the environment is a multi-agent one."""
        return self.kind != "solo"

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Each player's slice of a copy's action vector."""
        edges = [0, *itertools.accumulate(self.spaces_of(player).action.size for player in self.players)]
        return {player: slice(edges[index], edges[index + 1]) for index, player in enumerate(self.players)}

    @property
    def action_size(self) -> int:
        """The length of a copy's action vector."""
        return max(columns.stop for columns in self.columns.values())

    @cached_property
    def peers(self) -> np.ndarray:
        """The matrix from rewards to each player's peers' mean: the rest of its role, or else all other players."""
        roles = np.array(list(self.players.values()))
        others = ~np.eye(len(roles), dtype=bool)
        kin = others & (roles[:, None] == roles)
        counted = np.where(kin.any(0), kin, others)
        return (counted / np.maximum(counted.sum(0), 1)).astype(np.float32)

    def members(self, role: str) -> tuple[str, ...]:
        """Returns the players that have a role."""
        return tuple(player for player, player_role in self.players.items() if player_role == role)

    def indices_in_role(self, players: Sequence[str]) -> list[int]:
        """Returns the indices of some players of one role among all of that role."""
        members = self.members(self.players[players[0]])
        return [members.index(player) for player in players]

    def spaces_of(self, player: str) -> Spaces:
        """Returns a player's spaces."""
        return self.spaces[self.players[player]]

    def named(self, name: str) -> tuple[str, ...]:
        """Returns the players that the name of a role or of a player stands for."""
        if not self.is_game:
            raise UsageError(f"{option('roles')} is for environments with several players, and this has one.")
        if name not in self.spaces and name not in self.players:
            raise UsageError(
                f"There is no role or player {name}.{suggestion(name, [*self.spaces, *self.players])} "
                f"The roles are {', '.join(self.spaces)}, and the players {', '.join(self.players)}."
            )
        return self.members(name) or (name,)

    def only(self, what: str) -> Spaces:
        """Returns the only player's spaces. In a game, raises a UsageError saying that `what` needs one player."""
        if self.is_game:
            raise UsageError(f"{what} needs an environment with one player.")
        return self.spaces[SOLO]

    def mismatch(self, other: "PlayerSpecs") -> str | None:
        """Returns why policies made for these players cannot play as the others, or None if they can."""
        if (self.players, self.kind) != (other.players, other.kind):
            ours, theirs = (f"{', '.join(specs.players)} ({specs.kind})" for specs in (self, other))
            return f"its players are {theirs}, not {ours}"
        reasons = (spaces.mismatch(other.spaces[role]) for role, spaces in self.spaces.items())
        return next(filter(None, reasons), None)
