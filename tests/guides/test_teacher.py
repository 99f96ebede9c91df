import shutil
from pathlib import Path

import av
import gymnasium
import numpy as np
import probes
import pytest
from helpers import assert_resumes_exactly, cli, mark_slow, outcome, stop_at, train

import tutelage
from tutelage.core.actions import ActionSpace
from tutelage.core.spaces import describe
from tutelage.guides.teacher import labels


def contrary(observation):
    return int(observation[0] < 0)


def unsure(observation):
    return [0.2, 0.8] if observation[0] > 0 else None


def halfway(observation):
    return -observation / 2


class Unpaid(probes.Recall):
    def reward(self, action):
        return 0.0


@pytest.mark.parametrize("agent", mark_slow(["ppo", "ac", "sac", "td3", "dau"], "td3", "dau"))
def test_the_student_follows_a_heavy_teacher_against_the_reward(agent):
    continuous = agent in ("sac", "td3", "dau")
    settings = {"teacher": halfway if continuous else contrary, "teacher_weight": 300, "teacher_steps": 10**6}
    run = train(agent, probes.Match, steps=1500, env_args={"continuous": continuous}, **settings)
    actions = [np.ravel(run.policy().act([cue]))[0] for cue in (-1, 1)]
    assert actions == pytest.approx([0.5, -0.5] if continuous else [1, 0], abs=0.05)
    last = [row for row in run.metrics if "teacher/loss" in row][-1]
    assert last["teacher/agreement"] == 1 and last["teacher/loss"] < 0.05


def test_the_teacher_fades_is_no_longer_called_and_is_outgrown():
    calls = []

    def counted(observation):
        calls.append(observation)
        return [0.1, 0.9] if contrary(observation) else [0.9, 0.1]

    rows = train("ppo", probes.Match, steps=2560, teacher=counted, teacher_weight=20, log_every=1).metrics
    assert len(calls) == 640 and tutelage.evaluate("run", env=probes.Match).return_mean == 1
    assert [row["teacher/weight"] for row in rows[::5]] == pytest.approx([20, 5] + [0] * 6, abs=1e-4)
    assert rows[5]["episode/return"] < 0.4 and "teacher/loss" in rows[9] and "teacher/loss" not in rows[10]


def test_probabilities_are_learnt_and_silence_is_not():
    run = train("ppo", probes.Match, steps=2500, teacher=unsure, teacher_weight=1000, teacher_steps=10**6)
    assert run.policy().probabilities([1]) == pytest.approx([0.2, 0.8], abs=0.02)
    assert run.metrics[-1]["teacher/labelled"] == pytest.approx(0.5, abs=0.2)
    assert run.metrics[-1]["teacher/loss"] == pytest.approx(-0.2 * np.log(0.2) - 0.8 * np.log(0.8), abs=0.01)


@pytest.mark.slow
def test_a_trained_teacher_brings_its_own_memory_and_stays_with_the_run():
    train("ppo", probes.Recall, "old", steps=8000, frame_stack=3, action_repeat=2)
    settings = {"teacher": Path("old"), "teacher_steps": 6000, "frame_stack": 4, "action_repeat": 2, "steps": 4000}
    assert train("ppo", Unpaid, "whole", **settings).evaluate(env=probes.Recall).return_mean == 1
    with pytest.raises(tutelage.UsageError, match="`action_repeat=2`, not 1"):
        train("ppo", Unpaid, teacher="old")
    with pytest.raises(tutelage.UsageError, match="does not fit the environment"):
        train("ppo", probes.Match, teacher="old", action_repeat=2)
    train("ppo", Unpaid, "broken", callback=stop_at(1000), **settings)
    shutil.rmtree("old")
    tutelage.resume("broken", progress=False, callback=[])
    assert outcome("broken") == outcome("whole")
    shutil.rmtree("whole/guides")
    assert tutelage.evaluate("whole", env=probes.Recall).return_mean == 1


