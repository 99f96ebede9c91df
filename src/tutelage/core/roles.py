"""Roles: the kinds of player in an environment, each with its own spaces and agent."""

from dataclasses import dataclass
from typing import Any, Literal

from tutelage.core.actions import ActionSpace
from tutelage.core.spaces import Space

SOLO = "agent"
"""The one role of a single-player environment."""

MaskSource = Literal["observation", "info", "method"]


@dataclass(frozen=True, eq=False)
class Spaces:
    """What a role sees and does, and where its action mask comes from if it has one."""

    observation: Space
    action: ActionSpace
    mask: MaskSource | None = None
    dt: float | None = None
    """The seconds between two decisions, if the environment keeps time."""

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Spaces":
        observation = Space(description["observation"], "observation")
        return cls(observation, ActionSpace(description["action"]), description["mask"], description["dt"])

    @property
    def description(self) -> dict[str, Any]:
        return {
            "observation": self.observation.description,
            "action": self.action.description,
            "mask": self.mask,
            "dt": self.dt,
        }

    @property
    def has_images(self) -> bool:
        return any(part.image_layout for part in self.observation.parts)

    def mismatch(self, other: "Spaces") -> str | None:
        """Why a policy made for these spaces cannot act in the others, if it cannot."""

        def outline(space: Space) -> list[tuple]:
            return [(part.name, part.shape, part.stored_dtype, part.discrete and str(part)) for part in space.parts]

        if outline(self.observation) != outline(other.observation):
            return f"its observations are {other.observation}, not {self.observation}"
        if self.action.description != other.action.description:
            return f"its actions are {other.action}, not {self.action}"
        return None
