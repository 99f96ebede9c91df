"""Whole-process seconds to a score: our defaults against the peers with the RL Zoo's settings. Use a quiet machine."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from statistics import geometric_mean, median

from harness import HERE, RUNS, Results, table
from race import CASES

SEEDS, LONGEST = range(3), 1800


def raced(library, agent, env, seed, limit=LONGEST, cold=False):
    """SBX gets a warm compilation cache too."""
    with tempfile.TemporaryDirectory() as empty:
        cache = {"JAX_COMPILATION_CACHE_DIR": empty if cold else str(RUNS / "compiled")}
        cache |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"} if library == "sbx" else {}

        def run(limit):
            command = [sys.executable, HERE / "race.py", library, agent, env, *map(str, (seed, time.time(), limit))]
            return json.loads(subprocess.check_output(command, env=os.environ | cache).splitlines()[-1])

        if seed == 0 and not cold and library != "stable_baselines3":
            run(20 if library == "sbx" else 6)
        return run(limit)


def middle(results):
    """The median of lazily measured runs. One that was cut off counts as endless, and two of those settle it."""
    seconds = []
    for result in results:
        seconds.append(result and (result["seconds"] or math.inf))
        if seconds.count(math.inf) > len(SEEDS) / 2:
            return math.inf
    return median(seconds) if all(seconds) else None


if __name__ == "__main__":
    results, rows, ratios = Results("time_to_score", __doc__), [], []
    for agent, env in CASES:

        def seconds(name, library, agent=agent, env=env, **options):
            cases = {seed: f"{agent} {env} {name} seed {seed}" for seed in SEEDS}
            return middle(
                results.measure(case, raced, library, agent, env, seed, **options) for seed, case in cases.items()
            )

        warm, cold, sbx = seconds("warm", "tutelage"), seconds("cold", "tutelage", cold=True), seconds("sbx", "sbx")
        # Only the faster peer counts, so the second is cut off once it cannot be that.
        limit = min(sbx or LONGEST, LONGEST)
        sb3 = seconds("sb3", "stable_baselines3", limit=limit)
        ratios += [min(sbx, sb3) / warm] if warm and sbx and sb3 else []
        ratio = f"{ratios[-1]:.1f}x" if warm and sbx and sb3 else ""
        rows.append([agent, env, warm, cold, f"over {limit}" if sb3 == math.inf else sb3, sbx, ratio])
    table(["Agent", "Environment", "Tutelage", "Cold", "Stable-Baselines3", "SBX", "Over the faster"], rows)
    if len(ratios) == len(CASES):
        table(["Geometric mean"], [[f"{geometric_mean(ratios):.1f}x"]])
