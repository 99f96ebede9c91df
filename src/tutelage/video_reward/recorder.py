"""Recording demonstrations in a worker, from a script with noise on its actions."""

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
    """What the episode achieved, or None if the environment does not say whether it was a success."""
    frames: np.ndarray


class DemoRecorder(Prober):
    _runner: EnvRunner | None = None

    def record(self, policy: Code, seed: int, task: str, noise: float, count: int, side: int, cap: float) -> Clip:
        """Films an episode. `noise` is the deviation of continuous actions, and the probability of a random choice."""
        runner = self._runner or self.start(seed)
        self._runner = None  # a fault leaves it unfit for use
        assert isinstance(runner, GymRunner)
        runner.cap = cap
        script = Script(policy)
        generator = np.random.default_rng([seed, 2])
        options: dict[str, Any] = {"options": {"task": task}} if task else {}
        runner.begin(seed, runner.env.reset(seed=seed, **options))
        film = Film(runner.env, count, (side, side))
        space = runner.slots[0].spaces.action
        choices = len(space.choices)
        while True:
            _, action = script.act(runner, runner.slots[0])
            if generator.random() < noise:
                action[:choices] = runner.random_action(generator)[:choices]
            action[choices:] += noise * generator.standard_normal(space.continuous)
            runner.take(action)
            if (frames := film.step(not runner.running)) is not None:
                self._runner = runner
                return Clip(_achieved(task, runner.info), frames)


def _achieved(task: str, info: Any) -> str | None:
    """Returns the label of an episode that aimed at `task`, from its last `info`."""
    success = success_in(info)
    if task:
        rewards = task_rewards(info)
        best = max(rewards, key=lambda name: rewards[name])
        if success:
            return task
        return best if rewards[best] > max(rewards[task], 0) else NONE
    if success is None:
        return None
    return SUCCESS if success else NONE
