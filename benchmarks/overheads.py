"""What starting and the worker processes cost, as ratios of whole processes that take turns. Use a quiet machine."""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median

from harness import TUTELAGE, Results, table

IMPORT_JAX = [sys.executable, "-c", "import jax.numpy; jax.numpy.zeros(1)"]
SPIN = [sys.executable, "-c", "while True: pass"]


def training(steps, *flags):
    return [*TUTELAGE, "train", "ppo", "CartPole-v1", "--steps", steps, *flags]


def seconds(command, busy=0):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for _ in range(busy):
            stack.callback(stack.enter_context(subprocess.Popen(SPIN)).kill)
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started


def in_turns(rounds, *cases):
    """Each case's median, after one run that warms the cache."""
    seconds(*cases[0])
    timings = [[seconds(*case) for case in cases] for _ in range(rounds)]
    return [round(median(column), 2) for column in zip(*timings, strict=True)]


COMPARISONS = {
    "2k steps, over importing JAX": (7, [training("2k")], [IMPORT_JAX]),
    "200k steps, over `--workers 0`": (3, [training("200k")], [training("200k", "--workers", "0")]),
    "200k steps beside two busy processes, over alone": (3, [training("200k"), 2], [training("200k")]),
}

if __name__ == "__main__":
    results, rows = Results("overheads", __doc__), []
    for name, arguments in COMPARISONS.items():
        if pair := results.measure(name, in_turns, *arguments):
            rows.append([name, *pair, f"{pair[0] / pair[1]:.2f}x"])
    table(["Default PPO on CartPole-v1", "Seconds", "The other's", "Ratio"], rows)
