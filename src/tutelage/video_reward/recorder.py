"""Filming a script whose actions are disturbed, beside the environment."""

from typing import Any, NamedTuple

import numpy as np

from tutelage.envs.film import Film
from tutelage.envs.probe import Prober
from tutelage.envs.runners.gym import GymRunner
from tutelage.envs.runners.player_slot import success_in
from tutelage.envs.runners.runner import EnvRunner
from tutelage.envs.scripts import Script
from tutelage.envs.wrappers.instructions import task_rewards
from tutelage.envs.wrappers.video_reward import NONE
from tutelage.util.code import Code

SUCCESS = "success"


class Clip(NamedTuple):
    label: str | None
    """None if the environment does not say whether it was a success."""
    frames: np.ndarray


class DemoRecorder(Prober):
    _runner: EnvRunner | None = None

    def perform(self, policy: Code, seed: int, task: str, noise: float, frames: int, side: int, cap: float) -> Clip:
        """`noise` is the spread added to continuous actions, and the chance that a choice is a random one."""
        runner, self._runner = self._runner or self.start(seed), None  # a fault leaves it unfit for use
        assert isinstance(runner, GymRunner)
        runner.cap, script, generator = cap, Script(policy), np.random.default_rng([seed, 2])
        options: dict[str, Any] = {"options": {"task": task}} if task else {}
        runner.begin(seed, runner.env.reset(seed=seed, **options))
        film, shots, space = Film(runner.env, frames, (side, side)), None, runner.slots[0].spaces.action
        while shots is None:
            action, choices = script.act(runner, runner.slots[0])[1], len(space.choices)
            if generator.random() < noise:
                action[:choices] = runner.random_action(generator)[:choices]
            action[choices:] += noise * generator.standard_normal(space.continuous)
            runner.take(action)
            shots = film.step(not runner.running)
        self._runner, success = runner, success_in(runner.info)
        if not task:
            return Clip(None if success is None else SUCCESS if success else NONE, shots)
        rewards = task_rewards(runner.info)
        best = max(rewards, key=lambda name: rewards[name])
        return Clip(task if success else best if rewards[best] > max(rewards[task], 0) else NONE, shots)
