"""A choice of observation for worlds that can be seen either by their state or in an image."""

from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field

from tutelage.core.rollout import Array, Tree
from tutelage.core.settings import AnyCase, Count, Settings
from tutelage.core.spaces import SMALLEST_IMAGE_SIDE
from tutelage.worlds.world import WITHOUT_MEMORY

Side = Annotated[Count, Field(ge=SMALLEST_IMAGE_SIDE, le=512)]


class ObservationMode(Settings):
    """Whether a world is observed by its state, an image or both."""

    observation: Annotated[Literal["state", "pixels", "both"], AnyCase] = "state"
    size: Side = 48

    @property
    def preset(self) -> dict[str, Any]:
        """The settings that suit it: frame stacking for images, since one shows no motion."""
        return {WITHOUT_MEMORY: {"frame_stack": 2}} if self.observation == "pixels" else {}

    def space(self, state: spaces.Box) -> spaces.Space:
        chosen = self.of(state, spaces.Box(0, 255, (self.size, self.size, 3), np.uint8))
        return spaces.Dict(chosen) if self.observation == "both" else chosen

    def of(self, state: Array, pixels: Array) -> Tree:
        """Returns the chosen observation. Compiled code does not compute the one that goes unused."""
        both = {"state": state, "pixels": pixels}
        return both.get(self.observation, both)
