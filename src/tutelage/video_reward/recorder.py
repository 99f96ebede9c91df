"""Filming a script whose actions are disturbed, beside the environment."""

from typing import Any, NamedTuple

import numpy as np

from tutelage.envs.film import Film
from tutelage.envs.probe import Prober
from tutelage.envs.runners.gym import SoloCopy
from tutelage.envs.runners.player_slot import success_in
from tutelage.envs.runners.runner import Copy
from tutelage.envs.scripts import Script
from tutelage.envs.wrappers.instructions import task_rewards
from tutelage.envs.wrappers.video_reward import NONE
from tutelage.util.code import Code

SUCCESS = "success"


class Take(NamedTuple):
    label: str | None
    """None if the environment does not say whether it was a success."""
    frames: np.ndarray


class Performer(Prober):
    _copy: Copy | None = None

    def perform(self, policy: Code, seed: int, task: str, noise: float, frames: int, side: int, cap: float) -> Take:
        """`noise` is the spread added to continuous actions, and the chance that a choice is a random one."""
        copy, self._copy = self._copy or self.start(seed), None  # a fault leaves it unfit for use
        assert isinstance(copy, SoloCopy)
        copy.cap, script, generator = cap, Script(policy), np.random.default_rng([seed, 2])
        options: dict[str, Any] = {"options": {"task": task}} if task else {}
        copy.begin(seed, copy.env.reset(seed=seed, **options))
        film, shots, space = Film(copy.env, frames, (side, side)), None, copy.seats[0].spaces.action
        while shots is None:
            action, choices = script.act(copy, copy.seats[0])[1], len(space.choices)
            if generator.random() < noise:
                action[:choices] = copy.random_action(generator)[:choices]
            action[choices:] += noise * generator.standard_normal(space.continuous)
            copy.take(action)
            shots = film.step(not copy.running)
        self._copy, success = copy, success_in(copy.info)
        if not task:
            return Take(None if success is None else SUCCESS if success else NONE, shots)
        rewards = task_rewards(copy.info)
        best = max(rewards, key=lambda name: rewards[name])
        return Take(task if success else best if rewards[best] > max(rewards[task], 0) else NONE, shots)
