"""Steps per second after warm-up, beside Stable-Baselines3 and SBX at equal settings. Use a quiet machine.

The libraries take turns, so that a slow spell of the machine falls on all of them.
"""

import subprocess
import sys
from statistics import median

from harness import HERE, Results, table

ROUNDS = 3
PEERS = [(library, threads) for library in ("stable_baselines3", "sbx") for threads in (1, 2)]
# Agent, our environment and steps, the peers' environment and steps, and the target ratio.
CASES = [
    ("ppo", "CartPole-v1", 200_000, "CartPole-v1", 60_000, 2),
    ("ppo", "tutelage/CartPole-v0", 800_000, "CartPole-v1", 60_000, 7),
    ("ppo", "HalfCheetah-v5", 80_000, "HalfCheetah-v5", 40_000, 1.4),
    ("sac", "Pendulum-v1", 1600, "Pendulum-v1", 600, 1.3),
    ("td3", "Pendulum-v1", 2000, "Pendulum-v1", 800, 1.3),
    ("dqn", "CartPole-v1", 8000, "CartPole-v1", 4000, 2),
]


def speed(*arguments):
    command = [sys.executable, HERE / "timed_run.py", *map(str, arguments)]
    return round(float(subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()[-1]))


if __name__ == "__main__":
    results, rows = Results("speed", __doc__), []
    for agent, env, steps, peer_env, peer_steps, target in CASES:
        entrants = [("tutelage", agent, env, "auto", steps)]
        entrants += [(library, agent, peer_env, threads, peer_steps) for library, threads in PEERS]
        rounds = [
            [
                results.measure(f"{' '.join(map(str, (*who[1:3], who[0], who[3])))} round {n}", speed, *who)
                for who in entrants
            ]
            for n in range(ROUNDS)
        ]
        if all(map(all, rounds)):
            ours, *peers = map(median, zip(*rounds, strict=True))
            speeds = [f"{number:,}" for number in (ours, max(peers[:2]), max(peers[2:]))]
            rows.append([agent, env, *speeds, f"{ours / max(peers):.2f}x", f"{target}x"])
    table(["Agent", "Environment", "Tutelage", "Stable-Baselines3", "SBX", "Ratio", "Target"], rows)
