"""One file for each algorithm, holding its settings, state, `act` and `learn`."""

import importlib
import inspect
import typing
from typing import TYPE_CHECKING

from tutelage.core.errors import UsageError, suggestion
from tutelage.core.settings import AgentSettings
from tutelage.util.code import Code

if TYPE_CHECKING:
    from tutelage.core.agent import Agent

AGENTS = {
    "ppo": "Proximal policy optimisation: any action space, and the first one to try.",
    "dqn": "Deep Q-learning: one Discrete choice, from fewer steps.",
    "sac": "Soft actor-critic: continuous actions, from far fewer steps.",
    "td3": "Twin delayed DDPG: as SAC, with a deterministic policy.",
    "dreamer": "Dreamer: learns inside a model of the world, from the fewest steps.",
    "planet": "PlaNet: plans inside a model of the world at every step.",
    "dau": "Deep advantage updating: for very small time steps.",
    "a2c": "Advantage actor-critic: one gradient step on each short rollout.",
    "ac": "Monte Carlo actor-critic: whole episodes and a learnt baseline.",
    "reinforce": "The plainest policy gradient: whole episodes and no critic.",
}


def load_agent(code: Code) -> "type[Agent]":
    """Returns a built-in agent's class, or the user's own."""
    if code.name in AGENTS:
        return importlib.import_module(f"{__name__}.{code.name}").Agent
    if not code.imports:
        raise UsageError(
            f"There is no agent {code}.{suggestion(code.name, AGENTS)} "
            f"Choose from {', '.join(AGENTS)}, or name your own as file.py:Agent."
        )
    agent = code.load()
    if not callable(agent) or not all(hasattr(agent, name) for name in ("defaults", "init", "act", "learn")):
        raise UsageError(f"{code} is not an agent: that is a class with defaults, init, act and learn.")
    return agent


def settings_class(agent: "type[Agent]") -> type[AgentSettings]:
    """Returns an agent's class of settings, which is the annotation of its constructor's `settings`."""
    model = typing.get_type_hints(agent.__init__).get("settings")
    if not (inspect.isclass(model) and issubclass(model, AgentSettings)):
        raise UsageError(f"{agent.__name__}.__init__ must annotate `settings` with a subclass of AgentSettings.")
    return model
