"""Every agent finds the known values and actions of the probe environments."""

import helpers
import numpy as np
import probes
import pytest
from helpers import DEFAULTS, mark_slow

import tutelage
from tutelage.agents import AGENTS

DISCRETE = ["ppo", "a2c", "ac", "reinforce", "dqn", "sac", "dau", "dreamer", "planet"]
CONTINUOUS = ["ppo", "a2c", "sac", "td3", "dau", "dreamer", "planet"]
KINDS = [(agent, False) for agent in DISCRETE] + [(agent, True) for agent in CONTINUOUS]
ONE_KIND = list((dict(reversed(KINDS)) | {"sac": True}).items())
WITHOUT_VALUES = ("reinforce", "planet")
WITH_VALUES = [kind for kind in ONE_KIND if kind[0] not in WITHOUT_VALUES]


def train(agent, env, steps, **settings):
    """Dreamer's actor can begin only when its model has learnt, so it gets longer."""
    return helpers.train(agent, env, steps=steps * (4 if agent == "dreamer" else 1), **settings)


def test_no_agent_is_left_out():
    assert set(helpers.SMALL) == set(DISCRETE + CONTINUOUS) == set(AGENTS)


def score(run):
    return run.evaluate(episodes=20).return_mean


@pytest.mark.parametrize(
    ("agent", "continuous"), mark_slow(KINDS, ("dreamer", False), ("planet", False), ("planet", True))
)
def test_action_follows_the_observation(agent, continuous):
    policy = train(agent, probes.Match, steps=1500, env_args={"continuous": continuous}).policy()
    assert [np.ravel(policy.act([cue]))[0] > 0 for cue in (-1, 1)] == [False, True]
    assert policy.value([1]) == pytest.approx(np.nan if agent in WITHOUT_VALUES else 1, abs=0.15, nan_ok=True)


@pytest.mark.parametrize(("agent", "continuous"), mark_slow(WITH_VALUES, ("dreamer", False)))
def test_values_are_discounted(agent, continuous):
    policy = train(agent, probes.Delayed, steps=3000, gamma=0.5, env_args={"continuous": continuous}).policy()
    values = [policy.value(observation) for observation in ([0, 0], [1, 0], [0, 0.5], [1, 0.5])]
    assert values == pytest.approx([0.5, 1.5, 1, 3], abs=0.15)


@pytest.mark.parametrize(("agent", "continuous"), mark_slow(WITH_VALUES, ("dreamer", False)))
@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_is_no_ending_unless_it_also_terminates(agent, continuous, terminates):
    arguments = {"continuous": continuous, "terminates": terminates}
    value = train(agent, probes.TimeLimited, steps=6000, gamma=0.9, env_args=arguments).policy().value([0])
    # With an ending, one observation stands for five states, whose value lies between the mean of
    # their returns (2.63) and the one-step fixed point (3.57).
    assert 2.4 < value < 3.8 if terminates else value == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_discrete_spaces_that_start_below_zero(agent):
    policy = train(agent, probes.Offset, steps=1500).policy()
    assert [policy.act(observation) for observation in (-1, 0, 1)] == [-1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "continuous"), ONE_KIND)
