"""Settings that would silently do nothing, and figures that would silently be off."""

from pathlib import Path

import games
import jax
import jax.numpy as jnp
import probes
import pytest
from gymnasium import spaces
from helpers import train, watch_learning

import tutelage
from tutelage.core.acting import as_seen
from tutelage.core.extras import ACTED_LOG_PROB
from tutelage.core.rollout import transitions


class Drip(tutelage.World):
    """Pays 1e-5 at each of its steps."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, steps=4, preset=None):
        self.max_steps, self.preset = steps, preset or {}

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        return state, tutelage.Outcome(jnp.float32(1e-5), False, {"drop": jnp.float32(0.1)})

    def observe(self, state):
        return state

    def draw(self, state):
        return jnp.zeros((16, 16, 3), jnp.uint8)


def test_a_compiled_return_is_summed_without_loss():
    policy = train("ppo", Drip, steps=100)
    result = policy.evaluate(episodes=1, env_args={"steps": 300_000})
    assert (result.return_mean, result.info_sum["drop"]) == pytest.approx((3, 30_000), rel=1e-6)


@pytest.mark.slow
def test_a_preset_may_ask_for_pixels():
    run = train("ppo", Drip, steps=100, channels=3, env_args={"preset": {"pixels": True, "resize": 16}})
    assert run.policy().spaces.observation.parts[0].shape == (16, 16, 3)
    assert tutelage.evaluate("run", episodes=1).length_mean == 4
    assert tutelage.resume("run", steps=200, progress=False).steps >= 200


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ({"gama": 0.9}, "has gama, which is not a setting. Did you mean gamma"),
        ({"sac": {"target_entrpy": 0}}, "Did you mean target_entropy"),
        ({"pppo": {"epochs": 1}}, "table pppo, .* Did you mean ppo"),
    ],
)
def test_a_misspelt_preset_is_refused(preset, message):
    with pytest.raises(tutelage.UsageError, match=message):
        train("ppo", Drip, env_args={"preset": preset})


def test_a_world_names_the_methods_that_it_lacks():
    class Half(tutelage.World):
        def reset(self, key):
            return key

    with pytest.raises(tutelage.UsageError, match="Define: observe, step"):
        train("ppo", Half, env_args={"size": 1})


@pytest.mark.parametrize("agent", ["dqn", pytest.param("reinforce", marks=pytest.mark.slow)])
def test_a_run_shorter_than_the_usual_warm_up_learns(agent):
    settings = {"out": "run", "workers": 0, "progress": False, "hidden": [8], "eval_every": 0}
    run = tutelage.train(agent, probes.Match, steps=400, **settings)
    assert any(name.startswith("loss/") for row in run.metrics for name in row)
    assert tutelage.train(agent, probes.Match, steps=800, **settings).steps >= 800


def test_a_warm_up_that_outlasts_the_run_is_refused():
    with pytest.raises(tutelage.UsageError, match="without having learnt, as `warmup_steps` is 500"):
        train("dqn", probes.Match, steps=400, warmup_steps=500)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("recorded", "message"), [({"action_repeat": 2}, "`action_repeat` 2, not 1"), ({"dt": 0.5}, "0.5 s apart")]
)
def test_a_recording_at_another_pace_is_not_preloaded(recorded, message):
    tutelage.evaluate("random", env=probes.Counter, record="some.npz", workers=0, **{"dt": 0.1} | recorded)
    with pytest.raises(tutelage.UsageError, match=message):
        train("dqn", probes.Counter, steps=100, dt=0.1, preload="some.npz")


def test_a_carried_over_action_keeps_the_probability_that_it_was_chosen_with(monkeypatch):
    """In a turn-based game, a rollout can start with an action that the weights before the last update chose."""
    gaps = []

    def watched(learner, rollout):
        seen = as_seen(rollout)
        distribution = learner.policy.unroll(seen.memory, jax.tree.map(lambda x: x[:-1], seen.steps)).distribution
        gap = abs(distribution.log_prob(rollout.actions) - rollout.steps.extras[ACTED_LOG_PROB][:-1])
        gaps.append(gap * transitions(rollout.steps).valid)

    watch_learning(monkeypatch, watched)
    train("ppo", games.Turns, steps=200, rollout_steps=5)
    assert gaps[0].max() < 1e-5 and max(gap[1:].max() for gap in gaps) < 1e-5
    assert max(gap[0].max() for gap in gaps) > 1e-3
