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
from tutelage.util.text_encoder import NO_ENCODER, TASK_CODE, same_encoder

SOLO = "agent"
"""The one role of a single-player environment."""

MaskSource = Literal["observation", "info", "method"]
Kind = Literal["solo", "parallel", "turns"]


def own_mask(observation: gymnasium.Space) -> MaskSource | None:
    return (
        "observation"
        if isinstance(observation, gymnasium.spaces.Dict) and "action_mask" in observation.spaces
        else None
    )


@dataclass(frozen=True, eq=False)
class Spaces:
    """What a role sees and does, and where its action mask comes from if it has one."""

    observation: Space
    action: ActionSpace
    mask: MaskSource | None = None
    dt: float | None = None
    """The seconds between two decisions, if the environment keeps time."""
    kind: Kind = "solo"
    """For an agent's defaults: whether others play too, and how."""
    tasks: tuple[str, ...] = ()
    """What an instruction can ask for, if the environment lists that."""

    @classmethod
    def of(cls, observation: gymnasium.Space, action: gymnasium.Space, mask: MaskSource | None = None) -> "Spaces":
        actions = ActionSpace(describe_actions(describe(action)))
        return cls(Space(describe_observations(observation), "observation"), actions, mask if actions.choices else None)

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Spaces":
        observation = Space(description["observation"], "observation")
        action, tasks = ActionSpace(description["action"]), tuple(description.get("tasks", ()))
        return cls(observation, action, description["mask"], description["dt"], tasks=tasks)

    @property
    def description(self) -> dict[str, Any]:
        return {
            "observation": self.observation.description,
            "action": self.action.description,
            "mask": self.mask,
            "dt": self.dt,
            **({"tasks": list(self.tasks)} if self.tasks else {}),
        }

    @property
    def text_encoder(self) -> str | None:
        return next((part.encoder[0] for part in self.observation.parts if part.encoder), None)

    def reading(self, encoder: str) -> "Spaces":
        observation = self.observation
        if encoder not in (NO_ENCODER, TASK_CODE):
            observation = Space(
                map_leaves(partial(with_text_read, encoder=encoder), observation.description), "observation"
            )
        if not observation.parts:
            raise UsageError(f"The observation is text alone, so --text-encoder {encoder} would leave nothing.")
        return replace(self, observation=observation)

    def read_as(self, stored: "Spaces") -> "Spaces":
        """An environment's spaces as a stored policy reads them, which this version might do in another way."""
        same_actions = describe_actions(stored.action.description) == self.action.description
        action = stored.action if same_actions else self.action
        observation = self.observation.read_as(stored.observation)
        return replace(self, observation=observation, action=action)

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
        return bool(self.observation.pictures)

    def mismatch(self, other: "Spaces") -> str | None:
        """Why a policy made for these spaces cannot act in the others, if it cannot."""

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
    """Who plays. The actions of one copy are one vector, with each player's columns in turn."""

    players: dict[str, str]
    """Each player's role, in the environment's order."""
    spaces: dict[str, Spaces]
    """By role."""
    kind: Kind
    extras: Mapping[str, Extras] = field(default_factory=dict)
    """By role, what its steps carry from the environment."""

    @classmethod
    def solo(cls, spaces: Spaces) -> "PlayerSpecs":
        return cls({SOLO: SOLO}, {SOLO: spaces}, "solo")

    @classmethod
    def inferred(cls, spaces: dict[str, Spaces], kind: Kind) -> "PlayerSpecs":
        """Players share a role if their names differ only in a final number, and all of those have equal spaces."""
        stems = {player: re.sub(r"[_-]*\d+$", "", player) or "player" for player in spaces}
        players = {}
        for player, stem in stems.items():
            kin = [other for other in spaces if stems[other] == stem]
            alike = all(spaces[other].description == spaces[kin[0]].description for other in kin)
            players[player] = stem if alike and (stem not in spaces or len(kin) == 1) else player
        return cls(players, {role: spaces[player] for player, role in players.items()}, kind)

    def reading(self, encoder: str) -> "PlayerSpecs":
        return replace(self, spaces={role: spaces.reading(encoder) for role, spaces in self.spaces.items()})

    def read_as(self, stored: Mapping[str, Spaces]) -> "PlayerSpecs":
        """With the spaces of some roles read as they are in these."""
        spaces = {role: own.read_as(stored[role]) if role in stored else own for role, own in self.spaces.items()}
        return replace(self, spaces=spaces)

    def with_origins(self, origins: Mapping[str, Mapping[str, np.ndarray]]) -> "PlayerSpecs":
        """Takes origins by role and part."""
        moved = {role: self.spaces[role].observation.with_origins(by_part) for role, by_part in origins.items()}
        changed = {role: replace(self.spaces[role], observation=space) for role, space in moved.items()}
        return replace(self, spaces=self.spaces | changed)

    def with_extras(self, role: str, extras: Extras) -> "PlayerSpecs":
        """With a role's steps also carrying these."""
        return replace(self, extras={**self.extras, role: merged_extras(self.extras.get(role, {}), extras)})

    def extras_of(self, role: str) -> Extras:
        return {**self.extras.get(role, {}), **(GAME_EXTRAS if self.is_game else {})}

    @property
    def is_game(self) -> bool:
        return self.kind != "solo"

    @cached_property
    def columns(self) -> dict[str, slice]:
        ends = list(itertools.accumulate(self.spaces_of(player).action.size for player in self.players))
        return dict(zip(self.players, map(slice, [0, *ends], ends), strict=False))

    @property
    def action_size(self) -> int:
        return max(columns.stop for columns in self.columns.values())

    @cached_property
    def peers(self) -> np.ndarray:
        """Rewards times this give each player the mean over the rest of its role, or over all others if it is alone."""
        roles, others = np.array(list(self.players.values())), ~np.eye(len(self.players), dtype=bool)
        kin = others & (roles[:, None] == roles)
        counted = np.where(kin.any(0), kin, others)
        return (counted / np.maximum(counted.sum(0), 1)).astype(np.float32)

    def members(self, role: str) -> tuple[str, ...]:
        return tuple(player for player, its in self.players.items() if its == role)

    def indices_in_role(self, players: Sequence[str]) -> list[int]:
        """The places of some players of one role among all of that role."""
        return list(map(self.members(self.players[players[0]]).index, players))

    def spaces_of(self, player: str) -> Spaces:
        return self.spaces[self.players[player]]

    def named(self, name: str) -> tuple[str, ...]:
        """The players that the name of a role or of a player stands for."""
        if not self.is_game:
            raise UsageError("--role is for environments with several players, and this has one.")
        if name not in self.spaces and name not in self.players:
            raise UsageError(
                f"There is no role or player {name}.{suggestion(name, [*self.spaces, *self.players])} "
                f"The roles are {', '.join(self.spaces)}, and the players {', '.join(self.players)}."
            )
        return self.members(name) or (name,)

    def only(self, what: str) -> Spaces:
        """The spaces of the one player, for something that cannot deal with more."""
        if self.is_game:
            raise UsageError(f"{what} needs an environment with one player.")
        return self.spaces[SOLO]

    def mismatch(self, other: "PlayerSpecs") -> str | None:
        if (self.players, self.kind) != (other.players, other.kind):
            ours, theirs = (f"{', '.join(specs.players)} ({specs.kind})" for specs in (self, other))
            return f"its players are {theirs}, not {ours}"
        return next(filter(None, (self.spaces[role].mismatch(other.spaces[role]) for role in self.spaces)), None)
