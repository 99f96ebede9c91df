"""Runs that released versions stored. They are never written again, so a change of format must bring a migration."""

import json
import shutil

import numpy as np
import pytest
from helpers import AGENTS, SMALL, mark_slow
from storing import RUNS as CASES
from storing import STORED, behaviour

import tutelage
from tutelage.agents import load_agent, settings_class
from tutelage.runs.config.request import Request
from tutelage.runs.config.run_settings import RUN_FIELDS
from tutelage.runs.store import config_migrations
from tutelage.util.code import Code

RUNS = sorted(path.name for path in STORED.glob("format-*"))
QUICK = ("-ppo-memory", "-sac", "-turns")


@pytest.mark.parametrize("name", mark_slow(RUNS, *(name for name in RUNS if not name.endswith(QUICK))))
def test_a_stored_run_acts_as_it_did_and_resumes(name, caplog):
    shutil.copytree(STORED / name, "run")
    run, expected = tutelage.Run("run"), json.loads((STORED / f"expected-{name}.json").read_text())
    if "observation" in expected:
        policy, observation = run.policy(), expected["observation"]
        found = [policy.value(observation), *np.ravel(policy.act(observation))]
        assert found == pytest.approx(expected["value and action"], rel=1e-4)
    else:
        found = behaviour(run, expected.get("actions"))
        for key, values in expected.items():
            now, then = (list(side.values()) if isinstance(side, dict) else side for side in (found[key], values))
            np.testing.assert_allclose(now, then, rtol=1e-3, atol=1e-4 * np.abs(then).max(), err_msg=key)
    assert run.policy(best=True, trust=True).step > 0

    rows, steps = run.metrics, run.steps
    run = tutelage.resume("run", steps=2 * steps, trust=True, progress=False)
    assert run.metrics[: len(rows)] == rows and run.steps >= 2 * steps
    added = config_migrations.added_settings(1, run.config["agent"])
    assert not run.config["novelty"] and all(run.config.get(name, value) == value for name, value in added.items())
    assert "did not repeat" not in caplog.text and "left out" not in caplog.text
    assert tutelage.resume("run", steps=3 * steps, trust=True, progress=False).policy().step >= 3 * steps


@pytest.mark.parametrize("kind", CASES)
def test_each_setting_added_since_has_the_value_that_the_run_trained_with(kind):
    stored = tutelage.Run(STORED / f"format-1-{kind}").config
    now = {*RUN_FIELDS, *settings_class(load_agent(Code(stored["agent"]))).model_fields}
    assert now - stored.keys() == {"address"}


@pytest.mark.slow
def test_the_command_that_began_a_stored_run_carries_it_on():
    shutil.copytree(STORED / "format-1-dau", "run")
    agent, env, settings = CASES["dau"]
    for steps in (300, 400):
        run = tutelage.train(agent, env, out="run", workers=0, progress=False, **settings | {"steps": steps})
        assert run.steps >= steps and run.config["smoothing"] == 0


@pytest.mark.parametrize("kind", ["a2c", "sac"])
def test_a_stored_config_repeats_its_run(kind):
    agent, env, _ = CASES[kind]
    asked = Request.to_train(agent, env, {}, STORED / f"format-1-{kind}" / "config.toml", trust=True).asked
    assert not asked.switches and not asked.settings.overlap


@pytest.mark.slow
def test_a_new_run_starts_from_a_stored_policy_with_the_network_that_it_has():
    agent, env, settings = CASES["sac"]
    settings = settings | {"steps": 40, "init_from": STORED / "format-1-sac", "warmup_steps": 10}
    assert not tutelage.train(agent, env, workers=0, progress=False, **settings).config["layer_norm"]


@pytest.mark.parametrize(
    ("stored", "migrated"),
    [
        ({"env": "ale_py:Pong-v4", "atari": True}, {"atari": False}),
        ({"env": "tutelage.worlds.line:Hill"}, {"env": "tutelage/Hill-v0"}),
        ({"env": "ALE/Pong-v5", "atari": True}, {"atari": True}),
        ({"env": "dm_control/cheetah-run-v0", "pixels": True}, {"env_args": {"render_kwargs": {"camera_id": -1}}}),
        ({"roles": {"a": {"agent": "dau"}}}, {"roles": {"a": {"agent": "dau", "smoothing": 0, "cap_values": False}}}),
    ],
)
def test_a_stored_config_builds_what_it_did(stored, migrated):
    assert (
        migrated.items()
        <= config_migrations.config({"format": 1, "agent": "ppo", "env": "games:Shifts"} | stored).items()
    )


@pytest.mark.parametrize("agent", mark_slow(AGENTS, *AGENTS[1:]))
def test_a_copy_of_a_released_agent_file_trains(agent):
    shutil.copy(STORED / "agents-0.1.0" / f"my_{agent}.py", ".")
    env = "Pendulum-v1" if agent in ("sac", "td3") else "CartPole-v1"
    run = tutelage.train(f"my_{agent}.py:Agent", env, out="run", steps=400, workers=0, progress=False, **SMALL[agent])
    assert any(name.startswith("loss/") for row in run.metrics for name in row)
    assert run.evaluate(episodes=2).episodes == 2
