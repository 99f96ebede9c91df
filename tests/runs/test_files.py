"""Damaged and newer files, config files, secrets, and other people's runs."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import probes
import pytest
import safetensors.numpy
from helpers import cli, contents, finish, flags, spawn, train

import tutelage


def newer(path):
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["tutelage"]) | {"format": 99}
        safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"tutelage": json.dumps(header)})
    else:
        path.write_text(re.sub(r'(format = |"format": )\d+', r"\g<1>99", path.read_text()))


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("config.toml", "resume"),
        ("metrics.jsonl", "resume"),
        ("provenance.json", "resume"),
        ("checkpoints/*", "resume"),
        ("policy.safetensors", "eval"),
    ],
)
def test_a_newer_format_is_refused(pole_run, capfd, pattern, command):
    shutil.copytree(pole_run.path, "run")
    newer(max(Path("run").glob(pattern)))
    before = contents("run")
    result = cli(capfd, command, "run", *(["--steps", "5000"] if command == "resume" else []))
    assert result.status == 2 and "format 99, which is newer" in result.err
    assert contents("run") == before


def test_a_damaged_policy_is_refused(pole_run):
    content = (pole_run.path / "policy.safetensors").read_bytes()
    for damaged in (content[:300], content[:-4] + b"oops", content.replace(b'\\"step\\": 2', b'\\"step\\": 3')):
        Path("policy.safetensors").write_bytes(damaged)
        with pytest.raises(tutelage.UsageError, match="damaged"):
            tutelage.load("policy.safetensors")


def test_config_files_as_people_save_them():
    text = '# réglages\nSteps = 1e2\nschedule-steps = "2k"\nmemory = "None"\nseed = 1\n[env_args]\nnom = "été"\n'
    Path("mine.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    config = train("ppo", probes.Wage, config="mine.toml", seed=2, env_args={"pay": 3}).config
    assert [config[name] for name in ("steps", "schedule_steps", "memory", "seed")] == [100, 2000, "none", 2]
    assert config["env_args"] == {"nom": "été", "pay": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gama = 0.9", r"no setting gama \(in mine.toml\). Did you mean gamma\?"),
        (b"steps = 100k", "line 1.*quotes"),
        (b"steps = 1.5", "`steps` cannot be 1.5"),
        (b"gamma = true", "`gamma` cannot be True"),
        (b"seed = 1\nSeed = 2", "sets seed twice"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_config_mistakes(content, message):
    Path("mine.toml").write_bytes(content)
    with pytest.raises(tutelage.UsageError, match=message):
        tutelage.train("ppo", "CartPole-v1", config="mine.toml")


def test_a_runs_config_repeats_it(pole_run):
    run = tutelage.train("ppo", "CartPole-v1", config=pole_run.path / "config.toml", progress=False)
    assert run.config == pole_run.config
    assert (run.path / "policy.safetensors").read_bytes() == (pole_run.path / "policy.safetensors").read_bytes()


def test_no_secret_is_written(monkeypatch):
    monkeypatch.setenv("WAGE", "31337.25")
    secrets = {
        "api_key": "hunter2",
        "password": 48151623,
        "url": "https://me:hunter2@localhost/sim",
        "login": {"Password": "hunter2"},
    }
    run = train("ppo", probes.Wage, steps=100, env_args={"pay": "env:WAGE", "token": "X", "level": None, **secrets})
    assert run.metrics[-1]["episode/return"] == 31337.25
    assert not any(b"hunter2" in content or b"48151623" in content for content in contents("run").values())
    assert [run.config["env_args"][name] for name in ("pay", "token")] == ["env:WAGE", "X"]
    assert tutelage.evaluate("run").return_mean == 31337.25
    assert tutelage.evaluate("run", env_args=secrets).return_mean == 31337.25
    assert train("ppo", probes.Wage, "again", config="run/config.toml", env_args=secrets).config == run.config


def test_other_data_makes_another_run():
    train("ppo", probes.Wage, steps=100, env_args={"data": np.arange(3)})
    assert train("ppo", probes.Wage, steps=200, env_args={"data": np.arange(3)}).steps >= 200
    with pytest.raises(tutelage.UsageError, match="different run"):
        train("ppo", probes.Wage, steps=200, env_args={"data": np.arange(4)})
    for out, maker in [("lambda", lambda pay: lambda: probes.Wage(pay)), ("partial", partial(partial, probes.Wage))]:
        train("ppo", maker(1), out, steps=100)
        assert train("ppo", maker(1), out, steps=200).steps >= 200
        with pytest.raises(tutelage.UsageError, match="different run"):
            train("ppo", maker(2), out, steps=200)


TRAP = "open('sprung', 'w').close()\nfrom probes import Wage as Env\nfrom tutelage.agents.ppo import Agent\n"


@pytest.mark.parametrize(
    ("key", "value", "command"),
    [
        ("env", '"trap:Env"', "eval"),
        ("env", '"trap:CartPole-v1"', "watch"),
        ("env", '"run/trap.py:Env"', "resume"),
        ("eval_env", '"trap:Env"', "resume"),
        ("agent", '"trap.py:Agent"', "resume"),
        ("network", '"trap:Env"', "resume"),
        ("wrapper", '["trap:Env"]', "eval"),
        ("wrapper", '"trap:Env"', "train ppo CartPole-v1 --config"),
        ("callback", '["trap:Env"]', "resume"),
    ],
)
def test_someone_elses_run_chooses_no_code(pole_run, capfd, key, value, command):
    shutil.copytree(pole_run.path, "run")
    for path in ("trap.py", "run/trap.py"):
        Path(path).write_text(TRAP)
    lines = Path("run/config.toml").read_text().splitlines()["config" in command :]  # with or without its format
    Path("run/config.toml").write_text("\n".join(f"{key} = {value}" if x.startswith(f"{key} =") else x for x in lines))
    result = cli(capfd, *command.split(), "run/config.toml" if "config" in command else "run")
    assert result.status == 2 and "--trust" in result.err and not Path("sprung").exists()


def test_ones_own_run_opens_from_anywhere_and_a_strangers_only_when_trusted(monkeypatch, capfd):
    Path("own_code.py").write_text("from probes import Wage as Env\nfrom tutelage.agents.ppo import Agent\n")
    assert cli(capfd, "train", "own_code:Agent", "own_code:Env", "--out", "run", *flags(steps=100)).status == 0
    for name in ("own_code", "numpy"):
        Path(f"run/{name}.py").write_text(TRAP)
    assert finish(spawn("eval", ".", "--workers", "1", cwd="run")).status == 0
    assert not Path("run/sprung").exists()

    monkeypatch.setenv("XDG_DATA_HOME", str(Path("another-user").absolute()))
    monkeypatch.setenv("HOME", str(Path("another-user").absolute()))
    with pytest.raises(tutelage.UsageError, match=r"own_code:Agent.*`trust=True`"):
        tutelage.load("run/policy.safetensors")
    assert tutelage.load("run", agent="own_code:Agent").step == 128
    assert cli(capfd, "eval", "run", "--trust").status == 0
