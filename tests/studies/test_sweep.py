"""Sweeps, and workers on Ray. Ray starts only in a network namespace that has nothing but loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli

from tutelage import UsageError
from tutelage.studies.sweep.search_space import SweepPlan

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
START = 'agent = "ppo"\nenv = "CartPole-v1"\n'


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "scene", ["training_outlives_a_node", "a_sweep_outlives_a_node", "a_private_sweep_stays_on_loopback_and_resumes"]
)
def test_on_ray(scene, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace")
    script = Path(__file__).parents[1] / "support" / "on_ray.py"
    subprocess.run([*ISOLATED, sys.executable, script, scene], check=True, env=os.environ | {"HOME": str(tmp_path)})


def test_a_file_as_people_save_it_gives_the_same_plan():
    text = (
        START
        + 'Search = "Grid"\n[Settings]\nenv-arg = {a = 1}\n[Space]\nLearning-Rate = [1, 2]\nenv_args.b = [3, 4, 5]\n'
    )
    Path("s.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    plan = SweepPlan.read(Path("s.toml"))
    assert plan.trials == 6
    assert plan.settings_at({"learning_rate": 1, "env_args.b": 2}) == {"learning_rate": 2, "env_args": {"a": 1, "b": 5}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[space]\nlearning_rat = [1]", "Did you mean learning_rate?"),
        ("[space]\ngamma = { uniform = [0.5, 1.5] }", "--gamma cannot be 1.5"),
        ("[space]\nepochs = { uniform = [1, 4] }", "--epochs cannot be"),
        ("[space]\ngamma = { log = [0, 1] }", "a range from low to high"),
        ("[space]\ngamma = 0.9", "a list of choices"),
        ('search = "grid"\n[space]\ngamma = { uniform = [0, 1] }', "a grid needs a list"),
        ("[space]\nsteps = [1, 2]", "cannot be searched"),
        ("trails = 3\n[space]\ngamma = [1]", "Did you mean trials?"),
        ("", "space has no default"),
    ],
)
def test_a_bad_file_is_refused_before_anything_starts(text, message, capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    Path("s.toml").write_text(START + text)
    result = cli(capfd, "sweep", "s.toml")
    assert result.status == 2 and message in result.err and not Path("runs").exists()


def test_an_error_about_a_key_names_the_bare_key(capfd):
    Path("s.toml").write_text(START + "check_seeds = 0\n[space]\ngamma = [1]")
    message = "In s.toml: check_seeds cannot be 0"
    assert message in cli(capfd, "sweep", "s.toml").err
    with pytest.raises(UsageError, match=message):
        SweepPlan.read(Path("s.toml"))


def test_an_address_needs_workers(capfd):
    assert "needs --workers" in cli(capfd, "train", "ppo", "CartPole-v1", "--address", "auto").err
