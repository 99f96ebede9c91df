"""Peak resident memory of `tutelage train` and all its workers, for a run and for one ten times longer."""

import subprocess
import tempfile
import time
from contextlib import suppress

import psutil
from harness import TUTELAGE, Results, table

CASES = [("CartPole-v1", 200_000), ("tutelage/CartPole-v0", 500_000), ("HalfCheetah-v5", 100_000)]


def peak_megabytes(env, steps):
    with tempfile.TemporaryDirectory() as out:
        command = [*TUTELAGE, "train", "ppo", env, "--steps", str(steps), "--out", out]
        process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            time.sleep(0.1)
        assert process.returncode == 0
    return round(peak / 1e6)


if __name__ == "__main__":
    results, rows = Results("memory", __doc__), []
    for env, steps in CASES:
        peaks = [results.measure(f"{env} {count}", peak_megabytes, env, count) for count in (steps, 10 * steps)]
        rows.append([env, f"{steps:,}", *(f"{peak} MB" for peak in peaks)])
    table(["Environment", "Steps", "Peak", "Peak, ten times longer"], rows)
