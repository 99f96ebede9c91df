"""Other libraries' environments: vectors of one copy, wrappers that skip frames, Atari and dm_control."""

import contextlib
import os

import borrowed
import gymnasium
import numpy as np
import pytest
from borrowed import Clock, HonestSkip, Skip, limited
from gymnasium import wrappers
from helpers import finish, spawn

import tutelage
from tutelage.envs.config import EnvConfig
from tutelage.envs.probe import Prober
from tutelage.envs.workers.shared_buffer import Heartbeat
from tutelage.envs.wrappers.atari import ATARI_IDLE_START, STALLED_STEPS
from tutelage.envs.wrappers.dm_control import has_egl
from tutelage.util.code import Code

needs_egl = pytest.mark.skipif(not has_egl(), reason="EGL is not installed")


def config_of(env, *outer, render=False, **arguments):
    return EnvConfig(Code.given(env), arguments, tuple(map(Code.given, outer)), render=render).located()


def info_of(env_config):
    with contextlib.closing(Prober(bytearray(Heartbeat.SIZE), env_config)) as prober:
        env_info = prober.env_info(0)
        assert "step" not in vars(prober.env)
        return env_info


@pytest.mark.parametrize(
    ("kind", "wrapped", "mode"),
    [
        ("Sync", False, "NextStep"),
        ("Sync", True, "SameStep"),
        pytest.param("Async", False, "SameStep", marks=pytest.mark.slow),
        pytest.param("Async", True, "NextStep", marks=pytest.mark.slow),
    ],
)
def test_a_vector_of_one_keeps_what_its_environment_has(kind, wrapped, mode):
    env_config = config_of(borrowed.vector_of_one, render=True, kind=kind, mode=mode, wrapped=wrapped)
    env_info = info_of(env_config)
    assert (env_info.dt, env_info.time_limit, env_info.fps, env_info.scripts) == (0.1, 6, 10, ("scripted",))
    assert env_info.renders and next(iter(env_info.specs.spaces.values())).mask == "method"
    with contextlib.closing(env_config.make()) as env:
        assert env.get_wrapper_attr("compute_reward")(1, 4, info={}) == -3 and not env.has_wrapper_attr("absent")
        for seed in range(2):
            env.reset(seed=seed)
            observations, rewards, _, truncated, _ = zip(*(env.step(0) for _ in range(6)), strict=True)
            assert np.ravel(observations).tolist() == [2, 4, 6, 8, 10, 12] and truncated[-1]
            assert sum(rewards) == 6 * wrapped and (env.render() == 12).all()
            assert env.get_wrapper_attr("action_masks")() == [True, False] and env.get_wrapper_attr("time") == 12


def test_a_vector_that_simulates_its_own_copy_keeps_its_limit_and_renders():
    env_config = config_of(lambda: gymnasium.make_vec("CartPole-v1", 1), render=True)
    assert info_of(env_config).time_limit == 500


def test_ales_vector_ends_on_the_same_observation_in_either_mode():
    def ending(mode):
        with contextlib.closing(config_of(borrowed.atari_vector, mode=mode).make()) as env:
            env.reset(seed=1)
            while not (result := env.step(0))[3]:
                pass
            return result[0]

    assert (ending("SameStep") == ending("NextStep")).all()


@pytest.mark.parametrize(
    ("make", "dt", "time_limit", "fps"),
    [
        (lambda: wrappers.MaxAndSkipObservation(limited(), 4), 0.2, 3, 5),
        (lambda: wrappers.TimeLimit(wrappers.MaxAndSkipObservation(Clock(), 4), 12), 0.2, 12, 5),
        (lambda: Skip(limited(11), 5), 0.25, 3, 4),
        (lambda: wrappers.TimeLimit(Skip(wrappers.TimeLimit(Skip(limited(120), 2), 50), 5), 99), 0.5, 10, 2),
        (lambda: HonestSkip(limited(), 4), 0.2, 3, 5),
        (lambda: Skip(Clock(), 4), 0.2, None, 5),
        (lambda: wrappers.RecordEpisodeStatistics(limited()), 0.05, 12, 20),
    ],
)
def test_time_is_counted_in_the_outermost_steps(make, dt, time_limit, fps):
    env_info = info_of(config_of(make))
    assert (env_info.dt, env_info.time_limit, env_info.fps) == (pytest.approx(dt), time_limit, fps)


def test_steps_of_uneven_length_have_no_dt():
    env_info = info_of(config_of(lambda: Skip(limited(100), 2, 3, 4)))
    assert (env_info.dt, env_info.time_limit) == (None, 50)


