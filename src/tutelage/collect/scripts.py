"""Policies that need no training. They run beside the environment, on its own observations."""

from typing import Any

import numpy as np

from tutelage.collect.stepping import Copy
from tutelage.core.code import Code
from tutelage.core.errors import ContractError

BUILT_IN = ("random", "scripted")


class Script:
    """`random`, the environment's own `scripted` policy, or a user's function of an observation."""

    def __init__(self, code: Code) -> None:
        self.name = code.name
        self.function = None if code.name in BUILT_IN else code.load()

    def act(self, copy: Copy) -> tuple[Any, np.ndarray]:
        """The next action, in the environment's terms and as an agent's vector."""
        space = copy.spaces.action
        if self.name == "random":
            encoded = space.random(np.random.default_rng([copy.seed, copy.length, 1]), copy.mask)
            return space.decode(encoded[None])[0], encoded
        if self.function is None:
            action = copy.env.get_wrapper_attr("scripted_action")()
        else:
            action = self.function(copy.observation)
        try:
            return action, space.encode(action)
        except ContractError as error:
            raise ContractError(f"{self.name} returned an action that does not fit: {error}") from None
