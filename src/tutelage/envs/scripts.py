"""Policies that need no training. They run beside the environment, on its own observations."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tutelage.core.errors import ContractError
from tutelage.envs.recorded import SUFFIX, Recorded
from tutelage.envs.runners.games import GameRunner
from tutelage.envs.runners.player_slot import PlayerSlot, attribute
from tutelage.envs.runners.runner import EnvRunner
from tutelage.util.code import Code
from tutelage.worlds.world import Simulation

RANDOM, SCRIPTED = "random", "scripted"


def scripts_of(runner: EnvRunner) -> dict[str, Callable[[PlayerSlot], Any]]:
    """Returns the environment's own scripts: `scripted_action()`, or in a game its dict `scripts`."""
    if isinstance(runner, GameRunner):
        named = attribute(runner.env, "scripts")
        return {name: lambda slot, name=name: named[name](runner.agent_of(slot)) for name in named or ()}  # type: ignore[misc]
    action = attribute(runner.env, "scripted_action")
    scripts = dict(runner.env.unwrapped.scripts) if isinstance(runner.env.unwrapped, Simulation) else {}
    if action:
        scripts[SCRIPTED] = action
    return {name: lambda _, script=script: script() for name, script in scripts.items()}  # type: ignore[misc]


class Script:
    """A fixed policy: `random`, one of the environment's own, recorded episodes, or a function of the observation."""

    def __init__(self, code: Code) -> None:
        self.name = code.name
        self.recorded = Recorded(Path(code.name)) if code.name.lower().endswith(SUFFIX) else None
        self.function = code.load() if code.imports and not self.recorded else None

    def act(self, runner: EnvRunner, slot: PlayerSlot) -> tuple[Any, np.ndarray]:
        """Returns the next action, in the environment's terms and as an agent's vector."""
        space = slot.spaces.action
        if self.name == RANDOM:
            generator = np.random.default_rng([runner.seed, runner.length, 1 + slot.columns.start])
            encoded = space.random(generator, slot.mask)
            return space.decode(encoded[None])[0], encoded
        if self.recorded:
            action = self.recorded.action(runner.seed, runner.length // runner.env_config.action_repeat, space)
        else:
            action = self.function(slot.observation) if self.function else scripts_of(runner)[self.name](slot)
        try:
            return action, space.encode(action)
        except ContractError as error:
            raise ContractError(f"{self.name} returned an action that does not fit: {error}") from None
