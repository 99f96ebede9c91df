"""Environments that crash, hang or return garbage."""

import os
import signal
from pathlib import Path

import faulty
import probes
import psutil
import pytest
import quirks
from helpers import finish, flags, spawn, train, wait_until

import tutelage
from tutelage.envs.faults import Fault
from tutelage.envs.workers.shared_buffer import Phase
from tutelage.envs.workers.supervision import Supervisor, Timeouts

CAUSES = {
    "raise": "RuntimeError: the simulator caught fire",
    "quit": "SystemExit: 4",
    "exit": "exited with status 3",
    "segfault": "killed by SIGSEGV",
    "hang": "it hung",
    "reward": "reward is inf",
    "observation": "observation[0] is nan",
}
QUICK = {"workers": 1, "step_timeout": 2, "start_timeout": 8}


@pytest.mark.parametrize(
    ("how", "where"),
    [(how, "step") for how in CAUSES]
    + [
        ("raise", "reset"),
        ("segfault", "reset"),
        ("raise", "construction"),
        pytest.param("hang", "construction", marks=pytest.mark.slow),
    ],
)
def test_training_goes_on_after_a_fault(how, where, caplog):
    arguments = {"how": how, "where": where, "call": {"step": 26, "reset": 6, "construction": 2}[where]}
    run = train("ppo", faulty.Faulty, steps=400, env_args=arguments, **QUICK)
    assert run.steps >= 400 and run.restarts == 1
    assert {row["episode/return"] for row in run.metrics if "episode/return" in row} == {10}
    (message,) = caplog.messages
    place = "at step 7 of its episode" if where == "step" else f"in {where}"
    assert message.startswith(f"Copy 1 of faulty:Faulty failed {place}") and CAUSES[how] in message
    assert ("in misbehave" in message) == (how in ("raise", "quit", "segfault", "hang"))


@pytest.mark.slow
def test_a_cut_episode_is_not_learnt_as_an_ending():
    class Fragile(probes.TimeLimited):
        def reward(self, action):
            if self.np_random.random() < 0.1:
                raise ConnectionError
            return 1.0

    run = train("ppo", Fragile, steps=5000, gamma=0.9, max_restarts=100)
    assert run.restarts > 300 and run.policy().value([0]) == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("how", ["raise", "segfault"])
def test_evaluation_plays_a_cut_episode_again(how):
    result = tutelage.evaluate("random", env=faulty.Faulty, episodes=5, seed=1000, env_args={"how": how}, **QUICK)
    assert (result.returns, result.restarts) == ([10] * 5, 1)


def test_an_evaluation_that_cannot_finish_is_left_out_until_that_keeps_happening(caplog):
    class Cursed(probes.Probe):
        def reward(self, action):
            return float("nan") if self.np_random_seed == 1_000_001 else 1.0

    with pytest.raises(tutelage.TutelageError, match="in evaluation failed"):
        train("ppo", Cursed, steps=1000, eval_every=128, max_restarts=2)
    assert caplog.text.count("is left out") == 2 and tutelage.load("run").step == 384


def test_a_fault_that_keeps_coming_back_stops_the_run_saved():
    arguments = {"call": 500, "always": True}
    with pytest.raises(tutelage.TutelageError, match=r"(?s)4 times in a row.*caught fire.*in misbehave") as caught:
        train("ppo", faulty.Faulty, env_args=arguments, max_restarts=3, **QUICK)
    assert caught.value.status == 1 and 350 < tutelage.load("run").step < 500


def test_a_fault_in_the_study_is_reported_and_the_study_goes_on(caplog):
    class Stumbling(quirks.NextDay):
        def pay(self, action):
            if self.time == 5 and faulty.first_time("struck"):
                raise ConnectionError
            return super().pay(action)

    assert tutelage.evaluate("random", env=Stumbling, episodes=10, workers=0).return_mean == pytest.approx(4.5)
    assert "at step 6 of its episode while it was studied: ConnectionError" in caplog.text


def test_an_environment_that_never_worked_stops_before_anything_is_written():
    with pytest.raises(tutelage.TutelageError, match=r"in construction: .*caught fire"):
        train("ppo", faulty.Faulty, env_args={"where": "construction", "call": 0, "always": True}, **QUICK)
    assert not Path("run").exists()


def test_back_off_grows_and_progress_ends_a_streak():
    supervisor = Supervisor("it", Timeouts(max_restarts=5), endless_progress=True)
    supervisor.finished_episode(0)
    waits = [supervisor.failed(Fault(0, Phase.RESET, 0, "down"), row) for row in range(5)]
    assert waits == pytest.approx([0, 0.025, 0.06, 0.16, 0.39], abs=0.03)
    for turn in range(1, 20):
        assert supervisor.failed(Fault(0, Phase.STEP, 500 + turn, "rare"), 1000 * turn) == 0
    with pytest.raises(tutelage.TutelageError, match="at step 900"):
        for turn in range(20, 26):
            supervisor.failed(Fault(0, Phase.STEP, 900, "a bug at the data's end"), 1000 * turn)


def test_the_default_time_limits_suit_quick_and_slow_environments():
    timeouts = Timeouts()
    assert timeouts.limit(Phase.STEP) == 20 and timeouts.limit(Phase.CONSTRUCTION) > 120
    timeouts.record(Phase.FIRST_RESET, 60)
    assert timeouts.limit(Phase.RESET) == 600


def test_one_instance_to_a_process():
    with pytest.raises(tutelage.TutelageError, match=r"already running.*`workers=4`"):
        train("ppo", faulty.OneInstance, steps=100, workers=1)
    assert train("ppo", faulty.OneInstance, steps=100, workers=4, eval_every=100, eval_episodes=1).restarts == 0


def test_a_worker_killed_from_outside_is_replaced():
    def kill_one(report):
        if report.step < 200:
            workers = [child for child in psutil.Process().children() if "worker" in " ".join(child.cmdline())]
            workers[0].kill()

    before = psutil.Process().children()
    run = train("ppo", "CartPole-v1", steps=600, workers=2, callback=kill_one)
    assert run.steps >= 600 and run.restarts == 1
    assert psutil.Process().children() == before


def test_nothing_outlives_a_killed_parent():
    Path("tmp").mkdir()
    words = ["train", "ppo", "faulty:Faulty", "--env-arg", "how=stuck", *flags(workers=2)]
    process = spawn(*words, env=os.environ | {"TMPDIR": str(Path("tmp").absolute())})
    wait_until(lambda: Path("child").exists() and Path("child").read_text())
    family = psutil.Process(process.pid).children(recursive=True)
    assert int(Path("child").read_text()) in [member.pid for member in family]
    process.send_signal(signal.SIGKILL)
    finish(process)

    def gone(member):
        try:
            return member.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, family)), seconds=10)
    assert not list(Path("tmp").iterdir())


def test_a_scripts_fault_is_its_own_copys(caplog):
    calls = []

    def script(observation):
        calls.append(observation)
        return 1 // (len(calls) != 3)

    assert tutelage.evaluate(script, env=probes.Match, episodes=4, workers=0).restarts == 1
    assert "Copy 2" in caplog.text and "ZeroDivisionError" in caplog.text