@pytest.mark.slow
def test_a_games_wrapper_may_skip_frames_too():
    def make():
        game = config_of("tutelage/Commons-v0").make()
        game.dt = 0.1
        return borrowed.SkipForAll(game)

    assert info_of(config_of(make)).dt == 0.2


def test_evaluation_reports_the_seconds_of_repeated_steps():
    result = tutelage.evaluate("random", env=lambda: Skip(limited(), 4), episodes=1, workers=0)
    assert (result.length_mean, result.seconds_mean) == (3, pytest.approx(0.6))


@pytest.mark.parametrize("name", ["PongNoFrameskip-v4", "Pong-v0", "ale_py:Pong-v4", "ALE/Pong-v5"])
def test_every_atari_id_is_preprocessed_and_takes_a_time_limit(name):
    env_config = config_of(name, max_episode_steps=50)
    env_info = info_of(env_config)
    assert (env_info.time_limit, env_info.preset["frame_stack"]) == (50, 4)
    env = env_config.make()
    for seed in range(2):
        assert env.reset(seed=seed)[0].shape == (84, 84)
        assert [env.step(0)[3] for _ in range(50)] == [False] * 49 + [True]


def test_an_older_atari_id_leaves_preprocessing_to_a_wrapper(caplog):
    env_config = config_of("PongNoFrameskip-v4", wrappers.MaxAndSkipObservation, max_episode_steps=400)
    env_info = info_of(env_config)
    assert env_config.make().observation_space.shape == (210, 160, 3) and "bare game" in caplog.text
    assert (env_info.time_limit, env_info.preset) == (100, {})


@pytest.mark.parametrize("game", ["Breakout", "Seaquest"])
def test_an_atari_reset_gives_the_episode_of_a_fresh_load_without_one(game):
    ours, theirs = config_of(f"ALE/{game}-v5").make(), gymnasium.make(f"ALE/{game}-v5").unwrapped
    ours.unwrapped.load_game = lambda: pytest.fail("the ROM was loaded again")
    for seed in (3, 4, 3):
        ours.reset(seed=seed), theirs.reset(seed=seed)
        for _ in range(theirs.np_random.integers(1, ATARI_IDLE_START + 1)):
            theirs.ale.act(0)
        for action in np.random.default_rng(seed).integers(theirs.action_space.n, size=100):
            ours.step(action), theirs.step(action)
            assert (ours.unwrapped.ale.getRAM() == theirs.ale.getRAM()).all()


@pytest.mark.parametrize("actions", [[0], [2, 2, 3, 3, 3]])
def test_breakout_that_never_fires_is_cut_short(actions):
    env = config_of("ALE/Breakout-v5").make()
    env.reset(seed=0)
    length = next(step for step in range(1, 3000) if env.step(actions[step % len(actions)])[3])
    assert length > STALLED_STEPS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "arguments", "camera"),
    [
        ("cheetah-run", {}, "side"),
        ("quadruped-walk", {}, "x"),
        ("cartpole-balance", {}, "fixed"),
        ("cheetah-run", {"render_kwargs": {"camera_id": 1}}, "back"),
    ],
)
def test_dm_control_is_seen_from_the_camera_that_follows_the_body(task, arguments, camera):
    bare = config_of(f"dm_control/{task}-v0", **arguments).make().unwrapped
    assert bare.physics.model.id2name(bare.render_kwargs["camera_id"], "camera") == camera


@needs_egl
@pytest.mark.slow
def test_a_cheetah_stays_in_the_picture():
    env = config_of("dm_control/cheetah-run-v0", render=True).make()
    env.reset(seed=0)
    env.unwrapped.physics.data.qpos[0] += 10
    env.step(np.zeros(6))
    red, _, blue = env.render().astype(int).transpose(2, 0, 1)
    assert (red > blue + 30).sum() > 500  # the floor and the sky are blue


@needs_egl
@pytest.mark.slow
@pytest.mark.parametrize(("env", "workers"), [("dm_control/reach_site_vision-v0", 1), ("borrowed:vision_task", 0)])
def test_a_vision_task_needs_no_display(env, workers):
    variables = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    words = ["--env", env, "--workers", workers, "--episodes", 1, "--eval-max-steps", 2, "--json"]
    result = finish(spawn("eval", "random", *words, env=variables))
    assert result.status == 0 and result.json["lengths"] == [2], result.err


def test_a_table_reaches_the_environment_with_its_variables_read(monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    env = config_of(Clock, look={"colour": "env:COLOUR", "size": 3}).make()
    assert env.given == {"look": {"colour": "red", "size": 3}}
