"""Scores with default settings: the final policy's mean return over 100 fresh episodes, for three seeds."""

import re
import shutil
from statistics import fmean

from baselines import Scripted
from harness import RUNS, Results, table

import tutelage

EPISODES = 100
CASES = [
    ("ppo", "CartPole-v1", "100k", 475),
    ("ppo", "Acrobot-v1", "300k", -90),
    ("ppo", "Pendulum-v1", "300k", -200),
    ("ppo", "LunarLander-v3", "1M", 200),
    ("ppo", "MiniGrid-DoorKey-5x5-v0", "200k", 0.9),
    ("ppo", "HalfCheetah-v5", "1M", 3000),
]


def baseline(policy, env):
    return round(tutelage.evaluate(policy, env=env, wrapper=Scripted, episodes=EPISODES).return_mean, 3)


def score(case, agent, env, **settings):
    """The run stays on disk until it is scored, so a benchmark that is stopped resumes inside it."""
    out = RUNS / re.sub(r"\W+", "-", case)
    run = tutelage.train(agent, env, out=out, progress=False, eval_every=0, **settings)
    result = {"return": round(run.evaluate(episodes=EPISODES).return_mean, 3), "steps": run.steps}
    shutil.rmtree(out)
    return result


if __name__ == "__main__":
    results, rows = Results("scores", __doc__), []
    for agent, env, steps, target in CASES:
        baselines = [results.measure(f"{name} {env}", baseline, name, env) for name in ("random", "scripted")]
        cases = [f"{agent} {env} seed {seed}" for seed in range(3)]
        runs = [
            results.measure(case, score, case, agent, env, steps=steps, seed=seed) for seed, case in enumerate(cases)
        ]
        if None not in runs + baselines:
            returns = [run["return"] for run in runs]
            numbers = [f"{number:.4g}" for number in (*baselines, target, fmean(returns))]
            rows.append([agent, env, steps, *numbers, ", ".join(f"{number:.4g}" for number in returns)])
    table(["Agent", "Environment", "Steps", "Random", "Scripted", "Target", "Score", "Seeds"], rows)
