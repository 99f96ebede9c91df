"""Default settings on seventeen tasks, scored from 0 for random play to 1 for an anchor that was tuned for the task.

Stable-Baselines3 runs beside each with its own defaults, for as many steps or as long, whichever comes first.
"""

import re
import shutil
import time
from statistics import fmean, median
from typing import NamedTuple

import gymnasium
import numpy as np
from harness import HERE, RUNS, Results, table
from inventory import Inventory
from matplotlib.figure import Figure

import tutelage

SEEDS, EPISODES = range(3), 100
SLOW_SECONDS = 600
"""A task whose run takes longer has one seed."""
REPEATED, WORDLESS = {"action_repeat": 2}, {"text_encoder": "none"}


class Task(NamedTuple):
    agent: str
    env: str
    steps: int
    anchor: float
    options: dict | None = None
    """What defines the task. Nothing here is a setting of the agent."""

    @property
    def name(self):
        return f"{self.agent} {self.env}"

    @property
    def target(self):
        return Inventory if self.env == "Inventory" else self.env


TASKS = [
    Task("sac", "Walker2d-v5", 100_000, 3600),
    Task("sac", "Hopper-v5", 100_000, 2800),
    Task("sac", "HalfCheetah-v5", 300_000, 10_600),
    Task("sac", "Humanoid-v5", 300_000, 9100),
    Task("sac", "dm_control/cheetah-run-v0", 100_000, 722, REPEATED),
    Task("sac", "dm_control/walker-walk-v0", 100_000, 955, REPEATED),
    Task("sac", "MountainCarContinuous-v0", 50_000, 94.7),
    Task("dqn", "LunarLander-v3", 300_000, 286),
    Task("dqn", "MountainCar-v0", 120_000, -101),
    Task("ppo", "HalfCheetah-v5", 1_000_000, 5819),
    Task("ppo", "Walker2d-v5", 1_000_000, 4727),
    Task("ppo", "Swimmer-v5", 1_000_000, 279),
    Task("ppo", "BipedalWalker-v3", 2_000_000, 288),
    Task("ppo", "MountainCarContinuous-v0", 300_000, 88),
    Task("ppo", "MiniGrid-DoorKey-8x8-v0", 1_000_000, 0.95, WORDLESS),
    Task("ppo", "MiniGrid-KeyCorridorS3R2-v0", 2_000_000, 0.9, WORDLESS),
    Task("ppo", "Inventory", 1_000_000, -3696),
]


def played(policy, task, episodes=EPISODES):
    options = {"env": task.target, "episodes": episodes, "workers": 0} | (task.options or {})
    return round(tutelage.evaluate(policy, **options).return_mean, 3)


def trivial(task):
    """Random play, and the best of a few constant actions: the middle and the ends of the range, or each option."""
    space = single_env(task).action_space
    if isinstance(space, gymnasium.spaces.Box):
        actions = [space.low, (space.low + space.high) / 2, space.high]
    else:
        actions = [np.full(space.shape, option) for option in range(space.nvec.min() if space.shape else space.n)]
    constants = [played(lambda _, action=action: action[()], task, 5) for action in actions]
    return {"random": played("random", task), "constant": max(constants)}


def trained(task, seed):
    """The run stays on disk until it is scored, so a benchmark that is stopped resumes inside it."""
    out = RUNS / re.sub(r"\W+", "-", f"suite {task.name} {seed}")
    options = {"steps": task.steps, "seed": seed, "out": out, "progress": False} | (task.options or {})
    run = tutelage.train(task.agent, task.target, **options)
    result = {"return": round(run.evaluate(episodes=EPISODES).return_mean, 3), "seconds": round(run.seconds)}
    result["diagnoses"] = [diagnosis.name for diagnosis in run.diagnoses]
    shutil.rmtree(out)
    return result


