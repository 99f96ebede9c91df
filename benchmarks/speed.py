"""Steps per second after warm-up, beside Stable-Baselines3 and SBX at equal settings. Use a quiet machine.

The libraries take turns, so that a slow spell of the machine falls on all of them.
"""

import subprocess
import sys
from statistics import median

from harness import HERE, Results, table

ROUNDS = 3
PEERS = ("stable_baselines3", "sbx")
# Agent, our environment and steps, the peers' environment and steps, and the target ratio.
CASES = [
    ("ppo", "CartPole-v1", 150_000, "CartPole-v1", 40_000, 3),
    ("ppo", "tutelage/CartPole-v0", 600_000, "CartPole-v1", 40_000, 7),
    ("ppo", "HalfCheetah-v5", 60_000, "HalfCheetah-v5", 30_000, 2.5),
    ("sac", "Pendulum-v1", 800, "Pendulum-v1", 500, 1.4),
    ("td3", "Pendulum-v1", 1000, "Pendulum-v1", 600, 1.4),
    ("dqn", "CartPole-v1", 6000, "CartPole-v1", 3000, 2.5),
]


def speed(*arguments):
    command = [sys.executable, HERE / "timed_run.py", *map(str, arguments)]
    return round(float(subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()[-1]))


def race(results, agent, env, steps, peer_env, peer_steps):
    """Each library's median. The first round also finds each peer's best thread count."""

    def one(library, threads, number):
        where, count = (env, steps) if library == "tutelage" else (peer_env, peer_steps)
        case = f"{agent} {where} {library} {threads} round {number}"
        return results.measure(case, speed, library, agent, where, threads, count)

    threads = {"tutelage": "auto"} | {
        peer: max((1, 2), key=lambda n, peer=peer: one(peer, n, 0) or 0) for peer in PEERS
    }
    rounds = [[one(library, count, number) for library, count in threads.items()] for number in range(ROUNDS)]
    return [median(speeds) for speeds in zip(*rounds, strict=True)] if all(map(all, rounds)) else None


if __name__ == "__main__":
    results, rows = Results("speed", __doc__), []
    for *case, target in CASES:
        if speeds := race(results, *case):
            rows.append([*case[:2], *(f"{x:,}" for x in speeds), f"{speeds[0] / max(speeds[1:]):.2f}x", f"{target}x"])
    table(["Agent", "Environment", "Tutelage", "Stable-Baselines3", "SBX", "Ratio", "Target"], rows)
