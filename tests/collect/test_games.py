"""Several players: what each one's stream holds, roles and their settings, and the social guides."""

import contextlib
import math
import shutil
from pathlib import Path

import games
import gymnasium
import jax
import numpy as np
import pytest
from helpers import assert_resumes_exactly, cli, committed, flags, outcome, stop_at, train

import tutelage
from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import PlayerGroup, Seeds
from tutelage.core.keys import Keys
from tutelage.core.roles import PlayerSpecs, Spaces
from tutelage.core.rollout import Step, transitions
from tutelage.envs.config import EnvConfig
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.supervision import Timeouts
from tutelage.guides.cpc import PredictionLoss
from tutelage.guides.svo import angle_utility
from tutelage.util.code import Code


class Always:
    """Takes action 1."""

    def initial_memory(self, streams):
        return None

    def __call__(self, weights, memory, step, key):
        return memory, np.ones((len(step.valid), 1), np.float32)


def played(env, rows, rollouts, cap=math.inf):
    """Each player's transitions as (observation, reward, its peers' reward, next observation, ending)."""
    factory = EnvFactory.open(EnvConfig(Code.given(env)), WorkerPlacement(0), Timeouts())
    cast = {player: PlayerGroup((player,), Always()) for player in factory.specs.players}
    with contextlib.closing(factory.worker_source(cast, 1, "it", cap)) as collector:
        collector.start(Seeds(0, episodes=1))
        collections = [committed(collector, {}, Keys(0, "").take(0, rows)) for _ in range(rollouts)]
    moves = {player: [] for player in cast}
    for player, (steps, actions, *_) in (entry for collected in collections for entry in collected.rollouts.items()):
        seen = steps.observation["observation"][:, 0, 0]
        for row in np.flatnonzero(transitions(steps).valid):
            ending = "end" if steps.terminal[row + 1] else "cut" if steps.last[row + 1] else ""
            assert actions[row] == 1
            moves[player].append(
                (seen[row], steps.reward[row + 1, 0], steps.extras["peers"][row + 1, 0], seen[row + 1], ending)
            )
    (episode,) = (collected.episodes for collected in collections if collected.episodes)
    return (
        moves,
        {name: values[0] for name, values in episode.items()},
        sum(collected.steps for collected in collections),
    )


def test_players_leave_and_join():
    moves, episode, steps = played(games.Shifts, rows=4, rollouts=2)
    assert moves["early_0"] == [(0, 1, 1, 1, ""), (1, 2, 2, 2, "end")]
    assert [move[:2] + move[3:] for move in moves["late"]] == [(3, 4, 4, ""), (4, 5, 5, "end")]
    assert [move[1] for move in moves["early_1"]] == [1, 2, 3, 4, 5, 6] and moves["early_1"][-1][-1] == "cut"
    assert steps == episode["length"] == 6 and episode["return"] == 33
    assert (episode["return/late"], episode["info/early_0/time"]) == (9, 2)


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
def test_a_transition_runs_from_turn_to_turn_whatever_the_rollouts(rows):
    moves, episode, steps = played(games.Turns, rows, rollouts=7)
    assert moves["a"] == [(0, 31, 13, 4, ""), (4, 1, 10, 5, "end")]
    assert moves["b"] == [(0, 1, 10, 2, ""), (2, 1, 10, 3, ""), (3, 11, 11, 5, "end")]
    assert (steps, episode["return/a"], episode["return/b"]) == (5, 32, 23)


def test_a_cut_game_gives_every_player_a_last_step():
    moves, episode, _ = played(games.Turns, rows=5, rollouts=1, cap=3)
    assert moves["a"] == [(0, 21, 12, 3, "cut")] and moves["b"][-1][-1] == "cut" and episode["capped"]


def test_roles_follow_names_and_spaces():
    small, large = (Spaces.of(games.CLOCK, gymnasium.spaces.Discrete(count)) for count in (2, 3))
    spaces = {"red_0": small, "blue-1": small, "red_10": small, "odd0": small, "odd1": large, "7": small, "boss": large}
    roles = PlayerSpecs.inferred(spaces, "parallel").players
    assert list(roles.values()) == ["red", "blue", "red", "odd0", "odd1", "player", "boss"]