def single_env(task):
    """The task as a peer's user would build it: with flat observations, and any action repeat as a wrapper."""
    if task.env == "Inventory":
        return Inventory()
    if task.env.startswith("MiniGrid"):
        from minigrid.wrappers import ImgObsWrapper

        return gymnasium.wrappers.FlattenObservation(ImgObsWrapper(gymnasium.make(task.env)))
    if task.env.startswith("dm_control"):
        return Repeated(gymnasium.wrappers.FlattenObservation(gymnasium.make(f"shimmy:{task.env}")))
    return gymnasium.make(task.env)


class Repeated(gymnasium.Wrapper):
    def step(self, action):
        _, first_reward, *_ = self.env.step(action)  # these tasks end only after an even number of steps
        observation, reward, *rest = self.env.step(action)
        return observation, first_reward + reward, *rest


def peer(task, seed, seconds):
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    repeat = (task.options or {}).get("action_repeat", 1)
    model = getattr(stable_baselines3, task.agent.upper())("MlpPolicy", single_env(task), seed=seed, device="cpu")
    deadline = time.perf_counter() + seconds
    model.learn(task.steps // repeat, lambda *_: time.perf_counter() < deadline)
    env, total, episodes = single_env(task), 0.0, 20
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode)
        over = ()
        while not any(over):
            observation, reward, *over, _ = env.step(model.predict(observation, deterministic=True)[0])
            total += reward
    return {"return": round(float(total) / episodes, 3), "steps": model.num_timesteps * repeat}


def draw(scores):
    """Each task's normalised scores, seed by seed, with the best task at the top."""
    figure = Figure(figsize=(8, 6), dpi=110, layout="constrained")
    axes = figure.subplots()
    names = sorted(scores, key=lambda name: fmean(scores[name][0]))
    for column, (label, colour) in enumerate([("Tutelage", "C0"), ("Stable-Baselines3", "C1")]):
        points = [(score, place) for place, name in enumerate(names) for score in scores[name][column]]
        if points:
            middle = median(fmean(both[column]) for both in scores.values() if both[column])
            x, y = np.transpose(points)
            axes.scatter(x, y + 0.15 - 0.3 * column, 22, colour, alpha=0.7, label=f"{label}, median {middle:.2f}")
    axes.axvline(0, color="0.6", linewidth=1)
    axes.axvline(1, color="0.6", linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("score of each seed, from random play (0) to the anchor (1)")
    axes.grid(axis="y", color="0.93")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(HERE.parent / "docs" / "suite.png")


if __name__ == "__main__":
    results, rows, scores = Results("suite", __doc__), [], {}
    for task in TASKS:
        baselines = results.measure(f"{task.name} baselines", trivial, task)
        runs, peers = [], []
        for seed in SEEDS:
            if runs and runs[0]["seconds"] > SLOW_SECONDS:
                break
            if run := results.measure(f"{task.name} seed {seed} tutelage", trained, task, seed):
                runs.append(run)
                peers.append(results.measure(f"{task.name} seed {seed} sb3", peer, task, seed, run["seconds"]))
        if not (baselines and runs):
            continue
        ours, theirs = ([run["return"] for run in side if run] for side in (runs, peers))
        span = task.anchor - baselines["random"]
        scores[task.name] = [[(score - baselines["random"]) / span for score in side] for side in (ours, theirs)]
        row = [task.agent, task.env, task.steps, baselines["random"], baselines["constant"], task.anchor]
        row += [fmean(ours), ours, f"{fmean(scores[task.name][0]):.2f}", max(run["seconds"] for run in runs)]
        rows.append([*row, fmean(theirs) if theirs else None])
    header = ["Agent", "Task", "Steps", "Random", "Constant", "Anchor", "Score", "Seeds", "Normalised", "Seconds"]
    table([*header, "Stable-Baselines3"], rows)
    if len(scores) == len(TASKS):
        normalised = [fmean(ours) for ours, _ in scores.values()]
        table(["Median", "Lowest"], [[f"{median(normalised):.2f}", f"{min(normalised):.2f}"]])
        draw(scores)