@pytest.mark.parametrize("agent", [pytest.param("ac", marks=pytest.mark.slow), "sac"])
def test_stored_labels_resume_exactly(agent):
    continuous = agent == "sac"
    settings = {"teacher": halfway if continuous else unsure, "teacher_labels": "hard", "teacher_steps": 600}
    assert_resumes_exactly(agent, probes.Match, 800, env_args={"continuous": continuous}, **settings)
    if continuous:
        fed = train(agent, probes.Match, "fed", steps=200, preload="whole", env_args={"continuous": True})
        assert "loss/value" in fed.metrics[1]  # before the warm-up would have ended


def test_a_teacher_that_fails_loses_no_steps():
    calls = []

    def tiring(observation):
        calls.append(observation)
        return 1 // (len(calls) != 200)

    with pytest.raises(tutelage.UsageError, match=r"tiring failed: ZeroDivisionError.*test_teacher.py, line"):
        train("ppo", probes.Match, steps=1000, teacher=tiring)
    assert tutelage.load("run").step == 192
    (
        train("ppo", probes.Match, steps=1000, teacher=tiring),
        train("ppo", probes.Match, "whole", steps=1000, teacher=tiring),
    )
    assert outcome("run") == outcome("whole")


def test_labels_of_mixed_actions_under_a_mask():
    space = ActionSpace(describe(probes.Mixed.action_space))
    label = labels.of_advice(space, ([0.5, 0.25, 0.25, 0], [37.5], {"flags": [1, 0], "level": [8]}))
    assert label.tolist() == [0.5, 0.25, 0.25, 0, 0, 1, 1, 0, 0, 1, 0.5]
    masks = np.array([[0, 1, 1, 1] + [1] * 6, [0, 0, 0, 1] + [1] * 6], bool)
    allowed, forbidden = labels.within_mask(space, np.stack([label] * 2), masks)
    assert allowed[:4].tolist() == [0, 0.5, 0.5, 0] and np.isnan(forbidden).all()
    hard = labels.hardened(space, np.stack([label] * 4000), np.random.default_rng(0))
    assert set(hard[:, :-1].flat) == {0, 1} and hard.mean(0) == pytest.approx(label, abs=0.03)


@pytest.mark.parametrize(
    ("agent", "teacher", "message"),
    [
        ("dqn", contrary, "`teacher` needs an agent with a policy head"),
        ("dau", contrary, "`teacher` needs an agent with a policy head"),
        ("ppo", "planer", "Did you mean planner"),
        ("ppo", "planner", "write a tutelage.Briefing"),
        ("ppo", lambda _: 2, "outside Discrete"),
        ("ppo", lambda _: [3.0, -1.0], "add up to 1"),
        ("ppo", lambda _: "left", "not an array of numbers"),
    ],
)
def test_teachers_that_cannot_teach(agent, teacher, message):
    with pytest.raises(tutelage.UsageError, match=message):
        train(agent, probes.Match, steps=1500, teacher=teacher)


@pytest.mark.slow
def test_the_planner_teaches_a_door_world():
    settings = {"teacher": "planner", "teacher_steps": 10**6, "teacher_weight": 10, "learning_rate": 0.003}
    rows = train("ppo", "tutelage/DoorKey-v0", steps=8000, log_every=2000, **settings).metrics
    assert rows[-1]["teacher/labelled"] == 1 and rows[-1]["teacher/agreement"] > 0.7 > rows[0]["teacher/agreement"]


def test_watch_captions_each_frame_with_its_own_situation(capfd, monkeypatch):
    from tutelage.media import video

    said, tiled = [], video.tiled
    monkeypatch.setattr(video, "tiled", lambda *given: said.append(given[2][0]) or tiled(*given))
    assert cli(capfd, "watch", "teacher", "--env", "tutelage/DoorKey-v0", "--workers", 0, "--out", "t.mp4").status == 0
    env = gymnasium.make("tutelage/DoorKey-v0").unwrapped
    (start,) = env.world.planning().assess({"observation": env.reset(seed=0)[0][None]}, np.ones(1, bool)).situations
    assert said[0].startswith(f"{start}\nPlan: ") and said[-1] == ""
    assert said[-2] == "I see [door]. I hold [key].\nPlan: go to door, open"
    with av.open("t.mp4") as film:
        assert film.streams.video[0].frames > len(said)
