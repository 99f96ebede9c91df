import ale_py
import gymnasium
import jax
import numpy as np
import probes
import pytest
from helpers import cli, flags, train

import tutelage
from tutelage.envs.wrappers.atari import Atari
from tutelage.envs.wrappers.pictures import ImageConfig
from tutelage.nets.pixels import PixelEncoder


class Shown(probes.Match):
    """Only the frame tells the cue, as a red or a green square."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def observation(self):
        return probes.ZERO.copy()

    def render(self):
        frame = np.zeros((60, 100, 3), np.uint8)
        frame[10:30, 10:30, self.cue] = 255
        return frame


def test_any_environment_is_learnt_from_its_frames(capfd):
    words = [
        *flags(steps=1200, learning_rate=1e-3, out="run", crop=[0, 0, 40, 60], resize=[20, 30]),
        "--pixels",
        "--grey",
    ]
    assert cli(capfd, "train", "ppo", "test_pictures:Shown", *words).status == 0
    assert cli(capfd, "eval", "run", "--json").json["return_mean"] == 1
    env = tutelage.Run("run").make_env()
    picture, _ = env.reset(seed=0)
    assert picture.shape == (20, 30, 1) and np.count_nonzero(picture) == np.count_nonzero(picture[5:15, 5:15]) == 100
    assert tutelage.load("run").act(picture) == env.unwrapped.cue


def test_every_layout_gives_the_same_picture():
    grey = np.random.default_rng(0).integers(256, size=(32, 48), dtype=np.uint8)
    expected = grey[:, 8:40].reshape(16, 2, 16, 2).mean((1, 3))[..., None]
    for picture in (grey, np.stack([grey] * 3), np.stack([grey] * 3, -1), grey[None]):
        env = probes.Probe()
        env.observation_space = gymnasium.spaces.Box(0, 255, picture.shape, np.uint8)
        assert (
            abs(
                ImageConfig(crop=(0, 8, 32, 32), resize=(16,), grey=True).wrap(env).observation(picture) - expected
            ).max()
            <= 1
        )


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (probes.Match, {"pixels": True}, "needs an environment that renders"),
        (probes.Match, {"grey": True}, "add `pixels"),
        (Shown, {"pixels": True, "crop": [0, 0, 61, 20]}, "60 high and 100 wide"),
        (Shown, {"pixels": True, "crop": [0, 0, 20]}, "four numbers"),
        (Shown, {"pixels": True, "resize": 8}, "sides of 16 or more"),
        ("ALE/Pong-v5", {"env_args": {"obs_type": "ram"}}, "`atari=False`"),
    ],
)
def test_pictures_that_cannot_be_made(env, settings, message):
    with pytest.raises(tutelage.UsageError, match=message):
        train("ppo", env, **settings)


@jax.default_matmul_precision("highest")
def test_the_encoder_is_a_stack_of_strided_convolutions():
    encoder = jax.jit(lambda key: PixelEncoder((2, 100, 30, 3), key, 48))(jax.random.key(0))
    pictures = np.random.default_rng(0).normal(size=(2, 2, 100, 30, 3)).astype(np.float32)
    x = np.pad(pictures, [(0, 0), (0, 0), (0, 20), (0, 18), (0, 0)]).transpose(0, 2, 3, 1, 4).reshape(2, 120, 48, 6)
    first = encoder.layers[0].weight.reshape(2, 4, 4, 3, -1).transpose(1, 2, 0, 3, 4).reshape(96, -1)
    for size, weight in zip((4, 3, 2), (first, *(layer.weight for layer in encoder.layers[1:])), strict=False):
        kernel = weight.reshape(size, size, x.shape[-1], -1)
        x = jax.nn.relu(
            jax.lax.conv_general_dilated(x, kernel, (size, size), "VALID", None, None, ("NHWC", "HWIO", "NHWC"))
        )
    expected = jax.nn.relu(x.reshape(2, -1) @ encoder.layers[-1].weight)
    np.testing.assert_allclose(jax.jit(PixelEncoder.__call__)(encoder, pictures), expected, atol=1e-4)


def test_atari_steps_are_the_games_own_with_the_last_two_frames_merged():
    gymnasium.register_envs(ale_py)
    ours = Atari(gymnasium.make("ALE/SpaceInvaders-v5"))
    theirs = gymnasium.make("ALE/SpaceInvaders-v5", frameskip=1, obs_type="grayscale")
    ours.reset(seed=3), theirs.reset(seed=3)
    theirs.unwrapped.restore_state(ours.unwrapped.clone_state(include_rng=True))
    score = 0
    for action in np.random.default_rng(0).integers(6, size=150):
        picture, reward, *_ = ours.step(action)
        frames, rewards, *_ = zip(*(theirs.step(action) for _ in range(4)), strict=True)
        assert reward == sum(rewards) and picture.mean() == pytest.approx(np.maximum(*frames[2:]).mean(), abs=0.7)
        score += reward
    assert score > 5 and picture.shape == (84, 84) and ours._max_episode_steps == 27_000


@pytest.mark.slow
def test_atari_learns_from_clipped_rewards_and_reports_whole_scores():
    run = train("ppo", "ALE/SpaceInvaders-v5", steps=50, envs=1, epochs=1)
    assert (run.config["frame_stack"], run.config["clip_rewards"]) == (4, True)
    wage = train("ppo", probes.Wage, "wage", steps=1500, clip_rewards=True, env_args={"pay": 30})
    assert wage.metrics[-1]["episode/return"] == 30 and wage.policy().value([0]) == pytest.approx(1, abs=0.1)
