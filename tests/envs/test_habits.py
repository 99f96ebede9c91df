"""Environments that ignore their seed, keep state, share it, or bend the API."""

import collections
import datetime
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import quirks
from helpers import assert_resumes_exactly, cli, mark_slow, outcome, train

import tutelage
from tutelage.envs.study import plain

WALKERS = [quirks.NextDay, quirks.NextRow, quirks.Cycling]


@pytest.mark.parametrize("env", WALKERS)
def test_evaluation_walks_through_the_data_in_order_and_from_its_start(env):
    run = train("ppo", env, steps=600, eval_every=200, eval_episodes=7)
    assert [row["eval/return"] for row in run.metrics if "eval/return" in row] == pytest.approx([3, 3, 3])
    assert run.evaluate(episodes=10).returns == pytest.approx(list(range(10)))


@pytest.mark.parametrize("env", WALKERS)
def test_training_copies_start_at_different_places_in_the_data(env):
    run = train("ppo", env, steps=40, rollout_steps=11)
    assert run.metrics[0]["episode/return"] == pytest.approx(np.mean([0, 1, 2, 3]))


@pytest.mark.slow
def test_a_cursor_in_the_class_is_started_anew_in_a_new_process():
    run = train("ppo", quirks.SharedCalendar, steps=400, eval_every=200, eval_episodes=7, workers=1)
    assert [row["eval/return"] for row in run.metrics if "eval/return" in row] == pytest.approx([3, 3])


DICE = [quirks.NumpyDice, quirks.PythonDice, quirks.LateDice, quirks.OwnDice, quirks.RandomMap]


@pytest.mark.parametrize("env", DICE)
def test_other_generators_give_one_result_for_one_seed(env, caplog):
    assert_resumes_exactly("ppo", env, 1500)
    assert not caplog.text
    assert tutelage.evaluate("random", env=env, workers=0).return_std > 0


@pytest.mark.parametrize("env", mark_slow(DICE[:2], quirks.PythonDice))
def test_global_generators_give_one_result_for_any_workers(env):
    train("ppo", env, "here", steps=300)
    train("ppo", env, "apart", steps=300, workers=2)
    assert outcome("here") == outcome("apart")


def test_a_generator_with_a_fixed_seed_does_not_make_all_episodes_one():
    always = tutelage.evaluate(lambda observation: 0, env=quirks.OwnDice, env_args={"fixed": 1}, episodes=8, workers=0)
    assert len(set(always.returns)) > 2


def test_train_says_what_check_finds(caplog, capfd):
    train("ppo", quirks.Entropy, steps=100)
    assert "same seed and actions gave different steps" in caplog.text
    assert "same seed and actions gave different steps" in cli(capfd, "check", "quirks:Entropy", "--workers", 0).out
    assert "plays its episodes in order" in cli(capfd, "check", "quirks:NextDay", "--workers", 0).out
    assert "Nothing is wrong" in cli(capfd, "check", "quirks:Coin", "--workers", 0).out


def normalized_coin():
    return gymnasium.wrappers.NormalizeObservation(quirks.Coin())


@pytest.mark.parametrize(
    "env", [quirks.Curriculum, quirks.NextDay, quirks.NextRow, quirks.SavingCycle, normalized_coin]
)
def test_state_between_episodes_outlasts_a_resume(env, caplog):
    assert_resumes_exactly("ppo", env, 1500)
    assert not caplog.text
    if env is quirks.Curriculum:
        rows = tutelage.Run("broken").metrics
        assert rows[-1]["info/played"] > 30 and rows[-1]["info/level"] > 3
        assert {row["eval/info/played"] for row in rows if "eval/return" in row} == {1}


def test_what_a_resume_would_lose_is_named(caplog):
    train("ppo", quirks.Cycling, steps=100)
    assert "Cycling.days" in caplog.text and "state_dict()" in caplog.text


@pytest.mark.slow
def test_state_outlasts_a_crash():
    run = train("ppo", quirks.Curriculum, steps=1500, workers=1, env_args={"fails_after": 20})
    assert run.restarts == 1 and Path("failed").exists() and run.metrics[-1]["info/played"] > 30


def test_kept_state_that_makes_a_copy_fail_is_dropped(caplog):
    assert train("ppo", quirks.RunsOut, steps=1500).steps >= 1500
    assert "without the day that it had kept" in caplog.text


@pytest.mark.slow
def test_a_worker_that_has_leaked_is_replaced():
    run = train("ppo", quirks.Leaky, steps=1500, workers=1)
    assert run.steps >= 1500 and 0 < run.restarts <= 8


@pytest.mark.parametrize("env", [quirks.same_object, quirks.SameBoard])
def test_copies_that_share_an_object_are_refused_in_one_process(env):
    with pytest.raises(tutelage.UsageError, match="share an object"):
        train("ppo", env)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("env", [quirks.same_object, quirks.SameBoard])
def test_copies_that_share_an_object_get_a_process_each(env):
    assert train("ppo", env, steps=2000, workers="auto").evaluate().return_mean == 10


def test_a_true_ending_needs_no_observation(caplog):
    assert train("ppo", quirks.Vanishing, steps=1500).evaluate().return_mean == 10
    assert not caplog.text
    with pytest.raises(tutelage.UsageError, match="None, which only that of a terminated episode"):
        train("ppo", quirks.Vanishing, "cut", env_args={"truncates": True})


@pytest.mark.parametrize("style", ["tidy", "only last", "only rewards"])
def test_a_turn_based_game_may_fill_either_account_of_its_rewards(style):
    result = tutelage.evaluate("random", env=quirks.Turns, env_args={"style": style}, workers=0)
    assert result.player_means == {"p_0": 5, "p_1": 5}


@pytest.mark.parametrize("style", ["stale", "uncleared"])
def test_accounts_that_disagree_are_refused(style):
    with pytest.raises(tutelage.UsageError, match=r"last\(\) shows p_0 .* _clear_rewards"):
        train("ppo", quirks.Turns, env_args={"style": style})
    assert not Path("run").exists()


def test_plain_values_come_back_from_json_as_they_were():
    value = {
        (1, 2): [np.float32(1.5), np.arange(6, dtype=np.int16).reshape(2, 3), {3}, float("inf"), 2**70],
        "time": (datetime.datetime(2020, 2, 29, 1), datetime.timedelta(hours=30), np.datetime64("2020-01-01")),
        None: [collections.deque([True], 3), collections.Counter("aab"), collections.defaultdict(list, a=[1])],
    }
    assert repr(plain.decoded(json.loads(json.dumps(plain.encoded(value))))) == repr(value)
    with pytest.raises(plain.NotPlainError):
        plain.encoded([object()])


@pytest.mark.parametrize("design", mark_slow(range(21), *range(2, 21)))
def test_a_random_environment_is_learnt_or_refused(design, caplog):
    """Its spaces, scales and habits are drawn from all the kinds above and in test_scaling.py."""
    settings = {"env_args": {"design": design}, "learning_rate": 0.003, "channels": 6}
    if "shares" in quirks.Patchwork(design).habits:
        with pytest.raises(tutelage.UsageError, match="share an object"):
            train("ppo", quirks.Patchwork, **settings)
        return
    assert_resumes_exactly("ppo", quirks.Patchwork, 4500, **settings)
    assert tutelage.evaluate("whole", episodes=30).return_mean > 9.5
    assert all("no bound" in record.message for record in caplog.records)
