"""Making an environment follow its seed when its randomness comes from elsewhere than `self.np_random`."""

import copy
import importlib
import pickle
import random
import sys
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

NUMPY, PYTHON, TORCH = "np.random", "random", "torch"
_SEEDED = (np.random.Generator, np.random.RandomState, random.Random, gymnasium.Space)


def global_states() -> dict[str, Any]:
    """Returns each global generator's state, in a form that can be compared."""
    states: dict[str, Any] = {NUMPY: pickle.dumps(np.random.get_state(legacy=False)), PYTHON: random.getstate()}
    if torch := sys.modules.get("torch"):
        states[TORCH] = torch.get_rng_state().tolist()
    return states


class OwnGenerators:
    """One copy's states of some global generators. They stand in for the process's inside a `with` block."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = tuple(names)
        self._states: dict[str, Any] = {}

    def seed(self, seed: int) -> None:
        for name in self._names:
            if name == NUMPY:
                self._states[name] = np.random.MT19937(seed)
            elif name == PYTHON:
                self._states[name] = random.Random(seed).getstate()
            else:
                self._states[name] = importlib.import_module("torch").Generator().manual_seed(seed).get_state()

    def __enter__(self) -> None:
        self._states = {name: _exchanged(name, state) for name, state in self._states.items()}

    def __exit__(self, *_: object) -> None:
        self.__enter__()


def reseed(holders: Iterable[Any], seed: int) -> None:
    """Seeds the generators and spaces that are attributes of these objects, in place, since others may hold them."""
    found: dict[int, Any] = {}
    for holder in holders:
        if isinstance(holder, gymnasium.Env) and holder is holder.unwrapped:
            gymnasium.Env.reset(holder, seed=seed)
            for name in sorted({"observation_space", "action_space"} - vars(holder).keys()):
                vars(holder)[name] = copy.deepcopy(getattr(holder, name))  # the class's would serve all copies
        found |= {id(value): value for _, value in sorted(vars(holder).items()) if isinstance(value, _SEEDED)}
    seeds = np.random.SeedSequence(seed).generate_state(len(found)).tolist()
    for generator, own_seed in zip(found.values(), seeds, strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        else:
            generator.seed(own_seed)


def _exchanged(name: str, state: Any) -> Any:
    """Gives a global generator a state, and returns the one that it had."""
    before: Any
    if name == NUMPY:
        before = np.random.get_bit_generator()  # type: ignore[attr-defined]
        np.random.set_bit_generator(state)  # type: ignore[attr-defined]
    elif name == PYTHON:
        before = random.getstate()
        random.setstate(state)
    else:
        before = sys.modules["torch"].get_rng_state()
        sys.modules["torch"].set_rng_state(state)
    return before
