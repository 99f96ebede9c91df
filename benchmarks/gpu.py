"""Compiled PPO on tutelage/CartPole-v0 on a GPU: steps per second after warm-up, and the score that it reaches."""

import tempfile
import time

import jax
from harness import Results, table

import tutelage

# Copies, and the steps of the run. Each rollout of 128 steps makes 8 batches, for 4 epochs.
CASES = [(16, 1_000_000), (1024, 30_000_000), (8192, 150_000_000)]


def measure(envs, steps):
    marks = []
    with tempfile.TemporaryDirectory() as out:
        run = tutelage.train(
            "ppo",
            "tutelage/CartPole-v0",
            **{"steps": steps, "envs": envs, "batch_size": 16 * envs, "epochs": 4, "device": "gpu", "eval_every": 0},
            callback=lambda report: marks.append((report.step, time.perf_counter())),
            out=out,
            progress=False,
        )
        score = run.evaluate(episodes=100).return_mean
    first, last = marks[len(marks) // 4], marks[-1]
    speed = round((last[0] - first[0]) / (last[1] - first[1]))
    return {"steps per second": speed, "return": score, "device": jax.devices("gpu")[0].device_kind}


if __name__ == "__main__":
    results = Results("gpu", __doc__)
    runs = {envs: results.measure(f"{envs} copies", measure, envs, steps) for envs, steps in CASES}
    table(["Copies", "Steps/s", "Score", "Device"], [[envs, *run.values()] for envs, run in runs.items() if run])
