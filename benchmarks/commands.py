"""Every command's seconds as a whole process and as a Python call, at a small size and at ten times that.

Each is timed with a warm cache. The Python call is the second in its process, so it leaves out imports and compiling.
Use a quiet machine.
"""

import json
import shutil
import subprocess
import sys
import time

from harness import RUNS, TUTELAGE, Results, table

FOLDER = RUNS / "commands"
WORLD, WRAPPER = "tutelage/CartPole-v0", "gymnasium.wrappers:RecordEpisodeStatistics"
SPREAD = "mpe2.simple_spread_v4:parallel_env"
NEEDED = {
    "policy": ("ppo", "CartPole-v1", "30k"),
    "car": ("ppo", "MountainCar-v0", "2k"),
    "swing": ("dreamer", "Pendulum-v1", "1500"),
}
# A function, its arguments and keywords, and the keyword that sets the size with its small value.
CASES = {
    "train ppo CartPole-v1": ("train", ["ppo", "CartPole-v1"], {"out": "new"}, ("steps", 20_000)),
    "train dqn CartPole-v1": ("train", ["dqn", "CartPole-v1"], {"out": "new"}, ("steps", 5000)),
    "train sac Pendulum-v1": ("train", ["sac", "Pendulum-v1"], {"out": "new"}, ("steps", 1500)),
    "train ppo, a world": ("train", ["ppo", WORLD], {"out": "new"}, ("steps", 20_000)),
    "train ppo, a wrapped world": ("train", ["ppo", WORLD], {"out": "new", "wrapper": WRAPPER}, ("steps", 10_000)),
    "train ppo, simple_spread": ("train", ["ppo", SPREAD], {"out": "new"}, ("steps", 2048)),
    "eval": ("evaluate", ["policy"], {}, ("episodes", 20)),
    "watch": ("watch", ["policy"], {"out": "new.mp4"}, ("episodes", 1)),
    "watch scripted, a world": (
        "watch",
        ["scripted"],
        {"env": "tutelage/DoorKey-v0", "out": "new.mp4"},
        ("episodes", 1),
    ),
    "chart": ("chart", ["car"], {"out": "new.png"}, None),
    "imagine": ("imagine", ["swing"], {}, None),
    "export": ("export", ["policy"], {"out": "new.onnx"}, None),
    "report": ("report", ["policy"], {"out": "new.html"}, None),
    "check": ("check", ["CartPole-v1"], {}, None),
}
IN_PYTHON = """
import glob, json, os, shutil, sys, time, tutelage
function, arguments, *calls = json.loads(sys.argv[1])
for keywords in calls:
    shutil.rmtree("new", ignore_errors=True)
    list(map(os.remove, glob.glob("new*")))
    started = time.perf_counter()
    getattr(tutelage, function)(*arguments, **keywords)
    print("seconds", time.perf_counter() - started)
"""


def on_the_command_line(function, arguments, keywords):
    shutil.rmtree(FOLDER / "new", ignore_errors=True)
    for path in FOLDER.glob("new*"):
        path.unlink()
    flags = [word for name, value in keywords.items() for word in (f"--{name}", str(value))]
    command = [*TUTELAGE, "eval" if function == "evaluate" else function, *arguments, *flags]
    started = time.perf_counter()
    subprocess.run(command, cwd=FOLDER, check=True, capture_output=True)
    return round(time.perf_counter() - started, 2)


def seconds(function, arguments, keywords, size):
    """The command's at each size, then the call's. The first call of all warms the caches."""
    calls = [keywords | {size[0]: size[1] * factor} for factor in (1, 10)] if size else [keywords]
    command = [sys.executable, "-c", IN_PYTHON, json.dumps([function, arguments, calls[0], *calls])]
    lines = subprocess.run(command, cwd=FOLDER, check=True, capture_output=True, text=True).stdout.splitlines()
    in_python = [round(float(line.split()[1]), 2) for line in lines if line.startswith("seconds")][1:]
    return {"command": [on_the_command_line(function, arguments, call) for call in calls], "python": in_python}


if __name__ == "__main__":
    results, rows = Results("commands", __doc__), []
    FOLDER.mkdir(parents=True, exist_ok=True)
    for out, (agent, env, steps) in NEEDED.items():
        subprocess.run([*TUTELAGE, "train", agent, env, "--steps", steps, "--out", out], cwd=FOLDER, check=True)
    for name, case in CASES.items():
        if times := results.measure(name, seconds, *case):
            size = f"{case[3][1]:,} {case[3][0]}".replace("1 episodes", "1 episode") if case[3] else ""
            rows.append([name, size, *[*times["command"], None][:2], *[*times["python"], None][:2]])
    table(["Seconds", "Small size", "Command", "Ten times", "Python", "Ten times"], rows)
