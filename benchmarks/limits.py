"""Where the seconds of time_to_score.py's median runs go, beside the least that this machine could spend on them."""

import json
import tempfile
import time

import gymnasium
import jax
import numpy as np
from harness import HERE, Results, table
from race import CASES
from safetensors.numpy import load_file

import tutelage
from tutelage.util.resources import usable_cores

SIDE = 1024
# Passes through each network for one sample of a batch. A gradient is two more, or one if only the input's is needed.
PASSES = {
    "ppo": {"actor": 3, "critic": 3},
    "dqn": {"head": 3 + 2},
    "sac": {"actor": 3 + 1, "critic": 3 + 1 + 2},
}


def bare_speed(env_id, seconds=3):
    """Steps per second of one copy under random actions, with nothing around it."""
    env = gymnasium.make(env_id, disable_env_checker=True)
    env.reset(seed=0)
    actions, steps, start = [env.action_space.sample() for _ in range(1000)], 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        steps += len(actions)
    return round(steps / (time.perf_counter() - start))


def matrix_speed():
    """The best GFLOP/s of a large float32 product, on all cores."""
    matrix, product = jax.random.normal(jax.random.key(0), (SIDE, SIDE)), jax.jit(jax.numpy.matmul)

    def seconds():
        start = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        return time.perf_counter() - start

    return round(2 * SIDE**3 / min(seconds() for _ in range(50)) / 1e9)


def learning_gflop(agent, env, steps):
    with tempfile.TemporaryDirectory() as out:
        run = tutelage.train(agent, env, steps=1, eval_every=0, workers=0, out=out, progress=False)
        config, arrays = run.config, load_file(run.path / "policy.safetensors")
    products = sum(
        passes * array.size
        for network, passes in PASSES[agent].items()
        for name, array in arrays.items()
        if network in name and name.endswith("weight")
    )
    if agent == "ppo":
        samples = steps * (config["epochs"] + 1 / 3)
    else:
        samples = (steps - config["warmup_steps"]) * config["updates_per_step"] * config["batch_size"]
    return round(2 * products * samples / 1e9, 1)


if __name__ == "__main__":
    results, rows = Results("limits", __doc__), []
    raced = json.loads((HERE / "results" / "time_to_score.json").read_text())
    peak = results.measure("GFLOP/s", matrix_speed)
    for agent, env in CASES:
        run = sorted((raced[f"{agent} {env} warm seed {seed}"] for seed in range(3)), key=lambda x: x["seconds"])[1]
        stepping = run["steps"] / results.measure(f"bare {env}", bare_speed, env) / len(usable_cores())
        learning = results.measure(f"{agent} {env} {run['steps']}", learning_gflop, agent, env, run["steps"]) / peak
        start = run["seconds"] - run["collect"] - run["act"] - run["learn"]
        seconds = np.round([start, run["act"], run["collect"], stepping, run["learn"], learning], 2).tolist()
        rows.append([f"{agent}, {env}", *seconds, f"{(stepping + learning) / run['seconds']:.0%}"])
    table(["Seconds", "Starting", "Acting", "Stepping", "At best", "Learning", "At best", "Of the limit"], rows)
    table(["The machine's GFLOP/s"], [[peak]])
