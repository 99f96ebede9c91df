"""Scores with default settings: the final policy's mean return over 100 fresh episodes, for three seeds."""

import re
import shutil
from statistics import fmean

from baselines import Scripted
from harness import RUNS, Results, table

import tutelage

EPISODES = 100
CORRELATED = {"noise_steps": 30, "noise": 0.5}
CASES = [
    ("ppo", "CartPole-v1", "100k", 475, {}),
    ("ppo", "Acrobot-v1", "300k", -90, {}),
    ("ppo", "Pendulum-v1", "300k", -200, {}),
    ("ppo", "LunarLander-v3", "1M", 200, {}),
    ("ppo", "MiniGrid-DoorKey-5x5-v0", "200k", 0.9, {"text_encoder": "none"}),
    ("ppo", "HalfCheetah-v5", "1M", 3000, {}),
    ("dqn", "CartPole-v1", "100k", 475, {}),
    ("dqn", "LunarLander-v3", "300k", 200, {}),
    ("sac", "Pendulum-v1", "20k", -175, {}),
    ("td3", "Pendulum-v1", "20k", -175, {}),
    ("sac", "HalfCheetah-v5", "300k", 6000, {}),
    ("a2c", "CartPole-v1", "500k", 450, {}),
    ("ac", "CartPole-v1", "500k", 450, {}),
    ("reinforce", "CartPole-v1", "500k", 450, {}),
    ("td3", "MountainCarContinuous-v0", "30k", 90, CORRELATED),
]


def baseline(policy, env):
    return round(tutelage.evaluate(policy, env=env, wrapper=Scripted, episodes=EPISODES, workers=0).return_mean, 3)


def score(case, agent, env, **settings):
    """The run stays on disk until it is scored, so a benchmark that is stopped resumes inside it.

    Results do not depend on workers, and without them two benchmarks can share two cores.
    """
    out = RUNS / re.sub(r"\W+", "-", case)
    run = tutelage.train(agent, env, out=out, progress=False, eval_every=0, workers=0, **settings)
    result = {"return": round(run.evaluate(episodes=EPISODES).return_mean, 3), "steps": run.steps}
    shutil.rmtree(out)
    return result


if __name__ == "__main__":
    results, rows = Results("scores", __doc__), []
    for agent, env, steps, target, settings in CASES:
        baselines = [results.measure(f"{name} {env}", baseline, name, env) for name in ("random", "scripted")]
        cases = [f"{agent} {env} seed {seed}" for seed in range(3)]
        runs = [
            results.measure(case, score, case, agent, env, steps=steps, seed=seed, **settings)
            for seed, case in enumerate(cases)
        ]
        if None not in runs + baselines:
            returns = [run["return"] for run in runs]
            numbers = [f"{number:.4g}" for number in (*baselines, target, fmean(returns))]
            rows.append([agent, env, steps, *numbers, ", ".join(f"{number:.4g}" for number in returns)])
    table(["Agent", "Environment", "Steps", "Random", "Scripted", "Target", "Score", "Seeds"], rows)
