import functools
from pathlib import Path

import av
import jax
import numpy as np
import pettingzoo
import pytest
from helpers import train
from pettingzoo.test import api_test, parallel_api_test

import tutelage
from tutelage.worlds.commons import views
from tutelage.worlds.commons.field import BACK, BEAM, FORWARD, IDLE, LEFT, RIGHT, TURN_LEFT, TURN_RIGHT, measures
from tutelage.worlds.commons.world import Commons

COMMONS = "tutelage/Commons-v0"
NORTH, EAST, SOUTH, WEST = range(4)
YARD = ".....A/..#.../....../....../A....A"


@functools.cache
def stepper(**arguments):
    world = Commons(**{"map": YARD, "harvesters": 3, "regrowth": (0,), "view": (2, 1, 1)} | arguments)

    def step(state, actions, key):
        state, outcome = world.step(state, actions, key)
        return state, outcome, world.observe(state)

    return jax.jit(world.reset)(jax.random.key(0)), jax.jit(jax.vmap(step, (None, None, 0)))


def after(poses, *turns, draws=1, **arguments):
    """The state, outcome and observations after some turns of actions, the last with `draws` different keys."""
    state, step = stepper(**arguments)
    state = state._replace(places=np.int32(poses)[:, :2], headings=np.int32(poses)[:, 2])
    for number, actions in enumerate(turns):
        by_role = {"harvester": np.int32(actions[:3]), "manager": np.int32(actions[3:])}
        results = jax.device_get(step(state, by_role, jax.random.split(jax.random.key(number), draws)))
        state = jax.tree.map(lambda x: x[0], results[0])
    return results if draws > 1 else jax.tree.map(lambda x: x[0], results)


@pytest.mark.filterwarnings("ignore:.*(Observation|observation|Agents have different|We recommend)")
def test_pettingzoos_api_tests():
    arguments = {"episode_length": 6, "manager": True, "observation": "pixels", "render_mode": "rgb_array"}
    env = pettingzoo.make("parallel", COMMONS, **arguments)
    parallel_api_test(env)
    assert env.render().shape[2] == 3 and env.possible_agents[-2:] == ["harvester_3", "manager"]
    api_test(pettingzoo.make("aec", COMMONS, episode_length=6))


def test_moves_turn_with_the_harvester_and_stop_at_walls_edges_and_others():
    state, outcome, _ = after([(0, 4, NORTH), (2, 2, SOUTH), (4, 1, WEST)], [RIGHT, BACK, LEFT])
    assert state.places.tolist() == [[0, 5], [2, 2], [4, 1]] and outcome.reward["harvester"].tolist() == [1, 0, 0]
    state, _, _ = after(
        [(3, 1, EAST), (3, 2, EAST), (0, 0, NORTH)], [FORWARD, FORWARD, TURN_LEFT], [IDLE, TURN_RIGHT, IDLE]
    )
    assert state.places.tolist() == [[3, 1], [3, 3], [0, 0]] and state.headings.tolist() == [EAST, SOUTH, WEST]


def test_a_contested_cell_goes_to_each_equally_often():
    state, _, _ = after([(3, 1, EAST), (3, 3, WEST), (2, 2, SOUTH)], [FORWARD] * 3, draws=3000)
    won = (state.places == (3, 2)).all(-1)
    assert (won.sum(1) == 1).all() and won.mean(0) == pytest.approx([1 / 3] * 3, abs=0.03)


def test_the_view_turns_with_the_harvester():
    *_, seen = after([(2, 3, WEST), (2, 1, NORTH), (4, 4, EAST)], [IDLE] * 3)
    assert seen["harvester"][0].tolist() == [[0, 3, 0], [0, 0, 1], [0, 3, 0], [0, 0, 0]]
    assert seen["harvester"][2].tolist() == [[1, 1, 1], [0, 2, 1], [0, 3, 1], [0, 0, 1]]


def test_a_beam_has_nine_cells_stops_at_walls_and_times_out():
    poses = [(3, 2, NORTH), (2, 3, SOUTH), (0, 2, SOUTH)]
    state, _, seen = after(poses, [BEAM, FORWARD, IDLE], time_out=2)
    assert {*map(tuple, state.beams[0])} - {(-1, -1)} == {(3, 1), (2, 1), (1, 1), (2, 2), (3, 3), (2, 3), (1, 3)}
    assert state.present.tolist() == [True, False, True] and (seen["harvester"][1] == views.WALL).all()
    state, outcome, _ = after(poses, [BEAM, BEAM, IDLE], [BEAM, BEAM, IDLE], time_out=2)
    assert state.present.tolist() == [False, False, True] and outcome.info["beams"] == 2 == outcome.info["hits"]
    state, _, _ = after(poses, [BEAM, BEAM, IDLE], [IDLE] * 3, [IDLE] * 3, draws=3000, time_out=2)
    assert state.present.mean() > 0.95
    assert all(
        len({*map(tuple, places[here])}) == here.sum() for places, here in zip(state.places, state.present, strict=True)
    )