@pytest.mark.slow
def test_each_role_has_its_own_agent_and_settings(capfd):
    Path("roles.toml").write_text('gamma = 0.5\n[Roles.pointer]\nagent = "sac"\nBatch-Size = 32\nwarmup_steps = 100\n')
    words = [*flags(steps=1500, out="run", config="roles.toml"), "--role", "pointer.gamma=0.25"]
    assert cli(capfd, "train", "ppo", "games:Signal", *words).status == 0
    result = cli(capfd, "eval", "run", "--json").json
    assert result["player_means"] == {"guesser_0": 1, "guesser_1": 1, "pointer": 1} and result["return_mean"] == 3
    run = tutelage.Run("run")
    assert run.config["roles"].keys() == {"pointer"} and run.config["roles"]["pointer"]["gamma"] == 0.25
    assert {"train/temperature/pointer", "train/kl/guesser", "return/guesser_1"} <= set().union(*run.metrics)
    assert tutelage.load("run", player="guesser_1").act(1, mask=[1, 1, 0]) == 1
    assert tutelage.load("run", player="pointer").act([0]).shape == (1,)
    with pytest.raises(tutelage.UsageError, match="Choose one with `player`"):
        tutelage.load("run")

    pitted = cli(capfd, "eval", "run", "--role", "guesser=random", "--role", "guesser_0=run", "--json").json
    assert pitted["player_means"]["guesser_0"] == pitted["player_means"]["pointer"] == 1
    assert 0.1 < pitted["player_means"]["guesser_1"] < 0.9
    assert cli(capfd, "watch", "run").out.strip().endswith("watch.png")
    assert tutelage.resume("run", steps=1600, progress=False).config["roles"] == run.config["roles"]
    assert "guesser: guesser_0, guesser_1" in cli(capfd, "check", "games:Signal", "--workers", 0).out


@pytest.mark.slow
def test_scripted_and_frozen_players_stay_with_the_run():
    train("ppo", games.Signal, "old", steps=1500)
    roles = {"guesser_0": games.first_option, "pointer": Path("old")}
    train("ppo", games.Signal, "whole", steps=1500, roles=roles)
    train("ppo", games.Signal, "broken", steps=1500, roles=roles, callback=stop_at(500))
    frozen = tutelage.load("old", player="pointer").act([1])
    shutil.rmtree("old")
    tutelage.resume("broken", progress=False, callback=[])
    assert outcome("broken") == outcome("whole") and tutelage.load("whole", player="pointer").act([1]) == frozen
    means = tutelage.evaluate("whole").player_means
    assert means["pointer"] == means["guesser_1"] == 1 > means["guesser_0"]


def test_a_strangers_roles_are_not_imported():
    train("ppo", games.Gift, steps=100, roles={"1": "random"})
    Path("trap.py").write_text("open('sprung', 'w').close()")
    stored = Path("run/config.toml").read_text()
    for line in ('agent = "trap:Agent"', 'network = "trap:Net"', 'teacher = "trap:teach"\nteacher_steps = 9'):
        Path("run/config.toml").write_text(stored.replace('policy = "random"', line))
        with pytest.raises(tutelage.UsageError, match="`trust=True`"):
            tutelage.resume("run")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"roles": {"guessers": "random"}}, "Did you mean guesser"),
        ({"roles": {"pointer": "greedy"}}, "has no greedy policy"),
        ({"roles": {"pointer": "random", "guesser": "random"}}, "nothing would learn"),
        ({"roles": {"pointer": {"policy": "random", "gamma": 0.5}}}, "gamma has no effect"),
        ({"roles": {"pointer.envs": 3}}, "`envs` is the same for all roles"),
        ({"roles": {"pointer.agent": "sac", "pointer.clip": 1}}, "no setting clip for pointer"),
        ({"roles": {"pointer": ""}}, "empty policy"),
        ({"svo": [0, 10, 20, 30]}, "`svo` has 4 angles"),
        ({"cpc": True}, "needs `memory"),
        ({"action_repeat": 2}, "`action_repeat` needs an environment with one player"),
    ],
)
def test_roles_that_make_no_sense(settings, message):
    with pytest.raises(tutelage.UsageError, match=message):
        train("ppo", games.Signal, **settings)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"), [("ppo", {"memory": "gru", "sequence_length": 4}), ("ac", {"frame_stack": 3})]
)
def test_memory_advances_on_a_players_own_turns(agent, settings):
    run = train(agent, games.Turns, steps=4000, rollout_steps=7, env_args={"wage": 0}, **settings)
    assert run.evaluate().player_means == {"a": 100, "b": 100}


