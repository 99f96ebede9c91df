import shutil

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import assert_resumes_exactly, train

import tutelage
from tutelage.agents import ppo
from tutelage.core.roles import Spaces
from tutelage.runs.config.request import Request
from tutelage.runs.config.resolve import RunSetup
from tutelage.worlds import WORLDS
from tutelage.worlds.classic.cartpole import CartPole
from tutelage.worlds.classic.line import Hill


@pytest.mark.parametrize(
    "env_id",
    [
        env_id
        for env_id, its in WORLDS.items()
        if its.is_compiled and not its.is_game and "soft." not in its.entry_point
    ],
)
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
def test_each_world_is_a_gymnasium_environment(env_id):
    env = gymnasium.make(env_id, render_mode="rgb_array").unwrapped
    check_env(env, skip_render_check=True, skip_close_check=True)
    frame = env.render()
    assert frame.dtype == np.uint8 and frame.shape[2] == 3 and len(np.unique(frame)) > 10


@pytest.mark.parametrize(
    "env_id",
    [
        "tutelage/Commons-v0",
        *(pytest.param(f"tutelage/{name}-v0", marks=pytest.mark.slow) for name in ("Pendulum", "LavaDoorKey", "Snake")),
    ],
)
def test_each_kind_of_world_resumes_exactly(env_id):
    assert_resumes_exactly("ppo", env_id, 1000, eval_max_steps=20, eval_sample=False, weights="shared")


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


def test_pendulum_follows_gymnasium_step_by_step():
    ours, theirs = gymnasium.make("tutelage/Pendulum-v0"), gymnasium.make("Pendulum-v1")
    assert ours.observation_space == theirs.observation_space and ours.action_space == theirs.action_space
    ours.reset(seed=0), theirs.reset(seed=0), ours.action_space.seed(0)
    for _ in range(200):
        theirs.unwrapped.state = np.float64(ours.unwrapped.state[:2])
        action = ours.action_space.sample()
        got, expected = ours.step(action), theirs.step(action)
        np.testing.assert_allclose([*got[0], *got[1:4]], [*expected[0], *expected[1:4]], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "arguments"), [("CartPole", {}), ("Pendulum", {}), ("Pusher", {"continuous": True}), ("Hill", {})]
)
def test_returns_are_comparable_across_time_steps(name, arguments):
    coarse, fine = (
        tutelage.evaluate("scripted", env=f"tutelage/{name}-v0", env_args={"dt": dt, **arguments}, episodes=3)
        for dt in (0.02, 0.005)
    )
    assert fine.return_mean == pytest.approx(coarse.return_mean, rel=0.05)
    assert fine.seconds_mean == coarse.seconds_mean == 10 and fine.length_mean == 2000


@pytest.mark.parametrize(("start", "action", "value"), [(-0.1, None, 4.48), (-0.26, 1, 0.69), (1.0, 0, 0)])
def test_the_hills_values_are_the_known_ones(start, action, value):
    world = Hill(dt=0.01)

    def advance(carry, time):
        state, alive = carry
        state, outcome = world.step(state, world.scripted(state) if action is None else action, None)
        return (state, alive & ~outcome.terminated), alive * outcome.reward * 0.8**time

    rewards = jax.lax.scan(advance, (jnp.array([start]), True), jnp.arange(0, 40, 0.01))[1]
    assert rewards.sum() == pytest.approx(value, abs=0.02)


def test_a_preset_gives_the_step_budget_and_flags_override_it():
    class Short(CartPole):
        def __init__(self):
            super().__init__()
            self.preset = {"steps": 300, "gamma": 0.5, "epochs": 9, "n_step": 1}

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

    class Branching(CartPole):
        def observe(self, state):
            return state if state[0] > 0 else -state

    with pytest.raises(tutelage.UsageError, match=r"boolean conversion.*test_worlds.py, line"):
        train("ppo", Branching)
    with pytest.raises(tutelage.UsageError, match=r"shape \(2,\), but its space says \(4,\)"):
        train("ppo", Narrow)


def test_a_preset_reaches_a_copied_agent_and_outlives_wrappers():
    shutil.copy(ppo.__file__, "copied.py")
    pixels = {"env_args": {"observation": "pixels"}, "workers": 0}

    def resolved(agent, env, **given):
        return RunSetup.resolve(Request.to_train(agent, f"tutelage/{env}-v0", given)).config.main.settings

    assert resolved("copied.py:Agent", "CartPole", **pixels).frame_stack == 2
    assert resolved("dreamer", "CartPole", **pixels).frame_stack == 1
    assert resolved("ppo", "CartPole", **pixels, grey=True).frame_stack == 2
    own, filmed = resolved("copied.py:Agent", "DoorKey"), resolved("ppo", "DoorKey", pixels=True, workers=0)
    assert (own.envs, str(own.network), filmed.envs, filmed.network) == (64, "map", 64, None)


def test_a_world_has_scripts_by_name_and_is_given_as_a_class_or_a_function():
    class Leaning(CartPole):
        def scripts(self):
            return {"left": lambda state: jnp.int32(0)}

    assert 8 <= tutelage.evaluate("left", env=Leaning, episodes=2, workers=0).length_mean <= 11
    assert 8 <= tutelage.evaluate("left", env=lambda: Leaning(), episodes=2).length_mean <= 11


def test_a_nested_mask_follows_the_order_of_the_action():
    flags = gymnasium.spaces.Dict([("a", gymnasium.spaces.MultiBinary(2)), ("b", gymnasium.spaces.MultiBinary(3))])
    action = gymnasium.spaces.Dict([("b", gymnasium.spaces.Discrete(3)), ("a", gymnasium.spaces.Discrete(2))])
    spaces = Spaces.of(gymnasium.spaces.Dict(action_mask=flags), action, "observation")
    assert [part.shape[0] for part in spaces.mask_parts] == list(spaces.action.choices)


def test_a_snake_may_be_alone():
    observation, _ = gymnasium.make("tutelage/Snake-v0", bots=0).reset(seed=0)
    assert observation[..., 2].any()
