"""`tutelage/Arm-v0`: do what the instruction says. The reward is 1 if the task is done when all has settled."""

import string
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field

from tutelage.core.settings import AnyCase, Settings, Whole, world_arguments
from tutelage.worlds.arm.bench import TICK, Bench
from tutelage.worlds.arm.phrasings import phrasings
from tutelage.worlds.arm.primitives import Primitive
from tutelage.worlds.arm.tasks import TASKS
from tutelage.worlds.observation_mode import Side
from tutelage.worlds.world import Simulation

MOVING, SETTLING = 26, 10
"""The ticks for which a primitive moves, and those for which everything then settles."""
REACH = np.array([0.35, 0.25, 0.2])
"""How far a primitive's goal can be from its start."""
TICKS_IN_A_STEP, LONGEST_STEP, STEPS = 2, 0.1, 20
FILM_SIZE = 400


class ArmArguments(Settings):
    observation: Annotated[Literal["poses", "pixels"], AnyCase] = "poses"
    size: Side = 48
    actions: Annotated[Literal["primitive", "steps"], AnyCase] = "primitive"
    bases: Annotated[Whole, Field(ge=2, le=16)] = 2
    held_out: bool = False
    look: Annotated[Literal["robot", "human"], AnyCase] = "robot"


class Arm(Simulation):
    """A robot arm that follows an instruction, in one movement primitive or step by step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / TICK)}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **given: Any) -> None:
        arguments = self._arguments = world_arguments(ArmArguments, given)
        self.render_mode = render_mode
        self.instructions = {task: phrasings(task, arguments.held_out) for task in TASKS}
        self._primitive = Primitive(arguments.bases, np.arange(1, MOVING + SETTLING + 1) / MOVING)
        self._stepwise = arguments.actions == "steps"
        self._max_episode_steps = STEPS if self._stepwise else 1
        self.frames_per_step = TICKS_IN_A_STEP if self._stepwise else MOVING + SETTLING
        self.action_space = spaces.Box(-1, 1, (4 if self._stepwise else 4 + 3 * arguments.bases,))
        scene: spaces.Space = spaces.Box(-np.inf, np.inf, (19,))
        if arguments.observation == "pixels":
            scene = spaces.Box(0, 255, (arguments.size, arguments.size, 3), np.uint8)
        parts: dict[str, Any] = {"instruction": spaces.Text(200, charset=string.printable), "scene": scene}
        if self._stepwise:
            parts["time"] = spaces.Box(0, 1, (1,))
        self.observation_space = spaces.Dict(parts)
        self._spare: dict = {}
        self.preset = _preset(arguments)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        generator = self.np_random
        drawn = list(TASKS)[generator.integers(len(TASKS))]
        self._task = (options or {}).get("task", drawn)
        starts, sentences = TASKS[self._task].starts, self.instructions[self._task]
        self._sentence = sentences[int(generator.random() * len(sentences))]
        self._bench = Bench(starts[generator.integers(len(starts))], generator, self._spare)
        self._steps = 0
        self._fitting = [name for name, task in TASKS.items() if self._bench.start in task.starts]
        self._home, self._plan = self._bench.aim, TASKS[self._task].plan(self._bench)
        return self._observation(), {"task": self._task, "task_rewards": dict.fromkeys(self._fitting, 0.0)}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        """Moves the hand. A negative last entry opens the fingers: at once, or when a primitive arrives."""
        action = np.clip(action, -1, 1)
        self._steps += 1
        over = self._steps >= self._max_episode_steps
        if self._stepwise:
            ticks = TICKS_IN_A_STEP + (SETTLING if over else 0)
            shares = (np.arange(1, ticks + 1) / TICKS_IN_A_STEP).clip(max=1)
            path = np.outer(shares, LONGEST_STEP * action[:3])
        else:
            path = self._primitive.path(REACH * action[:3], action[3:-1].reshape(-1, 3))
        opens_at = 0 if self._stepwise else MOVING - 1
        self._bench.follow(self._bench.aim + path, (np.arange(len(path)) >= opens_at) & (action[-1] < 0))

        rewards = dict.fromkeys(self._fitting, 0.0)
        if over and (ending := self._bench.ending()).still:
            rewards = {name: float(TASKS[name].test(ending)) for name in self._fitting}
        info = {"task": self._task, "task_rewards": rewards, "is_success": bool(rewards[self._task])}
        return self._observation(), rewards[self._task], over, False, info

    def scripted_action(self) -> np.ndarray:
        goal, lets_go, through = self._plan
        weights = np.zeros((self._arguments.bases, 3))
        if through:
            places = {round(share * MOVING) - 1: place for share, place in through}
            weights = self._primitive.weights_through(goal, places).clip(-1, 1)
        if not self._stepwise:
            return np.array([*goal / REACH, *weights.ravel(), -0.5 if lets_go else 0.5], np.float32).clip(-1, 1)
        tick = min((self._steps + 1) * TICKS_IN_A_STEP, MOVING + SETTLING) - 1
        move = self._home + self._primitive.path(goal, weights)[tick] - self._bench.aim
        return np.array([*move / LONGEST_STEP, -0.5 if lets_go and tick > MOVING else 0.5], np.float32).clip(-1, 1)

    def render(self) -> Any:
        return self.render_step([1.0])[0]

    def render_step(self, shares: Any, side: int | None = None) -> np.ndarray:
        """Renders frames at these shares of the way through the latest step."""
        poses = self._bench.poses[np.rint(np.multiply(shares, len(self._bench.poses) - 1)).astype(int)]
        return np.stack([self._bench.picture(pose, self._arguments.look, side or FILM_SIZE) for pose in poses])

    def _observation(self) -> dict[str, Any]:
        has_pixels = self._arguments.observation == "pixels"
        scene = self.render_step([1.0], self._arguments.size)[0] if has_pixels else self._bench.measurements()
        time = {"time": np.array([self._steps / STEPS], np.float32)} if self._stepwise else {}
        return {"instruction": self._sentence, "scene": scene, **time}


def _preset(arguments: ArmArguments) -> dict[str, Any]:
    has_pixels = arguments.observation == "pixels"
    replayed = {"relabel": True, "envs": 16, "rollout_steps": 8, "hidden": (192, 192, 192), "learning_rate": 1e-3}
    replayed |= {"batch_size": 128 if has_pixels else 256, "warmup_steps": 20_000, "replay_size": 200_000}
    preset = {"steps": 100_000, "eval_episodes": 100, "sac": replayed, "td3": replayed | {"noise": 0.15, "refine": 2}}
    preset |= {"network": "keypoints"} if has_pixels else {}
    return preset | ({"gamma": 0.95, "n_step": 3} if arguments.actions == "steps" else {"gamma": 0.0})