@pytest.mark.parametrize(
    ("agent", "env"), [("dqn", "classic/tictactoe-v3"), pytest.param("ppo", games.Shifts, marks=pytest.mark.slow)]
)
def test_games_resume_exactly(agent, env):
    assert_resumes_exactly(agent, env, 900, svo=30)


def test_a_crashing_game_is_restarted():
    Path("crash").touch()
    run = train("ppo", games.Shifts, steps=300, workers=1, env_args={"crash": str(Path("crash").absolute())})
    assert run.restarts == 1 and {row["episode/return"] for row in run.metrics} == {33}


def test_the_orientation_decides_between_keeping_and_giving():
    run = train("ppo", games.Gift, steps=2000, weights="separate", svo=[0, 45])
    assert run.evaluate().player_means == {"0": 4, "1": 0}
    row = run.metrics[-1]
    assert row["shaped_return/0"] == pytest.approx(row["return/0"])
    assert row["shaped_return/1"] == pytest.approx(row["episode/return"] / math.sqrt(2))


def test_the_angle_is_in_radians_keeps_its_quadrant_and_is_defined_at_zero():
    own, peers = np.array([[100, 100], [100, 0], [0, 0], [-100, -100], [-100, 0]]).T
    fines = 1 - angle_utility(1, own, peers, np.pi / 4, weight=2)
    assert fines == pytest.approx(2 * np.pi * np.array([0, 0.25, 0.25, 1, 0.75]), abs=1e-3)


def test_the_contrastive_loss_is_chance_without_information_and_stays_inside_episodes():
    loss, first = PredictionLoss(memory_size=2, ahead=2, weight=1), np.zeros((4, 3), bool)
    heads = jax.tree.map(lambda x: 0 * x, loss.init(5, jax.random.key(0)))
    features, steps = np.random.default_rng(0).normal(size=(4, 3, 5)), Step({}, 0, first, first, first, ~first, None)
    assert jax.jit(loss.__call__)(heads, features, steps, None)[0] == pytest.approx(math.log(12))
    assert jax.jit(loss.__call__)(heads, features, steps._replace(first=~first), None)[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "a2c", "dqn"])
def test_memory_learns_to_predict(agent):
    settings = {"memory": "gru", "memory_size": 16, "cpc": True, "cpc_weight": 1, "cpc_steps": 2}
    settings |= {} if agent == "a2c" else {"sequence_length": 8}
    losses = [
        row["cpc/loss"] for row in train(agent, "CartPole-v1", steps=2500, **settings).metrics if "cpc/loss" in row
    ]
    assert min(losses) < 0.8 * losses[0]  # it rises again once the pole stands still, when all steps look alike


@pytest.mark.slow
def test_a_runs_config_repeats_it_and_flags_reach_its_roles():
    settings = {"steps": 400, "teacher": games.first_option, "roles": {"0.teacher": "", "1.gamma": 0.5}}
    train("ppo", games.Gift, **settings)
    assert train("ppo", games.Gift, **settings | {"steps": 500}).config["schedule_steps"] == 400
    again = tutelage.train("ppo", games.Gift, config="run/config.toml", steps=200, gamma=0.5, out="again").config
    assert (again["schedule_steps"], again["eval_every"], again["roles"]["1"]) == (200, 0, {})


def test_separate_weights_must_fit_in_memory_together(monkeypatch):
    asked = []
    monkeypatch.setattr("tutelage.util.jax_setup.backend._require", lambda needs, *_: asked.append(sum(needs.values())))
    train("dqn", games.Gift, steps=10_000, weights="separate", device="cpu", callback=lambda report: report.stop())
    assert asked[-1] >= sum(asked[:-1]) > asked[0]
