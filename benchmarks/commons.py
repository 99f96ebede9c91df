"""The default commons: scripts, and learners with separate weights under several social arrangements."""

import re
import shutil
from statistics import fmean

import numpy as np
from harness import HERE, RUNS, Results, table
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import tutelage

COMMONS = "tutelage/Commons-v0"
SEEDS = range(3)
MEASURES = ("apples", "efficiency", "equality", "sustainability", "peace", "punishment_rate", "hits", "live_patches")
SCRIPTS = {
    "random": ("random", {}),
    "greedy": ("greedy", {}),
    "restrained": ("restrained", {}),
    "one greedy among restrained": ("restrained", {"harvester_0": "greedy"}),
}
MANAGED = {"env_args": {"manager": True}}
A2C = {"agent": "a2c", "memory": "gru", "memory_size": 32}
LEARNERS = {
    "selfish": {},
    "prosocial": {"svo": 45},
    "mixed": {"svo": [0, 0, 45, 45]},
    "selfish, manager": MANAGED,
    "selfish, no beam": {"env_args": {"beam": False}},
    "six selfish, no beam": {"env_args": {"beam": False, "harvesters": 6}},
    "six selfish, manager": {"env_args": {"manager": True, "harvesters": 6}},
    "prosocial, angle rule": {"svo": 45, "svo_rule": "angle"},
    "prosocial A2C with GRU": A2C | {"svo": 45},
    "prosocial A2C with GRU and CPC": A2C | {"svo": 45, "cpc": True},
}
PLOTTED = list(LEARNERS)[:4]


def measured(policy, **options):
    result = tutelage.evaluate(policy, episodes=100, workers=0, **options)
    each = [round(apples, 1) for key, apples in result.info.items() if key.endswith("/apples")]
    return {name: round(result.info[name], 3) for name in MEASURES} | {"each": each}


def trained(case, seed, agent="ppo", **settings):
    """Scored with sampled actions: harvesters that always take their likeliest action block one another."""
    out = RUNS / re.sub(r"\W+", "-", case)
    run = tutelage.train(agent, COMMONS, seed=seed, out=out, progress=False, eval_every=0, log_every=40_000, **settings)
    rows = [row for row in run.metrics if "info/apples" in row]
    curve = {"steps": [row["step"] for row in rows], "curve": [round(row["info/apples"], 1) for row in rows]}
    result = measured(run, sample=True) | {"seconds": round(run.seconds)} | curve
    shutil.rmtree(out)
    return result


def plot(runs, scripts):
    figure = Figure(figsize=(12, 5.6), dpi=100, layout="constrained")
    panels = figure.subplot_mosaic([["curve", "curve", *MEASURES[:4]], ["curve", "curve", *MEASURES[4:]]])
    for colour, name in enumerate(PLOTTED):
        steps, curves = runs[name][0]["steps"], np.array([run["curve"] for run in runs[name]])
        panels["curve"].plot(steps, curves.mean(0), f"C{colour}", label=name)
        panels["curve"].fill_between(steps, curves.min(0), curves.max(0), color=f"C{colour}", alpha=0.15)
        for measure in MEASURES:
            values = [run[measure] for run in runs[name]]
            panels[measure].bar(colour, fmean(values), color=f"C{colour}")
            panels[measure].plot([colour] * len(values), values, "k.", markersize=4)
            panels[measure].set(title=measure.replace("_", " "), xticks=[])
    for name, style in (("restrained", "--"), ("greedy", ":")):
        for panel in panels:
            level = scripts[name]["apples" if panel == "curve" else panel]
            panels[panel].axhline(level, color="grey", linestyle=style, label=f"{name} script")
    panels["curve"].set(xlabel="steps", ylabel="apples in an episode", ylim=(0, 215))
    panels["curve"].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels["curve"].legend(frameon=False, ncols=2, loc="upper left")
    figure.savefig(HERE.parent / "docs" / "commons.png")


if __name__ == "__main__":
    results = Results("commons", __doc__)
    scripts = {
        name: results.measure(f"script {name}", measured, policy, env=COMMONS, roles=roles)
        for name, (policy, roles) in SCRIPTS.items()
    }
    runs = {
        name: [results.measure(f"{name} seed {seed}", trained, f"{name} {seed}", seed, **settings) for seed in SEEDS]
        for name, settings in LEARNERS.items()
    }
    if all(map(all, runs.values())) and all(scripts.values()):
        rows = [
            [name, *(f"{result[key]:.3g}" for key in MEASURES), result["each"], ""] for name, result in scripts.items()
        ]
        for name, seeds in runs.items():
            means = [f"{fmean(run[key] for run in seeds):.3g}" for key in MEASURES]
            rows.append(
                [name, *means, ", ".join(f"{run['apples']:.0f}" for run in seeds), max(run["seconds"] for run in seeds)]
            )
        table(["", *MEASURES, "apples by harvester or seed", "seconds"], rows)
        plot(runs, scripts)
