"""Five agents in the snake arena from pixels, and PPO from sensors, each with the world's preset."""

import re
import shutil
from statistics import fmean

import numpy as np
from harness import HERE, RUNS, Results, table
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import tutelage

SNAKE = "tutelage/Snake-v0"
SEEDS = range(3)
CASES = {
    "PPO": ("ppo", {}),
    "recurrent A2C": ("a2c", {"memory": "gru"}),
    "DQN": ("dqn", {}),
    "AC": ("ac", {}),
    "REINFORCE": ("reinforce", {}),
    "PPO from sensors": ("ppo", {"env_args": {"observation": "sensors"}}),
}


def scored(policy, **options):
    result = tutelage.evaluate(policy, episodes=100, workers=0, **options)
    return {"score": round(result.info["score"], 1), "died": result.info["died"]}


def trained(name, seed):
    (agent, settings), out = CASES[name], RUNS / re.sub(r"\W+", "-", f"snake {name} {seed}")
    run = tutelage.train(agent, SNAKE, seed=seed, out=out, progress=False, eval_every=0, log_every=25_000, **settings)
    rows = [row for row in run.metrics if "info/score" in row]
    curve = {"steps": [row["step"] for row in rows], "curve": [round(row["info/score"], 1) for row in rows]}
    result = scored(run) | {"seconds": round(run.seconds)} | curve
    shutil.rmtree(out)
    return result


def plot(runs, baselines):
    figure = Figure(figsize=(8, 4.2), dpi=100, layout="constrained")
    axes = figure.subplots()
    for name, seeds in runs.items():
        steps = seeds[0]["steps"]
        curves = np.array([np.interp(steps, run["steps"], run["curve"]) for run in seeds])
        axes.plot(steps, curves.mean(0), label=name)
        axes.fill_between(steps, curves.min(0), curves.max(0), alpha=0.15)
    for (name, result), style in zip(baselines.items(), (":", "--"), strict=True):
        axes.axhline(result["score"], color="grey", linestyle=style, label=name)
    axes.set(xscale="log", xlabel="steps", ylabel="score in training (mean and range of the seeds)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.06))
    figure.savefig(HERE.parent / "docs" / "snake-scores.png")


if __name__ == "__main__":
    results = Results("snake", __doc__)
    sensors = {"env": SNAKE, "env_args": {"observation": "sensors"}}  # the quickest, and neither script looks
    baselines = {name: results.measure(name, scored, name, **sensors) for name in ("random", "scripted")}
    runs = {name: [results.measure(f"{name} seed {seed}", trained, name, seed) for seed in SEEDS] for name in CASES}
    runs = {name: seeds for name, seeds in runs.items() if all(seeds)}
    if runs and all(baselines.values()):
        low, high = (result["score"] for result in baselines.values())
        rows = [[name, "", result["score"], "", "", f"{result['died']:.0%}", ""] for name, result in baselines.items()]
        for name, seeds in runs.items():
            score, died = (fmean(run[key] for run in seeds) for key in ("score", "died"))
            each, seconds = ", ".join(str(run["score"]) for run in seeds), max(run["seconds"] for run in seeds)
            rows.append(
                [
                    name,
                    seeds[0]["steps"][-1],
                    f"{score:.1f}",
                    each,
                    f"{(score - low) / (high - low):.0%}",
                    f"{died:.0%}",
                    seconds,
                ]
            )
        table(["", "Steps", "Score", "Seeds", "Gap closed", "Died", "Seconds"], rows)
        plot(runs, baselines)
