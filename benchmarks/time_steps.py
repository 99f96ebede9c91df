"""Learning at several time steps, with default settings and equal simulated time.

On the pendulum, DAU beside TD3; on the pusher, DAU's value beside the closed form.
"""

import math
import shutil
from statistics import fmean

import numpy as np
from harness import HERE, RUNS, Results, table
from matplotlib.figure import Figure

import tutelage

PENDULUM, PUSHER = "tutelage/Pendulum-v0", "tutelage/Pusher-v0"
TIME_STEPS = (0.05, 0.01, 0.002)
SECONDS = 1500
GAMMA = 0.8
SEEDS = range(3)


def settings_for(agent, dt):
    """TD3 gets DAU's discount and noise for each second, its networks and its number of updates."""
    same = {"envs": 16, "rollout_steps": 10, "hidden": [64, 64], "batch_size": 128, "updates_per_step": 0.1}
    return {} if agent == "dau" else same | {"gamma": GAMMA**dt, "noise": 0.4, "noise_steps": 0.133 / dt}


def baseline(policy, dt):
    return round(tutelage.evaluate(policy, env=PENDULUM, env_args={"dt": dt}, episodes=100).return_mean, 1)


def pendulum(agent, dt, seed):
    out, steps = RUNS / f"pendulum-{agent}-{dt}-{seed}", round(SECONDS / dt)
    sizes = {"steps": steps, "eval_every": steps // 10, "eval_episodes": 20, "eval_sample": False}
    run = tutelage.train(
        agent, PENDULUM, env_args={"dt": dt}, seed=seed, out=out, progress=False, **sizes, **settings_for(agent, dt)
    )
    final = run.evaluate(episodes=100)
    curve = [round(row["eval/return"]) for row in run.metrics if "eval/return" in row]
    shutil.rmtree(out)
    return {"return": round(final.return_mean, 1), "upright": final.success_rate, "curve": curve}


def best_value(position):
    """Move to 0 at full speed, then rest."""
    times = np.linspace(0, abs(position), 1000)
    on_the_way = np.trapezoid(GAMMA**times * np.exp(-((abs(position) - times) ** 2)), times)
    return on_the_way + GAMMA ** abs(position) / math.log(1 / GAMMA)


def pusher(continuous, seed):
    """The largest relative error between -2 and 2, where 95% of episodes start."""
    out = RUNS / f"pusher-{continuous}-{seed}"
    arguments = {"dt": 0.02, "continuous": continuous}
    policy = tutelage.train(
        "dau", PUSHER, env_args=arguments, seed=seed, out=out, progress=False, eval_every=0
    ).policy()
    shutil.rmtree(out)
    return round(max(abs(policy.value([x]) / best_value(x) - 1) for x in np.linspace(-2, 2, 41)), 4)


def plot(runs, scripted):
    figure = Figure(figsize=(9, 3.6), dpi=100, layout="constrained")
    for axes, agent in zip(figure.subplots(1, 2, sharey=True), ("dau", "td3"), strict=True):
        for dt in TIME_STEPS:
            curves = np.array([run["curve"] for run in runs[agent, dt]])
            seconds = np.linspace(SECONDS / 10, SECONDS, curves.shape[1])
            axes.plot(seconds, curves.mean(0), label=f"dt = {dt} s")
            axes.fill_between(seconds, curves.min(0), curves.max(0), alpha=0.15)
        axes.axhline(scripted, color="grey", linestyle=":", label="scripted")
        axes.set(title=agent.upper(), xlabel="simulated seconds")
    figure.axes[0].set_ylabel("return (mean and range of 3 seeds)")
    figure.axes[0].legend(frameon=False)
    figure.savefig(HERE.parent / "docs" / "time-steps.png")


if __name__ == "__main__":
    results = Results("time_steps", __doc__)
    scripts = {
        (name, dt): results.measure(f"{name} {dt}", baseline, name, dt)
        for name in ("random", "scripted")
        for dt in TIME_STEPS
    }
    errors = {
        kind: [results.measure(f"pusher {kind} seed {seed}", pusher, kind == "continuous", seed) for seed in SEEDS]
        for kind in ("discrete", "continuous")
    }
    runs = {
        (agent, dt): [results.measure(f"{agent} {dt} seed {seed}", pendulum, agent, dt, seed) for seed in SEEDS]
        for agent in ("dau", "td3")
        for dt in TIME_STEPS
    }
    table(["Pusher's actions", "Largest error, by seed"], errors.items())
    if all(map(all, runs.values())) and all(scripts.values()):
        rows = [[name, *(scripts[name, dt] for dt in TIME_STEPS)] for name in ("random", "scripted")]
        for agent in ("dau", "td3"):
            means = [[fmean(run[key] for run in runs[agent, dt]) for key in ("return", "upright")] for dt in TIME_STEPS]
            rows.append([agent, *(f"{score:.0f} ({upright:.0%} upright)" for score, upright in means)])
        table(["Pendulum", *(f"dt = {dt}" for dt in TIME_STEPS)], rows)
        plot(runs, scripts["scripted", TIME_STEPS[1]])
