"""Dreamer, PlaNet, CURL and DrQ: scores from few steps, and how well the models predict."""

import math
import re
import resource
import shutil
from statistics import fmean

import baselines
import numpy as np
from harness import HERE, RUNS, Results, table
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import tutelage

SEEDS = {"Dreamer, swingup": [0]}  # it takes over ten minutes; the others have three
ENVS = {
    "Pendulum-v1": {"env": "Pendulum-v1"},
    "CartPole-v1": {"env": "CartPole-v1"},
    "pixels": {"env": "tutelage/Pendulum-v0", "env_args": {"observation": "pixels"}},
    "swingup": {"env": "dm_control/cartpole-swingup-v0", "action_repeat": 2},
}
CASES = {
    "Dreamer, Pendulum-v1": ("dreamer", 10_000, {}),
    "Dreamer with discount 0.997, Pendulum-v1": ("dreamer", 10_000, {"gamma": 0.997}),
    "PlaNet, Pendulum-v1": ("planet", 15_000, {}),
    "Dreamer, CartPole-v1": ("dreamer", 30_000, {}),
    "Dreamer with discount 0.997, CartPole-v1": ("dreamer", 30_000, {"gamma": 0.997}),
    "Dreamer with horizon 30, CartPole-v1": ("dreamer", 30_000, {"horizon": 30}),
    "Dreamer with horizon 30, Pendulum-v1": ("dreamer", 10_000, {"horizon": 30}),
    "Dreamer, swingup": ("dreamer", 100_000, {"updates_per_step": 0.5}),
    "Dreamer, pixels": ("dreamer", 20_000, {}),
    "PlaNet, pixels": ("planet", 25_000, {}),
    "SAC with CURL, pixels": ("sac", 50_000, {"curl": True}),
    "SAC with DrQ, pixels": ("sac", 35_000, {"drq": True}),
    "SAC, pixels": ("sac", 35_000, {}),
}
PAPERS_WINDOW = 20_000
AHEAD = 15


def swing_up(observation):
    """Pumps energy until the pole is near the top, then holds it there."""
    (place, cos, sin), (speed, spin) = observation["position"], observation["velocity"]
    if cos > 0.85:
        return np.clip([6 * math.atan2(sin, cos) + 1.4 * spin + 0.3 * place + 0.5 * speed], -1, 1)
    missing_energy = 14.7 * (1 - cos) - spin**2 / 2
    return np.clip([np.clip(-0.3 * missing_energy * spin * cos, -0.7, 0.7) - 0.4 * place - 0.25 * speed], -1, 1)


def episodes(env, agent=""):
    """PlaNet searches at every step, and dm_control's episodes are long."""
    return 20 if env == "swingup" or agent in ("planet", "cem") else 100


def baseline(name, env):
    policy, options = name, ENVS[env]
    if name == "scripted" and env == "swingup":
        policy = swing_up
    elif name == "scripted" and env != "pixels":
        options = options | {"wrapper": baselines.Scripted}
    return round(tutelage.evaluate(policy, episodes=episodes(env, name), workers=0, **options).return_mean, 1)


def trained(name, seed):
    (agent, steps, settings), env = CASES[name], name.partition(", ")[2]
    out, quiet = RUNS / re.sub(r"\W+", "-", f"{name} {seed}"), {"progress": False, "eval_every": 0, "workers": 0}
    run = tutelage.train(agent, steps=steps, seed=seed, out=out, log_every=2000, **ENVS[env] | settings | quiet)
    rows = [row for row in run.metrics if "episode/return" in row]
    result = {
        "return": round(run.evaluate(episodes=episodes(env, agent)).return_mean, 1),
        "seconds": round(run.seconds),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "steps": [row["step"] for row in rows],
        "curve": [round(row["episode/return"]) for row in rows],
    }
    if agent != "sac":
        imagined = run.imagine(episodes=50)
        result["error_ratio"] = round(imagined.errors[AHEAD - 1] / imagined.baseline[AHEAD - 1], 4)
    if seed:  # the first seed's run stays, for its pictures
        shutil.rmtree(out)
    return result


def late_training_return(run):
    return fmean(
        score for step, score in zip(run["steps"], run["curve"], strict=True) if step > run["steps"][-1] - PAPERS_WINDOW
    )


def plot(runs, random):
    figure = Figure(figsize=(8, 4.2), dpi=100, layout="constrained")
    axes = figure.subplots()
    for name, seeds in runs.items():
        steps = seeds[0]["steps"]
        curves = np.array([np.interp(steps, run["steps"], run["curve"]) for run in seeds])
        axes.plot(steps, curves.mean(0), label=name.partition(",")[0])
        axes.fill_between(steps, curves.min(0), curves.max(0), alpha=0.15)
    axes.axhline(random, color="grey", linestyle=":", label="random")
    axes.set(xlabel="steps", ylabel="return in training (mean and range of the seeds)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    figure.savefig(HERE.parent / "docs" / "few-frames.png")


if __name__ == "__main__":
    results = Results("world_models", __doc__)
    names = [(name, env) for env in ENVS for name in ("random", "scripted")] + [("cem", "pixels")]
    fixed = {f"{name}, {env}": results.measure(f"baseline {name}, {env}", baseline, name, env) for name, env in names}
    runs = {
        name: [results.measure(f"{name} seed {seed}", trained, name, seed) for seed in SEEDS.get(name, range(3))]
        for name in CASES
    }
    runs = {name: seeds for name, seeds in runs.items() if all(seeds)}
    rows = []
    for name, seeds in runs.items():
        each = {key: [run.get(key) for run in seeds] for key in ("return", "error_ratio", "seconds", "peak_megabytes")}
        late = fmean(map(late_training_return, seeds))
        rows.append([name, CASES[name][1], f"{fmean(each['return']):.1f}", *each.values(), f"{late:.0f}"])
    table(["", "Steps", "Score", "By seed", "Error ratio", "Seconds", "MB", "Training, last 20k"], rows)
    table(["Baseline", "Return"], fixed.items())
    if pixels := {name: seeds for name, seeds in runs.items() if name.endswith("pixels")}:
        plot(pixels, fixed["random, pixels"])
