"""A run is never lost, and ends the same however often it is stopped."""

import errno
import json
import shutil
import signal
from pathlib import Path

import faulty
import probes
import pytest
from helpers import (
    AGENTS,
    assert_resumes_exactly,
    cli,
    contents,
    finish,
    flags,
    mark_slow,
    outcome,
    spawn,
    stop_at,
    train,
    wait_until,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tutelage
from tutelage.collect import action_log


def checkpoints(folder="run"):
    return sorted(Path(folder, "checkpoints").glob("*.safetensors"))


@pytest.mark.parametrize("agent", mark_slow(AGENTS, "ac", "dau", "dreamer", "planet", "reinforce"))
@pytest.mark.parametrize("compiled", [False, True])
def test_every_agent_resumes_exactly_on_both_collectors(agent, compiled):
    name = "Pendulum" if agent in ("sac", "td3", "dau") else "CartPole"
    assert_resumes_exactly(agent, f"tutelage/{name}-v0" if compiled else f"{name}-v1", 1200)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param("Hopper-v5", {"workers": 2}, marks=pytest.mark.slow),
        ("LunarLander-v3", {"action_repeat": 2}),
        ("MiniGrid-Empty-Random-5x5-v0", {}),
        pytest.param(probes.Recall, {"memory": "gru", "frame_stack": 2}, marks=pytest.mark.slow),
        (probes.Match, {}),
    ],
)
def test_resume_in_mid_episode(env, settings, caplog):
    assert_resumes_exactly("ppo", env, 1200, **settings)
    assert "did not repeat" not in caplog.text


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGKILL,
        pytest.param(signal.SIGINT, marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
def test_a_signal_loses_nothing(number, capfd):
    settings = {"steps": 20_000, "eval_every": 4000, "eval_episodes": 2}
    whole = train("ppo", "CartPole-v1", "whole", **settings)
    saving = {"checkpoint_every": 0 if number == signal.SIGKILL else 1000}
    process = spawn("train", "ppo", "CartPole-v1", "--out", "run", *flags(workers=1, **settings, **saving))
    wait_until(Path("run/best.safetensors").exists)
    process.send_signal(number)
    result = finish(process)
    assert result.status == (-number if number == signal.SIGKILL else 128 + number)
    assert 0 < int(checkpoints()[-1].stem) < 20_000 and "Traceback" not in result.err

    assert cli(capfd, "resume", "run", "--checkpoint-every", "60").status == 0
    assert outcome("run") == outcome("whole")
    events = EventAccumulator("run").Reload().Scalars("loss/value")
    assert [event.step for event in events] == [row["step"] for row in whole.metrics]


@pytest.mark.slow
def test_ctrl_c_saves_at_once_while_an_environment_hangs():
    arguments = ["--env-arg", "how=hang", "--env-arg", "call=300", "--step-timeout", "500"]
    process = spawn("train", "ppo", "faulty:Faulty", "--out", "run", *arguments, *flags(workers=1))
    wait_until(Path("struck").exists)
    process.send_signal(signal.SIGINT)
    result = finish(process)
    assert result.status == 130 and "tutelage resume run" in result.err
    assert 200 < tutelage.load("run").step < 300


def test_extending_keeps_the_schedule_and_a_moved_run_still_resumes():
    train("ppo", "CartPole-v1", "whole", steps=1500, schedule_steps=500)
    train("ppo", "CartPole-v1", "short", steps=500)
    shutil.copytree("short", "copied")
    shutil.move("short", "moved")
    run = tutelage.resume("moved", steps=1500, progress=False)
    train("ppo", "CartPole-v1", "copied", steps=1500)
    assert outcome("moved") == outcome("copied") == outcome("whole")
    assert run.metrics[-1]["train/learning_rate"] == pytest.approx(0.01 * run.config["learning_rate_end"])
    finished = outcome("moved")
    assert tutelage.resume("moved", steps=100, progress=False).config["steps"] == 1500 and outcome("moved") == finished


def test_without_out_the_same_command_resumes_an_unfinished_run():
    assert str(train("ppo", "CartPole-v1", None, steps=1000, callback=stop_at(300))) == "runs/ppo-CartPole-v1"
    assert str(train("ppo", "CartPole-v1", None, steps=1000, seed=1)) == "runs/ppo-CartPole-v1-2"
    assert str(train("ppo", "CartPole-v1", None, steps=1000)) == "runs/ppo-CartPole-v1"


def test_an_environment_that_does_not_repeat_itself_starts_new_episodes(caplog):
    train("ppo", faulty.Unseeded, steps=200)
    assert tutelage.resume("run", steps=500, progress=False).steps >= 500
    assert "new episode: 0, 1, 2, 3" in caplog.text and "observation 3 of the episode" in caplog.text


def test_what_is_kept_of_an_endless_episode_is_bounded(monkeypatch, caplog):
    monkeypatch.setattr(action_log, "LONGEST_EPISODE", 100)
    train("ppo", probes.Endless, steps=1500, checkpoint_every=0)
    assert checkpoints()[0].stat().st_size == pytest.approx(checkpoints()[-1].stat().st_size, abs=100)
    assert tutelage.resume("run", steps=2000, progress=False).steps >= 2000
    assert "longer than" in caplog.text


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b""])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, caplog):
    train("ppo", "CartPole-v1", steps=1000, checkpoint_every=0)
    before, saved = outcome("run"), checkpoints()
    assert len(saved) == 3
    saved[-1].write_bytes(damage(saved[-1].read_bytes()))
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 99')
    tutelage.resume("run", progress=False)
    assert "is damaged" in caplog.text and outcome("run") == before

    for path in checkpoints():
        path.write_bytes(damage(path.read_bytes()))
    before = contents("run")
    with pytest.raises(tutelage.UsageError, match=r"no sound checkpoint.*`init_from"):
        tutelage.resume("run", progress=False)
    assert contents("run") == before


