"""Compiled worlds on a GPU: PPO with many copies, default runs beside the same machine's CPU, and exact resuming."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

import jax
from harness import TUTELAGE, Results, table

import tutelage

SEEDS, TIMED_SECONDS = range(3), 2
# The target in steps per second, and settings that make 8 batches of each rollout for 4 epochs.
MANY = {
    "CartPole": (10_000_000, {"steps": 60_000_000, "envs": 8192, "batch_size": 131_072, "epochs": 4}),
    "DoorKey": (1_000_000, {"steps": 20_000_000, "envs": 4096, "batch_size": 16_384}),
}
PIXELS = {"env_args": {"observation": "pixels"}}
DEFAULTS = {
    "ppo, CartPole": ("ppo", "CartPole", {}),
    "ppo, DoorKey": ("ppo", "DoorKey", {}),
    "ppo, Commons": ("ppo", "Commons", {}),
    "ppo, Snake": ("ppo", "Snake", {}),
    "sac, PassWater": ("sac", "PassWater", {}),
    "sac, ClothDrop from pixels": ("sac", "ClothDrop", PIXELS),
    "dreamer, Pendulum from pixels": ("dreamer", "Pendulum", PIXELS),
}
RESUMED = {
    "ppo, Snake": (20_000, "ppo tutelage/Snake-v0"),
    "ppo, DoorKey with the planner": (20_000, "ppo tutelage/DoorKey-v0 --teacher planner"),
    "sac, ClothDrop from pixels": (3000, "sac tutelage/ClothDrop-v0 --env-arg observation=pixels --drq"),
    "dreamer, Pendulum from pixels": (3000, "dreamer tutelage/Pendulum-v0 --env-arg observation=pixels"),
}


def trained(agent, world, seconds=None, **settings):
    """The steps per second from the second row that has learnt, and the final policy's return if it got to the end."""
    marks = []

    def mark(report):
        if any(name.startswith("loss/") for name in report.metrics):
            marks.append((report.step, time.perf_counter()))
        if seconds and len(marks) > 2 and marks[-1][1] - marks[1][1] > seconds:
            report.stop()

    with tempfile.TemporaryDirectory() as out:
        options = {"eval_every": 0, "callback": mark, "out": out, "progress": False}
        run = tutelage.train(agent, f"tutelage/{world}-v0", **options, **settings)
        speed = round((marks[-1][0] - marks[1][0]) / (marks[-1][1] - marks[1][1]))
        return speed, None if seconds else round(run.evaluate(episodes=100).return_mean, 3)


def many(world, settings):
    speeds, scores = zip(*(trained("ppo", world, device="gpu", seed=seed, **settings) for seed in SEEDS), strict=True)
    return {"steps per second": median(speeds), "scores": scores, "device": jax.devices("gpu")[0].device_kind}


def default_speed(agent, world, settings, device):
    return trained(agent, world, TIMED_SECONDS, device=device, log_every=256, **settings)[0]


def resumes_exactly(steps, words):
    """Every process compiles afresh, as after the cache was cleared."""

    def policy_after(lengths):
        with tempfile.TemporaryDirectory() as out:
            for length in lengths:
                flags = f"--steps {length} --schedule-steps {steps} --device gpu --eval-every 0 --out {out}"
                command = [*TUTELAGE, "train", *words.split(), *flags.split()]
                subprocess.run(command, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}, check=True)
            return Path(out, "policy.safetensors").read_bytes()

    with ThreadPoolExecutor() as pool:
        whole, broken = pool.map(policy_after, [[steps], [2 * steps // 3, steps]])
    return whole == broken


if __name__ == "__main__":
    results, rows = Results("gpu", __doc__), []
    for world, (target, settings) in MANY.items():
        if run := results.measure(f"many {world}", many, world, settings):
            sizes = [settings["envs"], settings["steps"], run["steps per second"], target]
            rows.append([world, *sizes, fmean(run["scores"]), run["scores"], run["device"]])
    table(["World", "Copies", "Steps", "Steps/s", "Target", "Score", "Seeds", "Device"], rows)

    rows = []
    for name, case in DEFAULTS.items():
        gpu, cpu = (results.measure(f"{device} {name}", default_speed, *case, device) for device in ("gpu", "cpu"))
        rows.append([name, gpu, cpu, gpu and cpu and f"{gpu / cpu:.1f}x"])
    table(["Steps/s", "GPU", "CPU", "Ratio"], rows)

    same = {name: results.measure(f"resumed {name}", resumes_exactly, *case) for name, case in RESUMED.items()}
    table(
        ["Resumed in another process", "The same bits"],
        [[name, {True: "yes", False: "no"}.get(x)] for name, x in same.items()],
    )
