"""PPO on the door worlds with their presets: taught by the planner, alone, and taught by random labels."""

import random
import shutil
from statistics import fmean

import numpy as np
from harness import HERE, RUNS, Results, table
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import tutelage

WORLDS = ("DoorKey", "ColoredDoorKey", "LavaDoorKey", "TwoDoor")
SEEDS = range(3)
EPISODES = 100
CURVE_STEPS = 600_000
GROUPS = {"eval_sampled": "sampled", "eval": "likeliest"}


def useless(observation):
    return random.Random(observation.tobytes()).randrange(7)


def scored(policy, **options):
    result = tutelage.evaluate(policy, episodes=EPISODES, workers=0, **options)
    return {"success": result.success_rate, "return": round(result.return_mean, 3)}


def trained(world, student, seed):
    """Evaluation does not change what is learnt. PPO alone stops with the curve unless its score is needed."""
    out, env = RUNS / f"{world}-{student}-{seed}", f"tutelage/{world}-v0"
    teacher = {"taught": "planner", "alone": None, "misled": useless}[student]
    usual = {
        "teacher": teacher,
        "seed": seed,
        "out": out,
        "progress": False,
        "eval_episodes": EPISODES,
        "eval_sample": True,
    }
    run = tutelage.train("ppo", env, eval_every=10_000, callback=stop_with_the_curve, **usual)
    if student != "alone" or world == "DoorKey":
        run = tutelage.train("ppo", env, eval_every=0, **usual)
    rows = [row for row in run.metrics if "eval/return" in row]
    curves = {name: [row[f"{group}/success_rate"] for row in rows] for group, name in GROUPS.items()}
    result = scored(run) | {"seconds": round(run.seconds), "steps": [row["step"] for row in rows], **curves}
    shutil.rmtree(out)
    return result


def stop_with_the_curve(report):
    if report.step >= CURVE_STEPS:
        report.stop()


def steps_to_80(runs, actions):
    """Where the seeds' mean curve, drawn straight between evaluations, first gets there."""
    steps, means = [0, *runs[0]["steps"]], [0, *np.mean([run[actions] for run in runs], 0)]
    after = next((index for index, mean in enumerate(means) if mean >= 0.8), None)
    return after and round(int(np.interp(0.8, means[after - 1 : after + 1], steps[after - 1 : after + 1])), -3)


def plot(runs, baselines):
    figure = Figure(figsize=(12, 5.4), dpi=100, layout="constrained")
    panels = figure.subplots(2, len(WORLDS), sharex=True, sharey=True)
    labels = {"taught": "PPO with the planner", "alone": "PPO alone", "misled": "PPO with random labels"}
    for row, actions in zip(panels, GROUPS.values(), strict=True):
        row[0].set_ylabel(f"success, {actions} actions")
        for axes, world in zip(row, WORLDS, strict=True):
            for colour, (student, label) in enumerate(labels.items()):
                if seeds := runs.get((world, student)):
                    curves = np.array([run[actions] for run in seeds])
                    axes.plot(seeds[0]["steps"], curves.mean(0), f"C{colour}", label=label)
                    axes.fill_between(seeds[0]["steps"], curves.min(0), curves.max(0), color=f"C{colour}", alpha=0.15)
            axes.axhline(baselines[world, "teacher"]["success"], color="grey", linestyle=":", label="the planner")
            axes.set(title=world if actions == "sampled" else "", xlabel="steps" if actions != "sampled" else "")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0, 0].legend(frameon=False)
    figure.savefig(HERE.parent / "docs" / "teacher.png")


def cell(results):
    return f"{fmean(result['success'] for result in results):.1%}, {fmean(result['return'] for result in results):.3f}"


if __name__ == "__main__":
    results = Results("teacher", __doc__)
    baselines = {
        (world, name): results.measure(f"{world} {name}", scored, name, env=f"tutelage/{world}-v0")
        for world in WORLDS
        for name in ("random", "scripted", "teacher")
    }
    cases = [(world, student) for world in WORLDS for student in ("taught", "alone")] + [("DoorKey", "misled")]
    runs = {
        (world, student): [
            results.measure(f"{world} {student} seed {seed}", trained, world, student, seed) for seed in SEEDS
        ]
        for world, student in cases
    }
    if all(map(all, runs.values())) and all(baselines.values()):
        rows = [
            [name, *(cell([baselines[world, name]]) for world in WORLDS)] for name in ("random", "scripted", "teacher")
        ]
        rows += [
            [name, *(cell(runs[world, name]) if (world, name) in runs else "" for world in WORLDS)]
            for name in ("taught", "misled")
        ]
        rows += [["alone", cell(runs["DoorKey", "alone"]), "", "", ""]]
        rows += [["lowest success", *(min(run["success"] for run in runs[world, "taught"]) for world in WORLDS)]]
        rows += [["most seconds", *(max(run["seconds"] for run in runs[world, "taught"]) for world in WORLDS)]]
        for actions in GROUPS.values():
            for student in ("taught", "alone", "misled"):
                counts = [
                    steps_to_80(runs[world, student], actions) if (world, student) in runs else "" for world in WORLDS
                ]
                rows.append([f"steps to 80%, {actions}, {student}", *counts])
        table(["Success, return", *WORLDS], rows)
        plot(runs, baselines)
