"""Kills training with SIGKILL 100 times at random moments, and compares each finished run with an unbroken one.

Ten runs are killed ten times each. One kill in ten falls anywhere in start-up, two wait until a file
is half written, and the rest fall anywhere in training.
"""

import json
import random
import shutil
import subprocess
import time
from contextlib import suppress

from harness import RUNS, TUTELAGE, Results, table

ENVS = {"CartPole-v1": 120_000, "tutelage/CartPole-v0": 250_000, "Hopper-v5": 50_000}
TRIALS = ["CartPole-v1", "tutelage/CartPole-v0"] * 4 + ["Hopper-v5"] * 2
MOMENTS = ["start-up"] + ["save"] * 2 + ["training"] * 7


def command(env, out):
    sizes = ["--steps", ENVS[env], "--eval-every", ENVS[env] // 4, "--eval-episodes", 2, "--checkpoint-every", 0.05]
    return [*TUTELAGE, "train", "ppo", env, "--out", out, *map(str, sizes)]


def outcome(folder):
    files = [*folder.glob("*.safetensors"), *folder.glob("policies/*")]
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    metrics = [{name: value for name, value in row.items() if not name.startswith("time/")} for row in rows]
    return {path.relative_to(folder): path.read_bytes() for path in files}, metrics


def saved_step(folder):
    return max((int(path.stem) for path in folder.glob("checkpoints/*.safetensors")), default=0)


def is_saving(folder, process):
    with suppress(FileNotFoundError):
        return any(folder.glob(f"checkpoints/.*.{process.pid}.partial"))


def kill_once(env, folder, moment, generator):
    before = saved_step(folder)
    process = subprocess.Popen(command(env, folder), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if moment == "start-up":
        time.sleep(generator.uniform(0, 4))
    else:
        while process.poll() is None and saved_step(folder) == before:
            time.sleep(0.005)
        time.sleep(generator.uniform(0, 0.25))
        while moment == "save" and process.poll() is None and not is_saving(folder, process):
            pass
    process.kill()
    assert process.wait() == -9, "the run ended before it was killed"
    return {"past step 0": saved_step(folder) > 0, "inside a save": bool(is_saving(folder, process))}


def trial(number, env):
    whole, broken = RUNS / f"whole-{env.replace('/', '-')}", RUNS / "killed"
    shutil.rmtree(broken, ignore_errors=True)
    generator = random.Random(number)
    kills = [kill_once(env, broken, moment, generator) for moment in generator.sample(MOMENTS, len(MOMENTS))]
    for folder in (whole, broken):
        if saved_step(folder) < ENVS[env]:
            subprocess.run(command(env, folder), check=True, capture_output=True)
    counts = {name: sum(kill[name] for kill in kills) for name in kills[0]}
    return {"kills": len(kills), **counts, "runs identical": int(outcome(broken) == outcome(whole))}


if __name__ == "__main__":
    results = Results("kills", __doc__)
    for stale in RUNS.glob("whole-*"):
        shutil.rmtree(stale)
    trials = [results.measure(f"{number} {env}", trial, number, env) for number, env in enumerate(TRIALS)]
    trials = [result for result in trials if result]
    table(["runs", *trials[0]], [[len(trials), *(sum(result[name] for result in trials) for name in trials[0])]])
