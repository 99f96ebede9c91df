"""Policy gradients from very few transitions, and from episodes that began before the last update."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import mark_slow, train, watch_learning

from tutelage.core.acting import stack_frames
from tutelage.core.extras import ACTED_LOG_PROB
from tutelage.core.returns import importance_weights
from tutelage.core.rollout import transitions


@pytest.mark.parametrize("agent", mark_slow(["a2c", "ppo"], "ppo"))
def test_one_transition_to_a_rollout_is_enough_to_learn(agent):
    policy = train(agent, probes.Match, steps=300, envs=1, rollout_steps=1).policy()
    assert policy.probabilities([-1])[0] > 0.9 and policy.probabilities([1])[1] > 0.9


def test_an_importance_weight_covers_the_rest_of_its_episode_and_is_capped():
    now = jnp.array([0.4, 0.1, 0.3, 0.9, 0.9, 0.6, 0.5])[:, None]
    then = jnp.array([0.2, 0.4, 0.2, 0.1, 0.1, 0.4, 1.0])[:, None]  # a log-probability of 0 means "unknown"
    valid = jnp.array([True, True, True, False, True, True, True])[:, None]
    weights = importance_weights(jnp.log(now), jnp.log(then), valid)
    np.testing.assert_allclose(weights[valid], [2 * 0.25 * 1.5, 0.25 * 1.5, 1.5, 4, 1.5, 1], rtol=1e-5)


def test_each_step_of_an_episode_notes_the_weights_that_acted(monkeypatch):
    class Long(probes.Probe):
        length = 20

        def reward(self, action):
            return float(action)

    log_probs, ages = [], []

    def watched(learner, episodes):
        """The observation never changes, so two numbers describe each policy."""
        step = stack_frames({}, jax.tree.map(lambda x: x[0], episodes.steps))[1]
        log_probs.insert(0, np.log(learner.policy.predict(None, step).distribution.probabilities()[0, 0]))
        acted = transitions(episodes.steps).valid
        for noted, action in zip(
            episodes.steps.extras[ACTED_LOG_PROB][:-1][acted], episodes.actions[acted], strict=True
        ):
            gaps = abs(np.array(log_probs)[:, int(action[0])] - noted)
            assert gaps.min() < 1e-5
            ages.append(gaps.argmin())

    watch_learning(monkeypatch, watched)
    train("reinforce", Long, steps=280)
    # The first update comes two steps into each copy's second episode.
    assert ages[:160] == [0] * 80 + ([1] * 2 + [0] * 18) * 4
