"""What reaches an agent from an environment."""

import contextlib
import math
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import probes
import pytest
from helpers import committed, outcome, train

import tutelage
from tutelage.agents import ppo
from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import PlayerGroup, Seeds
from tutelage.core.acting import as_seen
from tutelage.core.guidance import Guidance
from tutelage.core.keys import Keys
from tutelage.core.roles import SOLO
from tutelage.envs.config import EnvConfig
from tutelage.envs.workers.placement import WorkerPlacement
from tutelage.envs.workers.supervision import Timeouts
from tutelage.runs.train.learner import Learner
from tutelage.util.code import Code


def collect_from(env, rows, copies=1, compiled=False, rollouts=1, env_config=None, **settings):
    factory = EnvFactory.open(EnvConfig(Code.given(env), **env_config or {}), WorkerPlacement(0), Timeouts())
    agent = ppo.Agent(
        ppo.Settings(envs=copies, rollout_steps=rows, hidden=[4], **settings), factory.spaces_of(SOLO), Guidance()
    )
    with jax.disable_jit():
        learner = Learner(lambda guidance: agent, 0, SOLO, steps=1, guides={}, env_extras={})
    make = factory.source if compiled else factory.worker_source
    with contextlib.closing(
        make({SOLO: PlayerGroup((SOLO,), replace(learner.actor, extras={}))}, copies, "it", math.inf)
    ) as collector:
        collector.start(Seeds(5))
        keys = [Keys(0, "test").take(rows * turn, rows) for turn in range(rollouts)]
        return [committed(collector, {SOLO: learner.weights(0)}, part) for part in keys]


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_the_final_observation_is_kept_whoever_resets_and_however_arrays_are_reused(mode):
    env, env_config = (probes.counter_vector, {"arguments": {"mode": mode}}) if mode else (probes.Counter, None)
    (collected,) = collect_from(env, rows=9, env_config=env_config)
    steps = jax.tree.map(lambda x: x[1:].ravel().tolist(), collected.rollouts[SOLO].steps)
    assert steps.observation["observation"] == steps.reward == [0, 1, 2, 3, 0, 1, 2, 3, 0]
    assert steps.first == [1, 0, 0, 0, 1, 0, 0, 0, 1]
    assert steps.last == steps.terminal == [0, 0, 0, 1, 0, 0, 0, 1, 0]
    assert collected.steps == 6
    assert {name: values.tolist() for name, values in collected.episodes.items() if "time" in name} == {
        "info/time": [3, 3],
        "info_sum/time": [6, 6],
    }


def test_a_last_row_keeps_its_mask_for_bootstrapping():
    steps = collect_from(probes.Needle, rows=5)[0].rollouts[SOLO].steps
    assert steps.last[-1] and steps.mask[-1].sum() == 1


def test_repeats_count_as_steps_and_frames_stack_across_rollouts_but_not_episodes():
    collections = collect_from(probes.Counter, rows=2, rollouts=3, env_config={"action_repeat": 2}, frame_stack=3)
    seen = [as_seen(collected.rollouts[SOLO]).steps for collected in collections]
    frames = np.concatenate([steps.observation["observation"][1:, 0, :, 0] for steps in seen])
    assert frames.tolist() == [[0, 0, 0], [0, 0, 2], [0, 2, 3]] * 2
    assert np.concatenate([steps.reward[1:, 0] for steps in seen]).tolist() == [0, 3, 3] * 2
    assert sum(collected.steps for collected in collections) == 6


@pytest.mark.parametrize("repeat", [1, 3])
def test_both_collectors_give_the_same_rollout(repeat):
    sizes = {"rows": 60, "copies": 3, "env_config": {"action_repeat": repeat}}
    (hosted,), (compiled,) = (collect_from("tutelage/CartPole-v0", compiled=flag, **sizes) for flag in (False, True))
    assert hosted.steps == compiled.steps and len(hosted.episodes["index"]) > 3
    pairs = [(collected.rollouts[SOLO].steps, collected.episodes) for collected in (hosted, compiled)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *pairs)


def test_results_do_not_depend_on_workers_evaluation_or_saving():
    train("ppo", "CartPole-v1", "alone", steps=600)
    train("ppo", "CartPole-v1", "spread", steps=600, workers=3, eval_every=200, checkpoint_every=0)
    train("ppo", "CartPole-v1", "reseeded", steps=600, seed=1)
    alone, spread, reseeded = (outcome(name)[0] for name in ("alone", "spread", "reseeded"))
    assert alone.items() < spread.items()
    assert not alone.items() & reseeded.items()


def test_an_id_registered_in_this_process_and_a_closure_reach_workers():
    pay = 7.0
    gymnasium.register("Registered-v0", lambda: probes.Wage(pay))
    for env in ("Registered-v0", lambda: probes.Wage(pay)):
        assert tutelage.evaluate("random", env=env, episodes=2, workers=1).returns == [7, 7]


def test_workers_load_no_jax():
    def make():
        import sys

        return probes.Wage(pay="jax" in sys.modules)

    assert tutelage.evaluate("random", env=make, episodes=1, workers=1).returns == [0]
