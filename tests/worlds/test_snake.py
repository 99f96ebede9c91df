import functools
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import train

import tutelage
from tutelage.worlds.drawing import PAPER, Canvas, blobs
from tutelage.worlds.snake import senses
from tutelage.worlds.snake.arena import SEGMENTS, SPACING, ArenaRules, started, stepped
from tutelage.worlds.snake.world import Snake

REMOTE = Path(__file__).parents[2] / "examples/remote.py"
RULES = ArenaRules(radius=900, snakes=2, pellets=1)
step = jax.jit(functools.partial(stepped, RULES))


def arena(player=(0, 0, 0), bot=(0, 500, 0), pellet=(0, -500), lengths=(10, 10)):
    """Two straight snakes, each given as (x, y, degrees), and one pellet worth 2."""
    poses, state = np.float32([player, bot]).T, jax.jit(started, static_argnums=0)(RULES, jax.random.key(0))
    headings = np.radians(poses[2])
    bodies = poses[:2, :, None] - np.stack([np.cos(headings), np.sin(headings)])[..., None] * SPACING * np.arange(
        SEGMENTS
    )
    food, worth = np.array(state.food), np.array(state.worth)
    food[:, 0], worth[0] = pellet, 2
    return state._replace(
        bodies=np.float32(bodies), headings=headings, lengths=np.float32(lengths), food=food, worth=worth
    )


def after(state, degrees=None, boost=(False, False)):
    wanted = state.headings if degrees is None else np.float32(np.radians(degrees))
    return jax.device_get(step(state, wanted, np.array(boost), jax.random.key(1)))


def test_steering_is_limited_and_goes_the_short_way_round():
    state, _ = after(arena(bot=(0, 500, 350)), degrees=(170, 5))
    assert np.degrees(state.headings) == pytest.approx([np.degrees(0.4125), 5], abs=0.01)
    assert after(arena())[0].heads[:, 0] == pytest.approx([18.1, 0])


def test_boost_is_fast_costs_length_and_is_refused_to_the_smallest():
    state, _ = after(arena(lengths=(20, 10)), boost=(True, True))
    assert state.heads[0] == pytest.approx([43.8, 18.1]) and state.lengths == pytest.approx([19.7, 10])


def test_food_adds_length_is_shared_and_comes_back_elsewhere():
    state, _ = after(arena(pellet=(40, 0)))
    assert state.lengths.tolist() == [12, 10] and state.food[0, 0] != 40 and state.worth[0] > 0
    assert after(arena(bot=(0, 40, 0), pellet=(20, 20)))[0].lengths.tolist() == [11, 11]


def test_what_kills_and_what_does_not():
    assert after(arena(player=(875, 0, 0)))[1].tolist() == [True, False]
    assert after(arena(bot=(40, 70, 90)))[1].tolist() == [True, False]
    assert after(arena(bot=(40, 200, 90)))[1].tolist() == [False, False]  # that far back, its tail has not grown yet
    for gap in range(30, 116, 5):
        assert after(arena(bot=(gap, 0, 180), lengths=(11, 11)), boost=(True, True))[1].all()
    state = arena(lengths=(150, 10))
    for _ in range(30):
        state, dead = after(state, np.degrees(state.headings) + 90)
        assert not dead[0]


def test_a_dead_bot_turns_into_food_and_is_reborn():
    state, dead = after(arena(bot=(0, 880, 90), lengths=(10, 100)))
    assert dead.tolist() == [False, True] and state.lengths[1] == 10 and np.hypot(*state.heads[:, 1]) < 800
    assert state.worth[1:].sum() == pytest.approx(60) and abs(state.food[0, state.worth > 0][1:]).max() < 1


def test_the_senses_put_things_where_they_are():
    state = arena(player=(0, -800, 0), bot=(-100, -800, 180), pellet=(0, -700), lengths=(10, -5))
    picture = np.asarray(jax.jit(lambda state: senses.pixels(RULES, state, 33, 49))(state))
    assert np.unravel_index(picture[..., 1].argmax(), (33, 49)) == (26, 24) and picture[16, 24, 2] == 255
    assert picture[16, 14, 0] == 255 and (picture[:5, :, 0] > 170).all() and not picture[24:, :, 0].any()
    bodies, heads, rim, close, far = np.asarray(jax.jit(functools.partial(senses.sensors, RULES))(state))[:60].reshape(
        5, 12
    )
    assert [ray.argmax() for ray in (bodies, heads, rim, close, far)] == [6, 6, 9, 3, 3]
    assert rim[9] == pytest.approx(0.75**3)


@pytest.mark.slow
def test_the_score_leaves_the_penalty_out_and_the_script_beats_chance():
    options = {"env": "tutelage/Snake-v0", "episodes": 4, "workers": 0, "eval_max_steps": 150}
    arguments = {"observation": "sensors", "boost": True, "death_penalty": 7}
    chance, script = (tutelage.evaluate(name, env_args=arguments, **options) for name in ("random", "scripted"))
    assert chance.info["died"] > 0 and chance.return_mean == pytest.approx(
        chance.info["score"] - 7 * chance.info["died"], abs=1e-3
    )
    assert script.info["score"] > chance.info["score"] + 15
    with pytest.raises(ValueError, match="80 bots need a radius of 675"):
        Snake(bots=80, radius=500)


def test_batched_discs_are_single_discs_and_blobs_are_round():
    centres, radii, colours = (
        np.array([[-9.0, 1, 2], [7, 0, 1]]),
        np.array([3.0, 2, 0]),
        np.array([[255, 0, 0], [0, 0, 255], [0, 0, 0]]),
    )
    blank = Canvas.blank(30, 40, span=20)
    one_by_one = blank.disc(centres[:, 0], 3, colours[0]).disc(centres[:, 1], 2, colours[1]).picture()
    together = blank.discs(centres, radii, colours, largest=3).picture()
    assert abs(np.int16(together) - one_by_one).max() <= 1 and (together != np.array(PAPER)).any()
    blob = blobs(np.arange(11.0), np.arange(11.0), np.zeros((2, 1)), np.array([5.0]), np.ones(1))
    assert [blob[0, 0], blob[0, 5], blob[3, 4]] == pytest.approx([1, 0.5, 0.5], abs=0.02)


@pytest.mark.slow
def test_training_outlives_a_remote_games_server():
    servers = []

    def serve(port):
        servers.append(subprocess.Popen([sys.executable, REMOTE, str(port)], stdout=subprocess.PIPE, text=True))

    def crash(report):
        if len(servers) == 1:
            servers[0].kill(), servers[0].wait()
            serve(port)

    try:
        serve(0)
        port = int(servers[0].stdout.readline().split()[-1])
        run = train("ppo", f"{REMOTE}:RemoteSnake", steps=200, envs=1, env_args={"port": port}, callback=crash)
    finally:
        for server in servers:
            server.kill(), server.communicate()
    assert run.steps >= 200 and run.restarts >= 2 and run.metrics[-1]["step"] > run.metrics[0]["step"]