def test_a_full_disk_stops_the_run_with_the_last_checkpoint_intact(monkeypatch):
    write = Path.write_bytes

    def fill_up(path, content):
        if path.parent.name == "checkpoints" and len(checkpoints()) == 2:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    train("ppo", "CartPole-v1", "whole", steps=1000)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(tutelage.TutelageError, match=r"disk is full\. The last checkpoint is intact"):
            train("ppo", "CartPole-v1", steps=1000, checkpoint_every=0)
    assert sorted(Path("run/checkpoints").iterdir()) == checkpoints()
    tutelage.resume("run", progress=False)
    assert outcome("run") == outcome("whole")


def test_a_failing_callback_costs_no_progress():
    with pytest.raises(ZeroDivisionError):
        train("ppo", "CartPole-v1", steps=1000, callback=lambda report: 1 / (report.step < 500))
    assert tutelage.load("run").step >= 500
    tutelage.resume("run", progress=False)
    train("ppo", "CartPole-v1", "whole", steps=1000)
    assert outcome("run") == outcome("whole")


def test_divergence_never_replaces_a_good_checkpoint():
    class Jackpot(probes.Probe):
        calls = 0

        def reward(self, action):
            Jackpot.calls += 1
            return 1.0 if Jackpot.calls < 300 else 1e38

    with pytest.raises(tutelage.TutelageError, match="diverged"):
        train("ppo", Jackpot, steps=5000, checkpoint_every=0)
    assert tutelage.load("run").step == 256 and tutelage.load("run").value([0]) == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_init_from_starts_a_new_run_from_a_policy(pole_run):
    run = train("ppo", "CartPole-v1", steps=1, learning_rate=1e-9, init_from=pole_run.path, seed=1)
    observation = [0, 0.1, 0.05, 0]
    assert run.policy().probabilities(observation) == pytest.approx(
        pole_run.policy().probabilities(observation), abs=0.02
    )
    assert run.steps < 200
    with pytest.raises(tutelage.UsageError, match=r"same agent, spaces and network.*observations are Box.*\(4,\)"):
        train("ppo", "Acrobot-v1", "other", init_from=pole_run.path)


def test_init_from_fills_target_networks_too():
    first = train("dqn", probes.Delayed, "first", steps=2000, gamma=0.5)
    second = train("dqn", probes.Delayed, steps=300, gamma=0.5, n_step=1, target_rate=1e-9, init_from=first)
    assert second.policy().value([1, 0]) == pytest.approx(1.5, abs=0.15)


@pytest.mark.slow
def test_seeds_started_together_get_a_folder_each():
    processes = [spawn("train", "ppo", "CartPole-v1", *flags(steps=100, seed=seed), "--json") for seed in (1, 2)]
    assert {finish(process).json["run"] for process in processes} == {"runs/ppo-CartPole-v1", "runs/ppo-CartPole-v1-2"}


def test_a_folder_that_is_live_or_holds_something_else_is_refused(capfd):
    def intrude(report):
        for words in (["resume", "run"], ["train", "ppo", "CartPole-v1", "--out", "run", *flags(steps=100)]):
            result = finish(spawn(*words))
            assert result.status == 2 and "Another process is training" in result.err

    train("ppo", "CartPole-v1", steps=100, callback=intrude)
    Path("notes").mkdir()
    Path("notes/thesis.tex").write_text("years of work")
    before = contents(".")
    other = cli(capfd, "train", "ppo", "CartPole-v1", "--out", "run", *flags(gamma=0.5, seed=3))
    assert other.status == 2 and "--gamma is 0.995 there and 0.5 here; --seed is 0 there and 3 here" in other.err
    for out, message in [("notes", "thesis.tex"), ("notes/thesis.tex", "is a file")]:
        result = cli(capfd, "train", "ppo", "CartPole-v1", "--out", out)
        assert result.status == 2 and message in result.err
    assert contents(".") == before


def test_a_resume_names_what_has_changed(caplog):
    Path("maze_walls.py").write_text("WALLS = 1\n")
    Path("maze_env.py").write_text("import maze_walls\nfrom probes import Wage as Maze\n")
    train("ppo", "maze_env:Maze", steps=100)
    Path("maze_walls.py").write_text("WALLS = 2\n")
    record = json.loads(Path("run/provenance.json").read_text())
    record["history"][0]["packages"]["numpy"] = "0.1"
    Path("run/provenance.json").write_text(json.dumps(record))
    tutelage.resume("run", steps=200, progress=False)
    assert "numpy 0.1 is now" in caplog.text and "maze_walls.py was edited" in caplog.text
    assert "maze_env.py" not in caplog.text
