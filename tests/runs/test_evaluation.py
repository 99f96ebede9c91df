import numpy as np
import probes
import pytest
from helpers import train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tutelage


def test_short_episodes_are_not_favoured_and_info_is_reported():
    result = tutelage.evaluate("random", env=probes.Lottery, episodes=50, seed=2, workers=0)
    assert result.returns == [1, 100] * 25
    assert (result.return_mean, result.return_std, result.length_mean, result.success_rate) == (50.5, 49.5, 50.5, 0.5)
    assert result.info == {"is_success": 0.5, "time": 50.5, "costs/fuel": 0.5}
    assert result.info_sum == {"is_success": 50, "time": (1 + 5050) / 2, "costs/fuel": 25.25}


def test_an_endless_episode_is_cut_and_that_is_reported(caplog):
    result = tutelage.evaluate("random", env=probes.Endless, episodes=1, workers=0)
    assert (result.returns, result.capped) == ([10_000], 1)
    assert "cut at 10000 steps" in caplog.text


def test_episodes_are_paired_by_seed(pole_run):
    for policy, options in [(pole_run, {}), ("random", {"env": "CartPole-v1", "workers": 0})]:
        many = tutelage.evaluate(policy, episodes=20, **options).returns
        assert tutelage.evaluate(policy, episodes=3, seed=15, **options).returns == many[15:18]
        assert len(set(many)) > 3


def test_scripts():
    assert tutelage.evaluate("scripted", env="tutelage/CartPole-v0", episodes=3).returns == [500] * 3
    assert tutelage.evaluate(lambda x: int(x[0] > 0), env=probes.Match, workers=0).return_mean == 1
    assert tutelage.evaluate("random", env=probes.Needle, workers=0).restarts == 0
    with pytest.raises(tutelage.UsageError, match="action that does not fit: action is 7"):
        tutelage.evaluate(lambda x: 7, env=probes.Match, workers=0)


def test_recorded_episodes_replay_in_the_environment(pole_run):
    import gymnasium

    result = pole_run.evaluate(episodes=6, seed=4, sample=True, record="episodes.npz")
    arrays, env, seeds = np.load("episodes.npz"), gymnasium.make("CartPole-v1"), iter(range(4, 10))
    assert arrays["reward"].sum() == sum(result.returns) and arrays["last"].sum() == 6
    for row, observation in enumerate(arrays["observation"]):
        outcome = env.reset(seed=next(seeds)) if arrays["first"][row] else env.step(arrays["action"][row - 1])
        assert (outcome[0] == observation).all()


def test_the_best_and_earlier_policies_are_kept(pole_run):
    evaluations = {row["step"]: row["eval/return"] for row in pole_run.metrics if "eval/return" in row}
    assert len(evaluations) == 4
    best = pole_run.evaluate(best=True, seed=1_000_000, episodes=10)
    assert best.return_mean == evaluations[best.step] == max(evaluations.values())
    assert abs(pole_run.policy(at=1000).step - 1000) < 200
    with pytest.raises(tutelage.UsageError, match="has not reached"):
        pole_run.policy(at=50_000)


def test_the_series_of_policies_is_bounded_and_spans_the_run():
    run = train("ppo", "CartPole-v1", steps=8000, schedule_steps=1000)
    steps = sorted(int(path.stem) for path in (run.path / "policies").iterdir())
    assert 10 <= len(steps) <= 20 and steps[0] < 1000 and steps[-1] > 7000


def test_evaluation_uses_held_out_data_and_best_by_chooses():
    run = train("ppo", probes.Wage, steps=300, eval_every=100, env_args={"pay": 1}, eval_env_args={"pay": 5})
    assert (run.metrics[-1]["episode/return"], run.metrics[-1]["eval/return"]) == (1, 5)
    run = train("ppo", "CartPole-v1", "worst", steps=2000, eval_every=500, best_by="min:length")
    lengths = {row["step"]: row["eval/length"] for row in run.metrics if "eval/length" in row}
    assert lengths[run.policy(best=True).step] == min(lengths.values()) < max(lengths.values())


def test_tensorboard_has_every_metric(pole_run):
    events = EventAccumulator(str(pole_run.path)).Reload()
    tags = {"loss/policy", "loss/value", "train/entropy", "train/kl", "train/clip_fraction", "train/explained_variance"}
    assert tags | {"time/collect", "time/act", "time/learn", "eval/return"} <= set(events.Tags()["scalars"])
    logged = [(event.step, event.value) for event in events.Scalars("loss/value")]
    assert logged == [(row["step"], np.float32(row["loss/value"])) for row in pole_run.metrics]
