"""Relabelling swaps the goal's share of each reward and ending, and keeps the rest."""

from typing import NamedTuple

import goal_envs
import jax
import numpy as np
import pytest
from helpers import train, watch_learning

import tutelage
from tutelage.core.rollout import transitions


class Handed(NamedTuple):
    """The steps that the agent was handed, and what went into them."""

    reward: np.ndarray
    terminal: np.ndarray
    distance: np.ndarray
    crashed: np.ndarray
    effort: np.ndarray


@pytest.fixture
def relabelled(monkeypatch):
    """Runs with --her, but learns nothing."""

    def run(env, **settings):
        batches, parts = [], {}

        def note(learner, batch):
            batches.append(batch)
            parts.update({part.name: part for part in learner.agent.spaces.observation.parts})

        watch_learning(monkeypatch, note, learns=False)
        train("sac", env, steps=256, her=True, **settings)
        steps, actions = jax.tree.map(lambda x: x.swapaxes(0, 1), (batches[-1].steps, batches[-1].actions))
        moves = transitions(steps)

        def seen(key):
            part = parts.get(f"observation/{key}/place") or parts[f"observation/{key}"]
            return part.to_raw(steps.observation[part.name])[1:, ..., 0][moves.valid]

        distance, crashed = abs(seen("achieved_goal") - seen("desired_goal")), seen("time") == goal_envs.CRASH_STEP
        assert (crashed & (distance < 1e-5)).any()
        effort = 0.1 * abs(actions[..., 0][moves.valid])
        return Handed(moves.reward[moves.valid], moves.terminal[moves.valid], distance, crashed, effort)

    return run


@pytest.mark.parametrize("env", [goal_envs.Parking, goal_envs.NestedGoals, goal_envs.PenaltyInInfo, goal_envs.FarAway])
def test_terms_besides_the_goal_are_kept(relabelled, env):
    steps = relabelled(env)
    np.testing.assert_allclose(steps.reward, -steps.distance - 5 * steps.crashed - steps.effort, atol=1e-4)
    np.testing.assert_array_equal(steps.terminal, steps.crashed)


def test_endings_besides_the_goal_are_kept(relabelled):
    # Windows of three steps can run on into the crash after their new goal was reached.
    steps = relabelled(goal_envs.Arriving, n_step=3)
    assert (steps.crashed & (steps.distance > 0) & (steps.distance < 3)).any()
    np.testing.assert_array_equal(steps.terminal, steps.crashed | (steps.distance == 0))


def test_clipped_rewards_are_not_taken_for_an_extra_term(relabelled):
    steps = relabelled(goal_envs.Parking, clip_rewards=True)
    np.testing.assert_allclose(steps.reward, np.maximum(-steps.distance, -1), atol=1e-4)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (goal_envs.Doubled, "any factor or constant belongs inside compute_reward"),
        (goal_envs.SparseAndDoubled, "step paid -2 where compute_reward gives -1"),
        (goal_envs.AllFromInfo, "reads it from info"),
        (goal_envs.UnlikeGoals, "the same keys and shapes"),
    ],
)
def test_rewards_that_cannot_be_relabelled_are_refused(env, cause):
    with pytest.raises(tutelage.UsageError, match=cause):
        train("sac", env, her=True)
