import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import assert_resumes_exactly, train

import tutelage
from tutelage.worlds import WORLDS
from tutelage.worlds.cartpole import CartPole


@pytest.mark.parametrize("env_id", WORLDS)
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
def test_each_world_is_a_gymnasium_environment(env_id):
    env = gymnasium.make(env_id, render_mode="rgb_array").unwrapped
    check_env(env, skip_render_check=True, skip_close_check=True)
    frame = env.render()
    assert frame.dtype == np.uint8 and frame.shape[2] == 3 and len(np.unique(frame)) > 10


@pytest.mark.parametrize("env_id", WORLDS)
def test_each_world_resumes_exactly(env_id):
    assert_resumes_exactly("ppo", env_id, 1000)


@pytest.mark.parametrize("scripted", [False, True])
def test_cartpole_follows_gymnasium_step_by_step(scripted):
    ours, theirs = gymnasium.make("tutelage/CartPole-v0"), gymnasium.make("CartPole-v1")
    assert ours.observation_space == theirs.observation_space and ours.action_space == theirs.action_space
    generator = np.random.default_rng(0)
    for seed in range(1 if scripted else 20):
        observation, _ = ours.reset(seed=seed)
        assert abs(observation).max() <= 0.05
        theirs.reset(seed=seed)
        flags = [False]
        while not any(flags):
            theirs.unwrapped.state = observation.astype(np.float64)
            action = ours.unwrapped.scripted_action() if scripted else generator.integers(2)
            observation, reward, *flags, _ = ours.step(action)
            expected, *rest, _ = theirs.step(action)
            np.testing.assert_allclose(observation, expected, atol=1e-6)
            assert [reward, *flags] == rest
        assert flags == [not scripted, scripted]


def test_a_preset_gives_the_step_budget_and_flags_override_it():
    class Short(CartPole):
        preset = {"steps": 300, "gamma": 0.5, "epochs": 9, "of_another_agent": 1}

    config = train("ppo", Short).config
    assert (config["steps"], config["gamma"], config["epochs"]) == (300, 0.5, 4)


def test_a_worlds_garbage_is_cut_out(caplog):
    class Glitchy(CartPole):
        def observe(self, state):
            return jnp.where(state[2] > 0.19, jnp.nan, state)

    run = train("ppo", Glitchy, steps=1000)
    assert run.restarts > 0 and "observation is not a finite number" in caplog.text
    assert "thrown away" not in caplog.text and np.isfinite(run.policy().value(np.zeros(4)))


def test_a_world_that_contradicts_its_space_is_refused():
    class Narrow(CartPole):
        def observe(self, state):
            return state[:2]

    with pytest.raises(tutelage.UsageError, match=r"shape \(2,\), but its space says \(4,\)"):
        train("ppo", Narrow)
