"""Small runs, the command line, and the test that an interrupted run equals an uninterrupted one."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tutelage
from tutelage.cli.main import main
from tutelage.runs.train.learner import Learner
from tutelage.runs.train.update import UpdateResult
from tutelage.util.spelling import flag

DEFAULTS = {
    "workers": 0,
    "eval_every": 0,
    "text_encoder": "none",
    "device": os.environ.get("TUTELAGE_TEST_DEVICE", "auto"),
}

# Tests share these sizes wherever they can, and so share compiled code.
_TINY = {"envs": 4, "rollout_steps": 32, "hidden": [32], "learning_rate": 0.01}
_REPLAY = _TINY | {"batch_size": 32, "warmup_steps": 100, "updates_per_step": 0.5, "replay_size": 10_000}
_MODEL = _REPLAY | {"memory_size": 16, "code_size": 4, "sequence_length": 4, "horizon": 4, "updates_per_step": 0.25}
SMALL = {
    "ppo": _TINY | {"batch_size": 64, "epochs": 4},
    "a2c": _TINY | {"rollout_steps": 8},
    "ac": _TINY | {"rollout_steps": 8, "batch_size": 16},
    "reinforce": _TINY | {"rollout_steps": 8, "batch_size": 16},
    "dqn": _REPLAY | {"target_rate": 0.05},
    "sac": _REPLAY | {"target_rate": 0.05},
    "td3": _REPLAY | {"target_rate": 0.05},
    "dreamer": _MODEL | {"dreams": 32},
    "planet": _MODEL | {"candidates": 16, "elites": 3, "iterations": 2},
    "dau": _REPLAY | {"dt": 1, "learning_rate": 0.003, "eval_sample": False},
}
AGENTS = list(SMALL)


def mark_slow(cases, *slow):
    """Cases for `parametrize`, of which the given ones are marked as slow."""
    assert all(case in cases for case in slow)
    marked = []
    for case in cases:
        values = case if isinstance(case, tuple) else (case,)
        marked.append(pytest.param(*values, marks=pytest.mark.slow) if case in slow else case)
    return marked


def train(agent, env, out="run", **settings):
    return tutelage.train(agent, env, out=out, progress=False, **DEFAULTS | SMALL.get(agent, SMALL["ppo"]) | settings)


def flags(agent="ppo", **settings):
    words = []
    for name, value in (SMALL[agent] | DEFAULTS | settings).items():
        words += [flag(name), *map(str, value if isinstance(value, list) else [value])]
    return words


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(capfd, *words):
    """Runs a command in this process."""
    capfd.readouterr()
    status = main([str(word) for word in words])
    return Result(status, *capfd.readouterr())


def spawn(*words, **options):
    command = [sys.executable, "-P", "-m", "tutelage", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    out, err = process.communicate(timeout=200)
    return Result(process.returncode, out, err)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def committed(source, weights, keys):
    collected = source.collect(weights, keys)
    source.commit()
    return collected


def watch_learning(monkeypatch, note, learns=True):
    """Calls `note` with the learner and the experience before each update, which is skipped unless it `learns`."""
    updated = Learner._updated

    def noted(learner, experience, progress):
        note(learner, experience)
        if learns:
            return updated(learner, experience, progress)
        return UpdateResult(learner._leaves, np.ones(1), None, (), ())

    monkeypatch.setattr(Learner, "_updated", noted)
    if not learns:
        monkeypatch.setattr(Learner, "compile", lambda self: 0)


def read_table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def outcome(folder):
    """Every policy file's bytes, and the metrics without their timings."""
    policies = {
        path: content
        for path, content in contents(folder).items()
        if path.suffix == ".safetensors" and path.parts[0] != "checkpoints"
    }
    rows = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    assert policies and rows
    return policies, [{name: value for name, value in row.items() if not name.startswith("time/")} for row in rows]


def stop_at(step):
    return lambda report: report.stop() if report.step >= step else None


def assert_resumes_exactly(agent, env, steps, **settings):
    """For every agent, guide and world: a run that loses its newest checkpoint midway ends as an unbroken one.

    The logs and policies written after the checkpoint that it resumes from stay behind, as after a kill.
    """
    settings = {"steps": steps, "eval_every": steps // 3, "eval_episodes": 2} | settings
    train(agent, env, "whole", **settings)
    train(agent, env, "broken", checkpoint_every=0, callback=stop_at(0.6 * steps), **settings)
    max(Path("broken/checkpoints").glob("*.safetensors")).unlink()
    assert outcome("broken") != outcome("whole")
    train(agent, env, "broken", **settings)
    assert outcome("broken") == outcome("whole")
