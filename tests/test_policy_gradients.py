"""Policy gradients from very few transitions, and from episodes that began before the last update."""

import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import mark_slow, train

from tutelage.core.returns import importance_weights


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
