"""Cloth, rope and water: the physics against known answers, the camera, and the tasks' starts and scores."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
import pytest
from crossings import crossings
from gymnasium.utils.env_checker import check_env
from helpers import assert_resumes_exactly, mark_slow
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

import tutelage
from tutelage.envs.config import EnvConfig
from tutelage.util.code import Code
from tutelage.worlds import WORLDS, world_class
from tutelage.worlds.soft import solver
from tutelage.worlds.soft.camera import Balls, Block, Camera, Surface, Things
from tutelage.worlds.soft.cups import WALL, Box
from tutelage.worlds.soft.fluid import Fluid
from tutelage.worlds.soft.sheet import DRAG
from tutelage.worlds.soft.solver import GRAVITY, Particles
from tutelage.worlds.soft.starts import cached_starts

TASKS = [name[9:-3] for name, listing in WORLDS.items() if listing.entry_point.startswith("soft.")]
TORUS = "tutelage/TransportTorus-v0"
KEY = jax.random.key(0)


@pytest.fixture(scope="module", autouse=True)
def optimised():
    """Unlike the other tests, these spend their time in running the compiled code."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@functools.cache
def task(name, **arguments):
    """A world, its four training starts, a step of them all, and their scripted actions."""
    world = world_class(f"tutelage/{name}-v0")(variations=5, **arguments)

    def begun(scene):
        scene = world.with_goal(scene, KEY)
        return scene._replace(first_reward=world.reward(scene))

    step = jax.jit(jax.vmap(lambda scene, action: world.step(scene, action, KEY)))
    return world, jax.jit(jax.vmap(begun))(world.starts), step, jax.jit(jax.vmap(world.scripted))


def played(name, policy, steps, **arguments):
    """The scenes after each step, and the last outcome. The policy is one action, "scripted", or "random"."""
    world, scene, step, scripted = task(name, **arguments)
    generator, scenes, shape = np.random.default_rng(0), [], (4, *world.action_space.shape)
    for _ in range(steps):
        action = (
            generator.uniform(-1.5, 1.5, shape)
            if policy == "random"
            else scripted(scene)
            if policy == "scripted"
            else policy
        )
        scene, outcome = step(scene, np.broadcast_to(np.float32(action), shape))
        scenes.append(jax.device_get(scene))
    return scenes, outcome


def test_free_fall():
    """A cloth falls against linear drag, and lone drops of water against none."""
    _, start, step, _ = task("ClothDrop")
    start = start._replace(particles=Particles.at_rest(start.particles.places + 2 * solver.UP))
    later, seconds = step(step(start, -np.ones((4, 8)))[0], -np.ones((4, 8)))[0], 0.32
    fallen = GRAVITY / DRAG * (seconds - (1 - np.exp(-DRAG * seconds)) / DRAG)
    np.testing.assert_allclose(start.particles.places[:, 1] - later.particles.places[:, 1], fallen, rtol=0.015)

    drops = Particles(np.float32([[0, 1], [3, 3], [0, 0]]), np.float32([[0, 0], [0, 0], [1, 1]]))
    one_round = jax.jit(lambda drops: Fluid.of(2, 0.02).one_round(drops, 0.03, lambda share: []))
    for _ in range(25):
        drops = one_round(drops)
    np.testing.assert_allclose(drops.places[:, 0], [0, 3 - GRAVITY * 0.5**2 / 2, 0.5], rtol=0.01, atol=1e-5)


def test_hanging_cloth_stretches_under_five_percent():
    scene = played("ClothDrop", (0, 0, 0, 1) * 2, 15)[0][-1]
    grid, (length, width) = scene.particles.places.reshape(4, 3, 16, 16), scene.setup["size"].T
    assert (grid[:, 1].min((1, 2)) > 0.05).all()
    for axis, side in ((2, length), (3, width)):
        threads = np.linalg.norm(np.diff(grid, axis=axis), axis=1).sum(axis - 1)
        assert (threads.max(1) / side < 1.05).all()