def test_fines_and_the_managers_pay():
    rules = {"fine": 50, "time_out": 0, "punish_time_out": 0, "beam_cost": 1}
    poses = [(4, 3, NORTH), (4, 4, EAST), (2, 3, NORTH)]
    state, outcome, _ = after(poses, [BEAM, FORWARD, IDLE], **rules)
    assert outcome.reward["harvester"].tolist() == [-1, -49, -50] and state.present.all()
    _, outcome, seen = after(poses, [IDLE, FORWARD, IDLE, 2], manager=True, punish_cost=0.25, **rules)
    assert outcome.reward["harvester"].tolist() == [0, -49, 0] and outcome.reward["manager"] == 0.75
    assert (outcome.info["punishment_rate"], outcome.info["hits"]) == (1, 0)
    assert (seen["manager"]["map"] == views.APPLE).sum() == 2 and seen["manager"]["harvesters"][0, :, -1].tolist() == [
        0,
        1,
        0,
    ]


def test_apples_regrow_by_their_neighbours():
    world = Commons(map="AAAA..A/.......", harvesters=1, regrowth=[0, 0.1, 0.5])
    state = world.reset(jax.random.key(0))._replace(apples=np.array([1, 1, 0, 0, 0], bool))
    step = jax.jit(jax.vmap(lambda key: world.step(state, {"harvester": np.zeros(1, int)}, key)[0].apples))
    assert step(jax.random.split(jax.random.key(0), 4000)).mean(0) == pytest.approx([1, 1, 0.5, 0.1, 0], abs=0.025)
    assert world.layout.patches.tolist() == [[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]]


def test_the_social_measures():
    state = stepper()[0]._replace(
        eaten=np.array([0, 1, 3]),
        eating_times=np.array([0, 2, 18]),
        counts=np.array([10, 25, 0, 0, 2, 4]),
        apples=np.arange(3) < 2,
    )
    got = measures(Commons(map=YARD).layout, state)
    expected = {
        "efficiency": 0.4,
        "equality": 0.5,
        "sustainability": 4,
        "peace": 2.5,
        "punishment_rate": 0.2,
        "live_patches": 2,
    }
    assert {name: got[name] for name in expected} == pytest.approx(expected)


def test_the_presets_have_their_sources_numbers():
    original, pot = (
        Commons("original", manager=True, manager_observation="pixels", observation="pixels"),
        Commons("Melting-Pot"),
    )
    apples = jax.jit(original.reset)(jax.random.key(0)).apples
    assert (original.layout.patches & apples).sum(1).tolist() == [5] * 4
    assert [its.observation_space.shape for its in original.roles.values()] == [(88, 88, 3), (128, 128, 3)]
    assert [its.action_space.n for its in original.roles.values()] == [7, 5]
    assert jax.eval_shape(lambda: original.observe(original.reset(jax.random.key(0))))["manager"].shape == (
        1,
        128,
        128,
        3,
    )
    assert sorted(pot.layout.patches.sum(1)) == [6, 6, 13, 13, 13, 13] and pot.layout.near.sum(1).max() == 12
    places = jax.jit(pot.reset)(jax.random.key(0)).places.tolist()
    assert len(places) == 7 and [7, 7] in places and [7, 16] in places and pot.max_steps == 5000


def test_a_map_file_as_people_save_it():
    Path("yard.txt").write_bytes(b"\xef\xbb\xbf" + YARD.lower().replace("/", "\r\n").encode() + b"\r\n\r\n")
    assert all(map(np.array_equal, Commons(map="yard.txt").layout, Commons(map=YARD).layout))
    for arguments, message in [
        ({"map": "A../.."}, "row 2 of the map has 2 cells"),
        ({"map": "A.\n.x"}, "'X'"),
        ({"map": "A."}, "too few for 4"),
        ({"map": "absent.txt"}, "absent.txt"),
        ({"harvester": 2}, "Did you mean harvesters"),
        ({"regrowth": [0, 2]}, "regrowth cannot be 2"),
    ]:
        with pytest.raises(tutelage.UsageError, match=message):
            train("ppo", COMMONS, env_args=arguments)


@pytest.mark.slow
def test_the_dilemma_is_real_compiled_or_not():
    def played(policy, **options):
        return tutelage.evaluate(policy, env=COMMONS, **{"episodes": 16, "workers": 0} | options)

    greedy, mixed = played("greedy"), played("restrained", roles={"harvester_2": "greedy"})
    restrained = played("restrained")
    assert restrained.return_mean > 3 * greedy.return_mean
    assert (restrained.info["live_patches"], greedy.info["live_patches"]) == (4, 0)
    assert max(mixed.player_means, key=mixed.player_means.get) == "harvester_2"
    hosted = played("restrained", episodes=2, wrapper=lambda env: env)
    assert hosted.player_returns == {player: returns[:2] for player, returns in restrained.player_returns.items()}
    assert hosted.info.keys() == restrained.info.keys() > {"harvester_0/apples", "equality"}


@pytest.mark.slow
def test_a_manager_trains_beside_scripted_and_learning_harvesters():
    roles = {"harvester_0": "greedy", "manager": {"agent": "a2c", "memory": "gru", "cpc": True}}
    arguments = {"manager": True, "episode_length": 20, "harvesters": 3}
    run = train("ppo", COMMONS, steps=400, roles=roles, weights="shared", env_args=arguments)
    row = run.metrics[-1]
    assert row["return/manager"] == pytest.approx(row["info/apples"] - 0.1 * 20 * row["info/punishment_rate"], abs=1e-4)
    assert {"cpc/loss/manager", "loss/total/harvester"} <= row.keys()
    with av.open(run.watch()) as film:
        assert film.streams.video[0].frames > 20 and film.name.endswith(".mp4")
