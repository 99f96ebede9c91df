"""The maths of world models and planning against known answers, and the commands that use them."""

import av
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import cli, train
from scipy import stats

import tutelage
from tutelage.agents import dreamer
from tutelage.core.planning import improved, nearest_allowed, no_plan
from tutelage.core.returns import lambda_returns
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step
from tutelage.core.settings import PlanningSettings
from tutelage.core.two_hot import bins, two_hot, two_hot_mean
from tutelage.guides.views import Cropper
from tutelage.nets.dynamics import CategoricalCodes, GaussianCodes
from tutelage.nets.normalizer import Normalizer
from tutelage.nets.pixels import PixelDecoder
from tutelage.nets.world_model import WorldModel
from tutelage.runs.config.request import Request
from tutelage.runs.config.resolve import RunSetup
from tutelage.runs.evaluate.imagining import Forecast

KEY = jax.random.key(0)
BOX = spaces.Box(-1, 1, (1,))


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def test_two_hot_keeps_a_number_of_any_size():
    values = np.float32([0, 0.003, -0.7, 1, -250, 3e6])
    weights = np.asarray(two_hot(values, 63))
    assert ((weights > 1e-6).sum(1) <= 2).all()
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(weights @ bins(63), values, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(two_hot_mean(jnp.log(weights + 1e-30)), values, rtol=1e-4, atol=1e-6)
    assert two_hot_mean(jnp.zeros(255)) == 0


def test_lambda_returns():
    rewards, discounts, values = np.float32([[1, 2, 4], [0.5, 0.5, 0.5], [10, 20, 40]])
    assert lambda_returns(rewards, discounts, values, 0.0).tolist() == [6, 12, 24]
    assert lambda_returns(rewards, discounts, values, 1.0).tolist() == [8, 14, 24]


def test_codes_agree_with_scipy():
    posterior, prior = noise(2, 12)
    chances = [0.99 * np.exp(x) / np.exp(x).sum(0) + 0.01 / 4 for x in (posterior.reshape(4, 3), prior.reshape(4, 3))]
    codes = CategoricalCodes(3, 4)
    assert codes.kl_divergence(posterior, prior) == pytest.approx(stats.entropy(*chances).sum(), rel=1e-4)
    drawn = codes.sample(jnp.tile(posterior, (20_000, 1)), codes.noise(KEY, (20_000,)))
    np.testing.assert_allclose(drawn.mean(0), chances[0].ravel(), atol=0.015)

    one, other = (stats.norm(x[0], np.logaddexp(x[1], 0) + 0.1) for x in (posterior, prior))
    expected = one.expect(lambda x: one.logpdf(x) - other.logpdf(x))
    assert GaussianCodes(1).kl_divergence(posterior[:2], prior[:2]) == pytest.approx(expected, rel=1e-3)


def test_the_planner_finds_choices_and_entries():
    space = Spaces.of(BOX, spaces.Tuple([spaces.MultiDiscrete([2, 5]), BOX])).action
    wanted = np.float32([[1, 4, 0.6], [0, 2, -0.3], [1, 0, 1.0]])
    settings = PlanningSettings(candidates=300, elites=20, iterations=30)

    def judge(candidates):
        return -((candidates - wanted[:, None]) ** 2).sum((0, 2))

    plan = jax.jit(lambda key: improved(no_plan(space, 3), judge, space, settings, key))(KEY)
    np.testing.assert_allclose(plan, wanted, atol=0.06)
    mask = np.array([1, 0, 0, 1, 0, 1, 0], bool)
    assert nearest_allowed(jnp.array(wanted), space, mask)[:, :2].tolist() == [[0, 1], [0, 3], [0, 1]]


def test_nothing_leaks_from_one_episode_into_the_next():
    settings = dreamer.Settings(hidden=8, memory_size=8, code_size=2)
    first = np.arange(6)[:, None] % 3 == 0

    @jax.jit
    def latents(observations, actions):
        model = WorldModel.create(Spaces.of(BOX, BOX), settings, KEY)
        steps = Step(
            {"observation": observations}, 0.0 * first, first, np.roll(first, -1), first & False, first | True, None
        )
        return model.loss(Rollout(steps, actions, None), KEY)[1][1].features

    observations, actions, before = noise(6, 1, 1, 1), noise(5, 1, 1) / 3, np.arange(6)[:, None, None] < 3
    plain = latents(observations, actions)
    changed = latents(observations + before[..., None], actions + 0.3 * before[:5])
    assert (plain != changed).any((1, 2)).tolist() == [True] * 3 + [False] * 3


def test_observations_come_back_from_their_normalised_form():
    parts = {"picture": spaces.Box(0, 255, (2, 16, 17), np.uint8), "far": spaces.Box(50, 60, (2, 2))}
    space = spaces.Dict(
        parts | {"levels": spaces.MultiDiscrete([3, 2], start=[-1, 4]), "bits": spaces.MultiBinary(3)}, seed=0
    )
    samples = [space.sample() for _ in range(5)]
    rows = {f"observation/{name}": np.stack([sample[name] for sample in samples])[:, None] for name in space}

    @jax.jit
    def there_and_back(rows):
        normalizer = Normalizer(Spaces.of(space, BOX).observation).updated(rows, jnp.ones(5, bool))
        return normalizer.restored(
            {name: x[:, 0] if x.ndim > 2 else x for name, x in normalizer(rows).normalized.items()}
        )

    for name, values in there_and_back(rows).items():
        np.testing.assert_allclose(values, rows[name][:, 0], rtol=1e-5)


def test_the_decoders_loss_is_of_the_picture_that_it_shows():
    @jax.jit
    def errors(features, picture):
        decoder = PixelDecoder(4, (17, 26, 2), KEY, channels=6)
        return decoder.squared_error(features, picture[None]) - decoder.squared_error(
            features, 0 * picture[None]
        ), decoder(features)

    picture = noise(17, 26, 2)
    gain, shown = jax.device_get(errors(30 * noise(4), picture))
    assert gain == pytest.approx(((shown - picture) ** 2 - shown**2).sum(), rel=1e-4)


@pytest.mark.parametrize(("shape", "steady"), [((20, 21, 3), False), ((2, 20, 21), True)])
def test_a_crop_is_a_shift_that_a_stack_of_frames_shares(shape, steady):
    space = Spaces.of(spaces.Box(0, 255, shape, np.uint8), BOX).observation
    frames = np.zeros((2, 200, 2, *shape), np.uint8)
    frames[(..., 10, 10) if steady else (..., 10, 10, slice(None))] = 255
    steps = Step({"observation": frames}, *[np.ones((2, 200), bool)] * 5, None)
    cropped = np.asarray(jax.jit(Cropper(space.parts, 0.1, steady).__call__)(steps, KEY).observation["observation"])
    places = cropped.max(3 if steady else 5).reshape(2, 200, 2, -1).argmax(-1)
    assert set(places.ravel()) == {21 * row + column for row in range(8, 13) for column in range(8, 13)}
    assert (places[..., 0] == places[..., 1]).all()
    assert (places[0] == places[1]).all() == steady


def test_errors_are_of_the_steps_ahead_that_episodes_reached():
    truth = np.float32([[0, 0], [1, 1], [2, 2], [3, 9]])[..., None]
    valid = np.array([[1, 1], [1, 1], [1, 1], [1, 0]], bool)
    truth, predicted, spreads = ({"observation": values} for values in (truth, truth + 1, 2.0))
    forecast = Forecast(Spaces.of(BOX, BOX).observation, truth, predicted, valid, 2, spreads)
    assert (forecast.errors.tolist(), forecast.baseline.tolist()) == ([0.25, 0.25], [0.25, 1])


def test_sizes_fill_in_what_is_not_given():
    def resolved(agent, **given):
        return RunSetup.resolve(Request.to_train(agent, "tutelage/DoorKey-v0", given)).config.main.settings

    large = resolved("planet", size="Large", horizon=5)
    assert (large.memory_size, large.code_size, large.candidates, large.elites, large.horizon) == (
        200,
        30,
        1000,
        100,
        5,
    )
    large = resolved("dreamer", size="large")
    assert (large.memory_size, large.hidden, large.code_size, large.code_classes) == (8192, (1024,) * 3, 32, 64)


def test_a_size_beats_the_sizes_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tutelage.runs.train.training._run", lambda setup, *_: setup.config.main.settings)
    (tmp_path / "old.toml").write_text("memory_size = 24\nnoise = 0.1")
    settings = tutelage.train("planet", "tutelage/CartPole-v0", config="old.toml", size="medium")
    assert (settings.memory_size, settings.noise) == (200, 0.1)


def test_cem_swings_the_pendulum_up(capfd):
    words = ["eval", "cem", "--env", "tutelage/Pendulum-v0", "--episodes", 3, "--json"]
    assert cli(capfd, *words, "--action-repeat", 2).json["success_rate"] == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("eval cem --env Pendulum-v1 --workers 0", "needs one"),
        ("eval random --env Pendulum-v1 --horizon 3", "for the policy called cem"),
        ("eval cem --env tutelage/Pendulum-v0 --elites 100", "more than --candidates"),
        ("train sac Pendulum-v1 --drq --workers 0", "needs a picture"),
        ("train ppo tutelage/Pendulum-v0 --env-arg observation=pixels --curl", "agent with replay"),
        ("train dreamer Pendulum-v1 --memory-blocks 5", "multiple of"),
        ("train dreamer tutelage/CartPole-v0 --env-arg observation=film", "observation cannot be"),
        ("imagine random --env Pendulum-v1 --workers 0", "no world model"),
    ],
)
def test_what_cannot_work_is_refused(capfd, words, cause):
    result = cli(capfd, *words.split())
    assert result.status == 2 and cause in result.err