def test_a_cloth_that_is_let_go_collapses():
    scenes, _ = played("ClothDrop", [0, 0, 0, -1] * 2, 20)
    assert scenes[-1].particles.places[:, 1].max() < 0.2


def test_two_pickers_cannot_tear_the_cloth():
    scene = played("ClothDrop", (0, 0, -1, 1, 0, 0, 1, 1), 5)[0][-1]
    assert (np.ptp(scene.particles.places[:, 2], axis=1) < 1.03 * scene.setup["size"][:, 1]).all()


def test_a_fold_has_two_layers_that_never_cross():
    scenes, outcome = played("ClothFold", "scripted", 55)
    assert not any(crossings(places) for scene in scenes[::3] for places in scene.particles.places)
    heights = scenes[-1].particles.places[:, 1].reshape(4, 16, 16)[:, :, 2:-2]
    assert (heights[:, 2:7].min((1, 2)) > heights[:, 9:].max((1, 2)) + 0.01).all()
    assert (outcome.info["normalized_performance"] > 0.95).all()
    through = scenes[-1].particles.places[0].copy()
    through[1, 4 * 16 + 8] = -0.05
    assert crossings(through) > 0


@pytest.mark.parametrize("resolution", [256, pytest.param(640, marks=pytest.mark.slow)])
def test_resting_water_keeps_its_volume_and_stays_in_a_moving_cup(resolution):
    world = task("PassWater", resolution=resolution)[0]
    for scene in played("PassWater", (0,), 25, resolution=resolution)[0][::12]:
        half_length, _, half_width = scene.setup["cup"].T
        volume = 4 * half_length * half_width * 2 * (scene.particles.places[:, 1].mean(1) - WALL)
        np.testing.assert_allclose(volume, world.fluid.count * scene.setup["spacing"] ** 3, rtol=0.08)
    assert np.sqrt((scene.particles.speeds**2).mean()) < 0.03
    np.testing.assert_allclose(played("PassWater", "scripted", 50, resolution=resolution)[1].reward, 0, atol=1e-5)


def test_a_shaken_cup_spills_over_its_rim_and_not_through_its_walls():
    world, scene, step, _ = task("PassWater", resolution=256)
    tall = scene._replace(setup=scene.setup | {"cup": scene.setup["cup"].at[:, 1].set(3)})
    for time in range(30):
        action = np.full((4, 1), 1 if time % 6 < 3 else -1, np.float32)
        scene, tall = step(scene, action)[0], step(tall, action)[0]
    kept = jax.vmap(lambda scene: world.cups(scene)[0].holds(scene.particles.places).mean())
    assert kept(scene).max() < 0.95 and kept(tall).min() == 1


@pytest.mark.parametrize(
    "name",
    mark_slow(
        TASKS,
        "ClothFoldCrumpled",
        "ClothFoldDrop",
        "PourWaterAmount",
        "RigidClothDrop",
        "RigidClothFold",
        "RopeConfiguration",
    ),
)
def test_random_actions_blow_nothing_up_and_the_script_does_better(name):
    world = task(name)[0]
    assert len(world.observation_space.shape) == 1
    scenes, aimless = played(name, "random", world.max_steps)
    assert all(
        (abs(scene.particles.speeds) < 15).all() and (scene.particles.places[:, 1] > -0.03).all() for scene in scenes
    )
    scripted = played(name, "scripted", world.max_steps)[1]
    assert scripted.info["normalized_performance"].mean() > max(aimless.info["normalized_performance"].mean(), 0.5)


@pytest.mark.slow
def test_pick_and_place_folds_in_a_few_steps():
    outcome = played("ClothFold", "scripted", 8, actions="pick_and_place", resolution=8)[1]
    assert (outcome.info["normalized_performance"] > 0.8).all()


def test_a_rigid_fit_agrees_with_scipy():
    generator = np.random.default_rng(0)
    plan, places, weights = generator.normal(size=(2, 9)), generator.normal(size=(3, 9)), generator.uniform(1, 9, 9)
    rest, now = (x - np.average(x, 1, weights, keepdims=True) for x in (np.vstack([plan, np.zeros(9)]), places))
    expected = Rotation.align_vectors(now.T, rest.T, weights)[0].apply(rest.T).T + places - now
    np.testing.assert_allclose(solver.rigidly(places, plan, weights), expected, atol=1e-4)