def test_nested_observations_with_text(agent, continuous):
    run = train(agent, probes.Nested, steps=1500, env_args={"continuous": continuous})
    assert list(run.policy().spaces.observation.left_out) == ["observation/words"]
    assert tutelage.evaluate("run").return_mean == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "continuous", "shape"),
    [("ppo", False, (2, 30, 30)), ("dqn", False, (18, 18)), ("sac", True, (18, 21, 3))],
)
def test_pictures(agent, continuous, shape):
    arguments = {"continuous": continuous, "shape": shape}
    assert score(train(agent, probes.Picture, steps=500, frame_stack=2, learning_rate=1e-3, env_args=arguments)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_mixed_actions(agent):
    choice, amount, rest = train(agent, probes.Mixed, steps=5000).policy().act([0])
    assert (choice, rest["flags"].tolist(), rest["level"].tolist()) == (2, [1, 0], [8])
    assert amount[0] == pytest.approx(35, abs=3)


@pytest.mark.slow
@pytest.mark.parametrize("agent", CONTINUOUS)
def test_off_centre_bounds(agent):
    action = train(agent, probes.Aim, steps=8000).policy().act([0])
    assert (abs(action - [0.1, -60]) < [0.05, 20]).all()


@pytest.mark.parametrize("bound", [np.inf, float(np.finfo(np.float32).max)])
def test_unbounded_actions(bound):
    arguments = {"low": [-bound] * 2, "high": [bound] * 2, "target": [2.5, -1], "unit": [1, 1]}
    action = train("ppo", probes.Aim, steps=4000, env_args=arguments).policy().act([0])
    assert action == pytest.approx([2.5, -1], abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "continuous"), [("ppo", False), ("dqn", False), ("td3", True)])
def test_observations_far_from_zero(agent, continuous):
    assert score(train(agent, probes.Distant, steps=1500, env_args={"continuous": continuous})) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "mask"), [("gru", "key"), ("lstm", "method")])
def test_memory_with_masks_and_rollouts_shorter_than_the_delay(memory, mask):
    settings = {"memory": memory, "rollout_steps": 4, "env_args": {"mask": mask}, "log_every": 5000}
    settings["entropy_weight"] = 0.05  # or half of all seeds settle on one answer before the faint cue is found
    assert score(tutelage.train("ppo", probes.Recall, steps=16_000, progress=False, **DEFAULTS | settings)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "continuous"), [("a2c", False), ("ac", False), ("dqn", False), ("sac", True), ("dreamer", False)]
)
def test_memory_over_episodes_and_replayed_sequences(agent, continuous):
    settings = {"memory": "gru", "memory_size": 16, "learning_rate": 3e-3, "gamma": 0.9}
    settings |= {} if agent in ("a2c", "ac") else {"sequence_length": 4}
    assert score(train(agent, probes.Flash, steps=3000, env_args={"continuous": continuous}, **settings)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "ac", "dqn"])
def test_frame_stacking_with_action_repeat(agent):
    assert score(train(agent, probes.Recall, steps=8000, frame_stack=3, action_repeat=2)) == 1


def test_recall_is_out_of_reach_without_either():
    assert score(train("ppo", probes.Recall, steps=4000)) < 0.8


def test_the_first_update_sees_the_policy_that_acted():
    """With one gradient step for each rollout, a ratio of 1 shows as no divergence at all."""
    sizes = {"epochs": 1, "batch_size": 1000, "rollout_steps": 10, "sequence_length": 4}
    run = train("ppo", "CartPole-v1", steps=400, memory="lstm", frame_stack=2, **sizes)
    assert max(abs(row["train/kl"]) + row["train/clip_fraction"] for row in run.metrics) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn", "dau", "dreamer", "planet"])
def test_one_allowed_action_among_many(agent):
    run = train(agent, probes.Needle, steps=400, action_repeat=2)
    assert run.restarts == 0
    result = run.evaluate(sample=True)
    assert (result.return_mean, result.restarts) == (4, 0)


@pytest.mark.parametrize("agent", mark_slow(["td3", "sac", "dqn"], "sac", "dqn"))
def test_a_first_large_reward_does_not_inflate_the_values_learnt_before_it(agent):
    class Windfall(probes.Probe):
        """Pays 1 at each step of an endless episode, and once 10,000 on the way into another state, for good."""

        length = 10**9

        def observation(self):
            return probes.ZERO + (self.time >= 300) + (self.time > 300)

        def reward(self, action):
            return 1e4 if self.time == 300 else 1.0

    settings = {"steps": 1500, "gamma": 0.99, "env_args": {"continuous": agent != "dqn"}, "learning_rate": 1e-3}
    values = []
    train(agent, Windfall, callback=lambda report: values.append(report.metrics.get("train/value", 0)), **settings)
    assert 10 < max(values) < 500, values