@pytest.mark.slow
def test_planet_foresees_pictures_and_state(capfd):
    sight = {"observation": "both", "size": 24}
    settings = {"steps": 3000, "eval_every": 3000, "eval_episodes": 2, "channels": 24, "sequence_length": 8}
    run = train("planet", "tutelage/Pendulum-v0", env_args=sight, batch_size=64, **settings)
    assert {"imagine/error", "imagine/baseline"} < run.metrics[-1].keys()
    assert len(list((run.path / "imagined").glob("*.png"))) == 1
    result = cli(capfd, "imagine", run, "--horizon", 6, "--episodes", 4, "--json").json
    assert len(result["errors"]) == 6 and result["errors"][-1] < result["baseline"][-1] / 2
    with av.open(result["video"]) as film:
        assert len(list(film.decode(video=0))) >= 5 + 6


@pytest.mark.parametrize(
    ("agent", "guide"),
    [
        ("sac", "curl"),
        pytest.param("dqn", "curl", marks=pytest.mark.slow),
        pytest.param("td3", "drq", marks=pytest.mark.slow),
    ],
)
def test_pictures_are_learnt_from_other_views(agent, guide):
    arguments = {"continuous": agent != "dqn", "shape": (18, 21, 3)}
    run = train(
        agent, probes.Picture, steps=1000, learning_rate=1e-3, log_every=250, env_args=arguments, **{guide: True}
    )
    assert run.evaluate().return_mean == 1
    # There are two pictures, so the best that can be done is to tell each from half of the batch.
    assert guide == "drq" or run.metrics[-1]["curl/loss"] == pytest.approx(np.log(16), abs=0.25)


@pytest.mark.slow
def test_a_world_model_teaches_by_the_students_own_actions():
    teacher = train("dreamer", probes.Match, "teacher", steps=4000)
    student = train("ppo", probes.Match, steps=1000, teacher=teacher, teacher_steps=10**6)
    assert student.metrics[-1]["teacher/agreement"] == 1


def test_dm_control():
    result = tutelage.evaluate("random", env="dm_control/cartpole-balance-v0", episodes=1, action_repeat=4)
    assert (result.lengths, result.seconds_mean) == ([1000], 10)
