"""A report over 100 runs, and exported policies in a fresh environment that has only onnxruntime and Gymnasium."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import HERE, RUNS, TUTELAGE, Results, table

import tutelage

TESTS, EPISODES = HERE.parent / "tests", 20
EXPORTS = {
    "ppo": ("mazes:Corridor-v0", {"steps": 20_000, "memory": "lstm", "frame_stack": 2}),
    "dqn": ("CartPole-v1", {"steps": 6000}),
    "sac": ("Pendulum-v1", {"steps": 8000}),
}
QUICK = {"progress": False, "workers": 0}


def report_cost():
    """Copies of one real run, with its full log, as 20 groups of 5 seeds. It has its baseline and its video."""
    run = tutelage.train("ppo", "tutelage/CartPole-v0", steps=500_000, out=RUNS / "to-report", **QUICK)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(100):
            config = shutil.copytree(run, Path(folder, str(number))) / "config.toml"
            text = config.read_text().replace("\nseed = 0", f"\nseed = {number % 5}")
            config.write_text(text.replace("\nepochs = 10", f"\nepochs = {1 + number // 5}"))
        started, page = time.perf_counter(), Path(folder, "report.html")
        subprocess.run([*TUTELAGE, "report", folder, "--out", page], check=True)
        assert page.read_text().count("<input") == 20 and "<video" in page.read_text()
        return [len(run.metrics), round(time.perf_counter() - started, 1), round(page.stat().st_size / 1e6, 1)]


def exported(agent):
    python, (env, settings) = RUNS / "bare" / "bin" / "python", EXPORTS[agent]
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "onnxruntime", "gymnasium"], check=True)
    with tempfile.TemporaryDirectory() as out:
        run = tutelage.train(agent, env, out=out, eval_every=0, **QUICK, **settings)
        command = [python, HERE.parent / "examples" / "play_onnx.py", run.export(), env, str(EPISODES)]
        theirs = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(TESTS)}))
        ours = run.evaluate(episodes=EPISODES).returns
    return [sum(ours) / EPISODES, sum(theirs) / EPISODES, max(abs(a - b) for a, b in zip(ours, theirs, strict=True))]


if __name__ == "__main__":
    sys.path.append(str(TESTS))
    results = Results("studies", __doc__)
    table(["Runs", "Rows in each", "Seconds", "MB"], [[100, *(results.measure("report", report_cost) or [])]])
    rows = [
        [agent, EXPORTS[agent][0], *(results.measure(f"export {agent}", exported, agent) or [])] for agent in EXPORTS
    ]
    table(["Agent", "Environment", "Return", "Exported", "Largest difference"], rows)
