"""A user's own guide, and the extras that carry arrays from the environment and from `act` to a loss."""

import shutil
from pathlib import Path

import games
import jax
import numpy as np
import probes
import pytest
from helpers import assert_resumes_exactly, cli, flags, mark_slow, train, watch_learning

import tutelage
from tutelage.core.rollout import transitions
from tutelage.envs.extras import GlobalState
from tutelage.worlds.classic.line import Pusher

EXAMPLES = Path(__file__).parents[2] / "examples"
CORRIDOR, SHAPING = (f"{EXAMPLES}/shaping.py:{name}" for name in ("Corridor", "Shaping"))
AUXILIARY = f"{EXAMPLES}/auxiliary.py:Auxiliary"
SHAPED = {"guide": SHAPING, "bonus": "progress"}


@pytest.fixture
def handed(monkeypatch):
    """Trains without learning, and returns what the agent was handed, each batch shaped (time, stream)."""

    def run(agent, env, **settings):
        batches = []

        def note(learner, experience):
            batches.append(jax.tree.map(lambda x: x[0], experience) if learner.buffer.stacks else experience)

        watch_learning(monkeypatch, note, learns=False)
        train(agent, env, **{"steps": 400} | settings)
        assert batches
        return jax.device_get(batches)

    return run


def reading(**extras):
    return type("Reading", (tutelage.Guide,), {"extras": extras})


def test_shaping_finds_a_reward_that_the_agent_alone_does_not():
    settings = {"steps": 4000, "gamma": 0.5, "novelty": False}
    shaped, alone = train("ppo", CORRIDOR, "shaped", **settings | SHAPED), train("ppo", CORRIDOR, "alone", **settings)
    assert shaped.evaluate(episodes=1).return_mean == 1
    assert max(row.get("episode/return", 0) for row in alone.metrics) == 0


@pytest.mark.parametrize("agent", ["ppo", "reinforce", "dqn"])
def test_every_buffer_hands_over_each_shaped_reward_once(handed, agent):
    for batch in handed(agent, CORRIDOR, rollout_steps=7, **SHAPED):
        moves, distances = transitions(batch.steps), batch.steps.observation["observation"][..., 0]
        np.testing.assert_allclose(moves.reward, moves.valid * -0.1 * np.diff(distances, axis=0), atol=1e-5)


@pytest.mark.parametrize("agent", mark_slow(["ppo", "dqn"], "dqn"))
def test_an_auxiliary_loss_is_learnt_and_its_state_resumes(agent):
    assert_resumes_exactly(agent, CORRIDOR, 1500, guide=AUXILIARY, predict="distance")
    losses = [row["loss/auxiliary"] for row in tutelage.Run("whole").metrics if "loss/auxiliary" in row]
    assert min(losses) < 0.3 * losses[0]  # it rises again when the agent reaches new distances


class Visits(tutelage.Guide):
    """Keeps NumPy's default dtypes and a plain number, and changes its state in place."""

    def initial_state(self):
        return {"visits": np.zeros(2, int), "paid": np.zeros(1), "turns": 0}

    def annotate(self, state, rollout, turn):
        np.add.at(state["visits"], np.asarray(rollout.actions, int).ravel(), 1)
        state["paid"] += 1 / np.sqrt(state["visits"].sum())
        return state | {"turns": state["turns"] + 1}, rollout, {"guide/paid": state["paid"][0]}


def test_a_numpy_state_survives_two_resumes_to_the_last_bit():
    settings = {"guide": Visits, "schedule_steps": 300}
    whole = train("ppo", "CartPole-v1", "whole", steps=900, **settings)
    for steps in (300, 600, 900):
        broken = train("ppo", "CartPole-v1", "broken", steps=steps, **settings)
    assert broken.metrics[-1]["guide/paid"] == whole.metrics[-1]["guide/paid"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [({"turns": 0.5}, "from int64 of shape .* to float64"), ({"paid": np.zeros(2)}, "paid"), ({"new": 1}, "structure")],
)
def test_a_state_that_could_not_be_resumed_is_refused_at_once(change, message):
    class Changing(Visits):
        def annotate(self, state, rollout, turn):
            return state | change, rollout, {}

    with pytest.raises(tutelage.UsageError, match=message):
        train("ppo", "CartPole-v1", steps=300, guide=Changing)


def test_a_guide_has_flags_and_is_imported_only_when_trusted(capfd, monkeypatch):
    shutil.copy(EXAMPLES / "shaping.py", "mine.py")
    words = ["train", "ppo", "mine.py:Corridor", "--bonus", "progress", *flags(steps=200, out="run")]
    assert "no option --bonus" in cli(capfd, *words).err
    assert cli(capfd, *words, "--guide", "mine.py:Shaping").status == 0
    assert {"guide", "bonus", "steps"} <= set(tutelage.Run("run").config["given"])
    assert "--bonus-weight is 0.1 there" in cli(capfd, *words, "--guide=mine.py:Shaping", "--bonus-weight=2").err
    again = cli(capfd, *words[:5], "--config", "run/config.toml", "--out", "again", "--json")
    assert again.json["steps"] == tutelage.Run("run").steps

    monkeypatch.setenv("XDG_DATA_HOME", str(Path("another user").absolute()))
    assert tutelage.load("run").step >= 200
    assert "mine.py:Shaping, which you have not run yourself" in cli(capfd, "resume", "run", "--steps", 400).err
    assert tutelage.resume("run", steps=400, trust=True, progress=False).metrics[-1]["shaping/bonus"] != 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"guide": probes.Wage}, "not a guide"),
        ({"guide": "her"}, "built-in guide"),
        ({"guide": [SHAPING, SHAPING], "bonus": "x"}, "Two guides are called Shaping"),
        ({"guide": SHAPING}, "`bonus` has no default"),
        ({"guide": reading(label=tutelage.Extra())}, "must add that to the steps"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(tutelage.UsageError, match=message):
        train("ppo", CORRIDOR, steps=200, **settings)


class Counting(Pusher):
    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(info={"paid": outcome.reward, "seen": self.observe(state)[0]})


@pytest.mark.parametrize("wrapper", [(), "gymnasium:Wrapper"], ids=["compiled", "in workers"])
def test_numbers_from_info_follow_their_steps_through_replay(handed, wrapper):
    guide = reading(
        paid=tutelage.InfoNumber("paid", summed=True),
        seen=tutelage.InfoNumber("seen"),
        absent=tutelage.InfoNumber("absent"),
    )
    for batch in handed("dqn", Counting, guide=guide, wrapper=wrapper, action_repeat=3, steps=900):
        steps = batch.steps
        stepped = steps.valid & ~steps.first
        np.testing.assert_allclose(steps.extras["paid"][stepped], steps.reward[stepped], atol=1e-5)
        np.testing.assert_array_equal(steps.extras["seen"][stepped], steps.observation["observation"][stepped][:, 0])
        assert np.isnan(steps.extras["absent"][stepped]).all()


def test_a_key_that_info_never_has_is_named(caplog):
    train("ppo", CORRIDOR, steps=600, **SHAPED | {"bonus": "progres"})
    assert caplog.text.count("No episode so far has had progres in its info. Did you mean progress?") == 1


def test_a_games_state_reaches_each_player(handed):
    class Open(games.Shifts):
        def state(self):
            return np.float32([self.time, 7])

    batches = handed("ppo", Open, guide=reading(state=GlobalState(shape=(2,))))
    for steps in (batch.steps for batch in batches):
        assert (steps.extras["state"][steps.valid][:, 1] == 7).all()
    assert max(batch.steps.extras["state"][..., 0].max() for batch in batches) > 3
