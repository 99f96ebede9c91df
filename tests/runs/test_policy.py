"""A stored policy in the user's own program."""

import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import probes
import pytest
from helpers import train

import tutelage


def test_the_one_file_acts_the_same_in_a_new_process():
    train("ppo", probes.Distant, steps=1500)
    shutil.move("run/policy.safetensors", "alone.safetensors")
    shutil.rmtree("run")
    program = (
        "import pickle, tutelage; pickle.load = pickle.loads = None; p = tutelage.load('alone.safetensors');"
        "print([int(p.act([x])) for x in [1000.1] * 50 + [1000]][-2:])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1, 0]\n"


def test_a_users_loop_gets_the_returns_of_eval_with_memory_stacking_and_repeat():
    run = train("ppo", "CartPole-v1", steps=1000, memory="gru", frame_stack=2, action_repeat=2)
    policy, env, returns = tutelage.load("run"), gymnasium.make("CartPole-v1"), []
    for seed in range(3, 8):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        returns.append(0)
        over = [False]
        while not any(over):
            policy.value(observation)
            observation, reward, *over, _ = env.step(policy.act(observation))
            returns[-1] += reward
    assert returns == run.evaluate(episodes=5, seed=3).returns

    observations = np.random.default_rng(0).normal(0, 0.1, (2, 6, 4))
    memory = policy.act_batch(observations[0]).memory
    mixed = policy.act_batch(observations[1], memory, first=[True] * 3 + [False] * 3).values
    fresh = policy.act_batch(list(observations[1])).values
    assert np.isclose(mixed, fresh).tolist() == [True] * 3 + [False] * 3


def test_sampling_follows_the_probabilities(pole_run):
    policy, observation = tutelage.load(pole_run, seed=0), np.zeros(4)
    chances = policy.probabilities(observation)
    assert chances.sum() == pytest.approx(1) and policy.act(observation) == chances.argmax()
    decision = policy.act_batch(np.zeros((4000, 4)), sample=True)
    assert decision.actions.mean() == pytest.approx(chances[1], abs=0.03)
    assert {int(policy.act(observation, sample=True)) for _ in range(200)} == {0, 1}
    assert decision.values[0] == pytest.approx(policy.value(observation), rel=1e-4)


def test_probabilities_are_nested_like_the_action_and_in_its_units():
    choice, amount, rest = train("ppo", probes.Mixed, steps=1, learning_rate=1e-9).policy().probabilities([0])
    assert choice == pytest.approx([0.25] * 4, abs=0.02) and rest["flags"].shape == (2, 2)
    assert amount.mean == pytest.approx([25], abs=0.5)
    assert amount.std == pytest.approx([25 * tutelage.Run("run").config["initial_std"]], rel=1e-3)


def test_a_mask_is_obeyed_and_cannot_be_forgotten():
    policy = train("ppo", probes.Recall, steps=1).policy()
    observation = {"cue": 0, "asked": 0}
    assert policy.act(observation, mask=[0, 0, 0, 1]) == 3
    with pytest.raises(tutelage.UsageError, match=r'mask=info\["action_mask"\]'):
        policy.act(observation)
    with pytest.raises(tutelage.UsageError, match="allows no action"):
        policy.act(observation, mask=[0] * 4)


@pytest.mark.parametrize(
    ("observation", "message"), [([0] * 3, r"shape \(3,\)"), ([np.nan] * 4, "not finite"), (["a"] * 4, "numbers")]
)
def test_bad_observations_are_refused(pole_run, observation, message):
    with pytest.raises(tutelage.UsageError, match=message):
        tutelage.load(pole_run).act(observation)


def test_a_callback_gets_one_policy_that_keeps_its_memory():
    same = []
    train("ppo", probes.Match, steps=100, callback=lambda report: same.append(report.policy is report.policy))
    assert set(same) == {True}


def test_td3_describes_the_refined_action_that_it_takes():
    policy = train("td3", probes.Match, steps=200, refine=1, env_args={"continuous": True}).policy()
    np.testing.assert_allclose(policy.probabilities([1]).mean, policy.act([1]), atol=1e-6)
