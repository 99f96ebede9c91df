"""Vector environments and other libraries' JAX environments give the transitions that single copies do."""

import batched
import jax
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeReward
from gymnasium.wrappers.vector import NormalizeObservation
from helpers import assert_resumes_exactly, mark_slow, train, watch_learning

import tutelage
from tutelage.core.extras import ACTED_LOG_PROB
from tutelage.core.rollout import transitions

MODES = ["NextStep", "SameStep", "Disabled"]
VECTORS = [
    *(("batched:Native", {"mode": mode}) for mode in MODES),
    *(("batched:holding", {"mode": mode, "wrapped": wrapped}) for mode in MODES for wrapped in (False, True)),
    ("batched:holding", {"mode": "SameStep", "kind": "AsyncVectorEnv"}),
]
ONE_VECTOR = batched.holding("NextStep")
IN_JAX = [(f"batched:{name}", {}) for name in ("gymnax_pair", "Brax", "AutoResetWrapper", "Pgx")]


@pytest.mark.parametrize(("env", "arguments"), VECTORS + IN_JAX, ids=str)
def test_every_transition_is_one_of_the_single_environment(env, arguments, monkeypatch):
    rollouts = []
    watch_learning(monkeypatch, lambda _, rollout: rollouts.append(rollout), learns=False)
    workers = int("kind" in arguments)  # the tests' process has started JAX, and cannot fork
    run = train("ppo", env, env_args=arguments, envs=3, rollout_steps=7, steps=300, workers=workers)

    endings, count = set(), 0
    for steps, actions, *_ in jax.device_get(rollouts):
        (seen,) = (values for name, values in steps.observation.items() if "mask" not in name)
        valid = transitions(steps).valid
        before, after = seen[:-1][valid], seen[1:][valid]
        np.testing.assert_array_equal(after - before, np.c_[actions[valid] > 0, np.ones(len(after))])
        np.testing.assert_array_equal(steps.reward[1:][valid], after[:, 0])
        at_wall, at_limit = after[:, 0] == batched.WALL, after[:, 1] == batched.LIMIT
        np.testing.assert_array_equal(steps.last[1:][valid], at_wall | at_limit)
        np.testing.assert_array_equal(steps.terminal[1:][valid][~at_limit], at_wall[~at_limit])
        assert not steps.terminal[1:][valid][~at_wall].any()
        assert (seen[steps.first] == 0).all() and (steps.extras[ACTED_LOG_PROB][:-1][valid] != 0).all()
        endings |= set(steps.terminal[steps.last].tolist())
        count += valid.sum()
    assert endings == {False, True} and count == run.steps


def test_a_state_that_starts_as_a_whole_number_keeps_its_fractions():
    class Halves(batched.Gymnax):
        def reset(self, key, params):
            return np.zeros(2, np.float32), 0

        def step_env(self, key, state, action, params):
            return np.zeros(2, np.float32), state + 0.5, state + 0.5, state >= 1.5, {}

    assert tutelage.evaluate("random", env=Halves, episodes=1, workers=0).returns == [0.5 + 1 + 1.5 + 2]


def stop_at_two(observation):
    return int(observation[0] < 2)


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_is_evaluated_on_as_many_episodes_as_were_asked_for(mode):
    options = {"env": batched.Native, "env_args": {"mode": mode}, "workers": 0}
    result = tutelage.evaluate(stop_at_two, episodes=7, record="walks.npz", **options)
    assert result.returns == [1 + 2 + 2 + 2] * 7 and result.info == {"place": 2} and result.info_sum == {"place": 7}
    assert np.load("walks.npz")["observation"][:, 0].tolist() == [0, 1, 2, 2, 2] * 7
    assert tutelage.evaluate(stop_at_two, episodes=4, eval_max_steps=2, **options).returns == [3] * 4


@pytest.mark.parametrize(("agent", "mode"), mark_slow([("ppo", "SameStep"), ("dqn", "Disabled")], ("dqn", "Disabled")))
def test_a_vector_is_learnt_through_faults_and_a_resume(agent, mode, caplog):
    settings = {"env_args": {"mode": mode, "breaks_at": 200}, "envs": 3, "workers": 1, "gamma": 0.5}
    train(agent, batched.Native, steps=1000, **settings)
    assert "a resumed run will start new ones" in caplog.text
    run = train(agent, batched.Native, steps=2000, **settings)
    assert run.restarts >= 2 and run.policy().act([0, 0]) == 1


@pytest.mark.slow
def test_a_jax_environment_resumes_exactly():
    assert_resumes_exactly("ppo", "batched:gymnax_pair", 900)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (batched.Native, {"env_args": {"mode": "NextStep"}, "envs": 4}, "vector of 3 copies, so `envs` must be that"),
        (batched.Native, {"env_args": {"mode": "NextStep"}, "envs": 3, "pixels": True}, "no wrapper can be put"),
        (batched.Native, {"env_args": {"mode": "NextStep"}, "envs": 3, "action_repeat": 2}, "cannot repeat"),
        (batched.Pgx, {"env_args": {"players": 2}}, "has 2 players"),
        (batched.Outer, {}, "Outer wraps a layer that resets by itself"),
        (lambda: NormalizeObservation(batched.holding("NextStep")), {"envs": 3}, "normalises both by itself"),
        (lambda: SyncVectorEnv([lambda: NormalizeReward(batched.Walk())] * 3), {"envs": 3}, "normalises both"),
        (lambda vector=ONE_VECTOR: vector, {"envs": 3, "workers": 0}, "gives the same vector at each call"),
    ],
)
def test_what_cannot_be_done_is_refused(env, settings, message):
    with pytest.raises(tutelage.UsageError, match=message):
        train("ppo", env, steps=100, **settings)
