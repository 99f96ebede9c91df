"""The figures that a run logs for environments that never end, or mention a number only now and then."""

import pytest
import unruly
from helpers import assert_resumes_exactly, train

import tutelage
from tutelage.collect.source import Collected, as_columns
from tutelage.media.plots import learning_curve
from tutelage.runs.train.counters import Counters
from tutelage.runs.train.progress import Display


def test_an_endless_environment_logs_and_draws_its_reward_per_step(capsys):
    rows = train("ppo", unruly.Endless, steps=500, action_repeat=2).metrics
    assert {row["train/reward_per_step"] for row in rows} == {0.5}
    (panel,) = learning_curve(rows, "Endless").axes
    assert panel.get_ylabel() == "training reward per step" and set(panel.lines[0].get_ydata()) == {0.5}
    display = Display(500, shown=True)
    display.note(rows[-1])
    display.update(500, final=True)
    assert "reward/step 0.5" in capsys.readouterr().err


def test_a_compiled_world_logs_its_reward_per_step():
    rows = train("ppo", "tutelage/CartPole-v0", steps=500).metrics
    assert {row["train/reward_per_step"] for row in rows} == {1}
    assert "training reward per step" not in [panel.get_ylabel() for panel in learning_curve(rows, "Pole").axes]


@pytest.mark.parametrize("key", ["is_success", "success"])
@pytest.mark.parametrize("episodes_in_a_rollout", [1, 4, 20])
def test_an_episode_that_mentions_no_success_had_none(key, episodes_in_a_rollout):
    episodes = [{"index": index, "return": 1.0} for index in range(20)]
    for episode in episodes[9::10]:
        episode |= {f"info/{key}": 1.0, "info/bonus": 3.0, "info_sum/bonus": 3.0}
    counters = Counters()
    for start in range(0, 20, episodes_in_a_rollout):
        counters.count(Collected({}, as_columns(episodes[start : start + episodes_in_a_rollout]), 10, 0))
    row = counters.take_row()
    assert (row["episode/success_rate"], row[f"info/{key}"]) == (0.1, 0.1)
    assert (row["info/bonus"], row["info_sum/bonus"]) == (3, 0.3)

    counters.count(Collected({}, as_columns(episodes[:1]), 10, 0))
    row = counters.take_row()
    assert (row["episode/success_rate"], row["info_sum/bonus"]) == (0, 0) and "info/bonus" not in row


def test_a_run_that_is_told_only_of_successes_logs_their_true_rate():
    assert_resumes_exactly("a2c", unruly.SuccessOnly, 2400, log_every=400)
    rates = [row["episode/success_rate"] for row in tutelage.Run("whole").metrics]
    assert rates == pytest.approx([0.1] * 6, abs=0.03)


def test_an_evaluation_without_a_success_gives_0_once_the_run_has_seen_one():
    class Unlucky(unruly.SuccessOnly):
        def info(self):
            return super().info() if self.np_random_seed > 2_000_000 else {}  # as only training's seeds are

    run = train("ppo", Unlucky, steps=600, eval_every=600, eval_episodes=2)
    assert run.metrics[-1]["eval/success_rate"] == 0
    later = run.evaluate(episodes=2)
    assert (later.success_rate, later.info_sum["bonus"]) == (0, 0)
    assert run.evaluate(episodes=2, env=unruly.Steady).success_rate is None
