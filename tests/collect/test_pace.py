"""Workers that fall out of step, and learning that overlaps with collecting, change no result."""

import os
import threading
import time
from pathlib import Path

import games
import probes
import pytest
from helpers import assert_resumes_exactly, mark_slow, outcome, train, watch_learning

from tutelage.collect import stepping
from tutelage.collect.worker_source import WorkerSource
from tutelage.envs.study.pace import CallTimer, pace
from tutelage.envs.workers import placement
from tutelage.envs.workers.placement import WorkerPlacement


def test_the_others_go_on_while_one_copy_is_stuck():
    def make():
        class Rendezvous(probes.Probe):
            """The first copy to start training does not finish its reset until another has taken 20 steps."""

            length = 1000

            def reset(self, *, seed=None, options=None):
                if seed > 2**24:
                    try:
                        os.close(os.open("stuck", os.O_CREAT | os.O_EXCL))
                    except FileExistsError:
                        pass
                    else:
                        while not Path("passed").exists():
                            time.sleep(0.01)
                self.is_training = seed > 2**24
                return super().reset(seed=seed)

            def reward(self, action):
                if self.is_training and self.time == 20:
                    Path("passed").touch()
                return 1.0

        return Rendezvous()

    run = train("ppo", make, steps=60, envs=2, workers=2, start_timeout=20, max_restarts=0)
    assert run.restarts == 0 and Path("stuck").exists()


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    mark_slow(
        [
            ("ppo", "CartPole-v1", {"memory": "gru", "frame_stack": 2}),
            ("ppo", games.Turns, {}),
            ("sac", "Pendulum-v1", {"noise_steps": 5}),
            ("dreamer", "CartPole-v1", {}),
        ],
        ("sac", "Pendulum-v1", {"noise_steps": 5}),
        ("dreamer", "CartPole-v1", {}),
    ),
)
def test_workers_that_are_out_of_step_give_the_results_of_lockstep(agent, env, settings, monkeypatch):
    train(agent, env, "together", steps=600, **settings)
    gaps = []

    def the_last_is_quickest(pool, busy, rows, patience):
        gaps.append(max(rows) - min(rows))
        return busy[-1:] if len(gaps) % 5 else busy

    monkeypatch.setattr(stepping, "_finished", the_last_is_quickest)
    train(agent, env, "apart", steps=600, workers=3, **settings)
    assert max(gaps) > 3 and outcome("apart") == outcome("together")


def test_an_environment_that_waits_gets_more_workers_than_cores(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: [0, 1])
    steps, resets = CallTimer(), CallTimer()
    steps.calls = [(2e-5, 2e-5)] * 100
    assert WorkerPlacement(None, "", *pace(steps, resets)).count(4) == 1
    resets.calls = [(0.1, 0.1)]
    assert WorkerPlacement(None, "", *pace(steps, resets)).count(4) == 2
    resets.calls = [(0.1, 0.001)]
    assert WorkerPlacement(None, "", *pace(steps, resets)).count(4) == 4


def test_an_overlapped_update_runs_during_the_next_rollout(monkeypatch):
    """After the first update, each waits for the other, which they could not do in turns."""
    meeting, collect, calls = threading.Barrier(2, timeout=30), WorkerSource.collect, []

    def collect_after_meeting(source, weights, keys):
        calls.append(meeting.wait() if len(calls) > 1 else None)
        return collect(source, weights, keys)

    monkeypatch.setattr(WorkerSource, "collect", collect_after_meeting)
    watch_learning(monkeypatch, lambda *_: len(calls) > 1 and meeting.wait())
    train("ppo", "CartPole-v1", steps=400, overlap=True)
    assert len(calls) == 4


@pytest.mark.parametrize("agent", mark_slow(["ppo", "reinforce"], "reinforce"))
def test_an_on_policy_run_with_overlap_resumes_exactly(agent):
    assert_resumes_exactly(agent, "CartPole-v1", 1200, overlap=True)


def test_an_interruption_while_an_update_runs_loses_nothing(monkeypatch):
    settings = {"steps": 1200, "prioritized": True}
    train("dqn", "CartPole-v1", "whole", **settings)
    collect, calls = WorkerSource.collect, []

    def interrupted(source, weights, keys):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return collect(source, weights, keys)

    monkeypatch.setattr(WorkerSource, "collect", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("dqn", "CartPole-v1", "broken", **settings)
    train("dqn", "CartPole-v1", "broken", **settings)
    assert outcome("broken") == outcome("whole")