def test_a_letter_is_matched_at_the_least_cost():
    world, scenes, *_ = task("RopeConfiguration")
    scene = jax.tree.map(lambda x: np.asarray(x[0]), scenes)
    costs = np.linalg.norm(scene.particles.places[:, world.marked, None] - scene.setup["letter"][:, None], axis=0)
    assert -scene.first_reward == pytest.approx(costs[linear_sum_assignment(costs)].mean(), rel=1e-4)


def test_the_camera_shows_what_is_nearest_at_its_size():
    camera, red, green, blue = Camera((0, 1, 0), 0, distance=2, span=1), (255, 0, 0), (0, 255, 0), (0, 0, 255)

    @jax.jit
    def shares(z):
        ball = Balls(jnp.array([[0.0], [1.0], [z]]), 0.1, 0.1, red)
        x, y = np.meshgrid([-0.25, 0.25], [0.75, 1.25])
        square = Surface(jnp.stack([x, y, 0 * x]), 0.5, (green, green))
        wall = Block(Box(jnp.zeros(3), jnp.array([5, 5, 0.01])), blue, z=-1)
        return (camera.photograph(Things([ball], square, [wall]), 64).argmax(-1)[..., None] == np.arange(3)).mean(
            (0, 1)
        )

    # An outline may be a pixel out, which for the square is 0.016 of the picture.
    disc = np.pi * (0.1 * 2 / 1.6) ** 2
    assert shares(0.4).tolist() == pytest.approx([disc, 0.25 - disc, 0.75], abs=0.02)
    assert shares(-0.4).tolist() == pytest.approx([0, 0.25, 0.75], abs=0.02)


def test_starts_are_made_once_for_each_set_of_settings(capfd, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def made(count, **settings):
        starts = cached_starts(lambda key: {"x": jax.random.uniform(key)}, count, {"kind": "test", **settings})
        return starts["x"].tolist(), "Making" in capfd.readouterr().err

    first, _ = made(12)
    assert len(set(first)) == 12
    assert [made(12), made(11), made(12, resolution=2)] == [(first, False), (first[:11], True), (first, True)]
    for path in platformdirs.user_cache_path("tutelage").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:-30])
    assert made(12) == (first, True)


def test_evaluation_has_starts_that_training_never_sees():
    def radii(count, test):
        env_config = EnvConfig(Code(TORUS), {"variations": count})
        return set((env_config.for_evaluation() if test else env_config).world().starts.setup["radius"])

    trained, held_out, seen = radii(10, False), radii(10, True), set()
    assert (len(trained), len(held_out), trained & held_out) == (8, 2, set()) and radii(5, True) < held_out

    def noting(observation):
        seen.add(observation[48 * 3 + 4])
        return [0.0]

    options = {"env": TORUS, "env_args": {"variations": 10, "observation": "point_cloud"}, "episodes": 6}
    tutelage.evaluate(noting, **options)
    tutelage.evaluate("random", record="demos.npz", **options)
    assert seen == held_out and set(np.load("demos.npz")["observation"][:, 48 * 3 + 4]) <= trained


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PourWaterAmount", "RopeConfiguration", "ClothDrop"])
@pytest.mark.filterwarnings("ignore:.*infinity")
def test_a_task_is_a_gymnasium_environment(name):
    env = gymnasium.make(f"tutelage/{name}-v0", variations=5, observation="pixels", size=32).unwrapped
    check_env(env, skip_render_check=True, skip_close_check=True)
    assert len(np.unique(env.reset()[0])) > 30


@pytest.mark.slow
def test_a_rope_from_pixels_resumes_exactly():
    assert_resumes_exactly(
        "sac", "tutelage/RopeFlatten-v0", 600, env_args={"variations": 5, "observation": "pixels", "size": 16}
    )
