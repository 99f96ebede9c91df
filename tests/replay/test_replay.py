"""Replay, the buffer of whole episodes, preloading and hindsight."""

import itertools
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import probes
import pytest
from helpers import assert_resumes_exactly, outcome, stop_at, train
from scipy import stats

import tutelage
from tutelage.agents import ac, dqn
from tutelage.core.acting import Actor, as_seen
from tutelage.core.guidance import Guidance
from tutelage.core.replayed import Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step, transitions
from tutelage.replay.episode_buffer import EpisodeBuffer
from tutelage.replay.priorities import SumTree
from tutelage.replay.replay_buffer import ReplayBuffer

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from goals import BitFlip

STREAMS = 3


def actor(module, env=None, **settings):
    env = env or probes.Counter()
    agent = module.Agent(
        module.Settings(hidden=[2], **settings), Spaces.of(env.observation_space, env.action_space), Guidance()
    )
    return Actor(agent, jax.eval_shape(agent.init, jax.random.key(0)).policy, greedy=False)


def history(seed, rows):
    """Streams with endings, time limits, faults and padding. Each row's observation and reward is its own number."""
    generator = np.random.default_rng(seed)
    kinds = np.full((rows, STREAMS), "x")
    for time in range(1, rows):
        running = np.isin(kinds[time - 1], ["f", "m"])
        kinds[time] = np.where(running, generator.choice(list("mmmmmmltxf"), STREAMS), "f")
    numbers = np.arange(rows * STREAMS, dtype=np.float32).reshape(rows, STREAMS)
    flags = [kinds == "f", np.isin(kinds, ["l", "t"]), kinds == "t", kinds != "x"]
    return Step({"observation": numbers[..., None]}, numbers, *flags, None)


def rollouts(steps, length):
    for start in range(0, len(steps.valid) - length, length):
        part = jax.tree.map(lambda x: x[start : start + length + 1], steps)  # noqa: B023
        yield start + length, Rollout(part, part.reward[:-1, :, None] % 2, None)


def due_after(buffer, rollout, steps):
    buffer.add(rollout, steps)
    while (experience := buffer.due(0.0)) is not None:
        yield experience
        buffer.learnt(None)


@pytest.mark.parametrize("prioritized", [False, True])
def test_samples_equal_a_plain_reading_of_the_history_as_the_ring_wraps(prioritized):
    sizes = {"envs": STREAMS, "rollout_steps": 5, "replay_size": 60, "batch_size": 64, "warmup_steps": 0}
    replay = ReplayBuffer(
        actor(dqn, frame_stack=3, updates_per_step=1 / 15, prioritized=prioritized, **sizes), {}, seed=0
    )
    steps = history(0, 101)
    moves, seen = transitions(steps), set()

    def frames(time, stream):
        start = max(row for row in range(time + 1) if steps.first[row, stream])
        return [max(row, start) * STREAMS + stream for row in range(time - 2, time + 1)]

    @jax.jit
    def read(batches):
        batch = Replayed.of(as_seen(jax.tree.map(lambda x: x[0], batches)), replay.settings, 0.5)
        now, then = (pick(batch.steps.observation)["observation"][0, :, :, 0] for pick in (batch.now, batch.then))
        return now, then, batch.actions[0, :, 0], batch.reward[0], batch.discount[0], batch.valid[0]

    for newest, rollout in rollouts(steps, 5):
        for batches in due_after(replay, rollout, 15):
            for now, then, action, reward, discount, valid in zip(*jax.device_get(read(batches)), strict=True):
                time, stream = divmod(int(now[-1]), STREAMS)
                end = time
                while end < min(time + 3, newest) and moves.valid[end, stream]:
                    end += 1
                assert valid and end > time >= newest - 21 and action == now[-1] % 2
                assert (now.tolist(), then.tolist()) == (frames(time, stream), frames(end, stream))
                assert reward == sum(0.5 ** (row - time) * moves.reward[row, stream] for row in range(time, end))
                assert discount == 0.5 ** (end - time) * ~steps.terminal[end, stream]
                seen.add((time, stream))
    assert len(seen) > 0.95 * moves.valid.sum()


def test_priorities_set_how_often_a_row_is_drawn():
    tree, priorities = SumTree(5000), np.array([1, 0, 3, 0.5, 2.5])
    tree.set(np.array([0, 31, 32, 1024, 4999]), priorities)
    places, counts = np.unique(tree.find(np.append(np.random.default_rng(0).random(9998), [0, 1])), return_counts=True)
    assert places.tolist() == [0, 32, 1024, 4999]
    assert stats.chisquare(counts, 10_000 * priorities[priorities > 0] / 7).pvalue > 0.01


def test_prioritised_weights_undo_the_bias():
    class Rare(probes.Probe):
        def reward(self, action):
            return 10.0 * (self.np_random.random() < 0.1)

    run = train("dqn", Rare, steps=4000, prioritized=True, schedule_steps=2000, batch_size=128)
    assert run.policy().value([0]) == pytest.approx(1, abs=0.4)


def test_a_million_stacked_frames_fit_in_8_gb():
    env = probes.Picture(shape=(84, 84))
    replay = ReplayBuffer(actor(dqn, env, frame_stack=4, replay_size="1M", prioritized=True), {}, seed=0)
    assert 84 * 84 * 1e6 < replay.ring.rows.nbytes <= sum(replay.memory_needs(10**9).values()) < 7.2e9


def test_whole_episodes_come_out_once_each_and_an_endless_one_is_bounded():
    buffer, steps = EpisodeBuffer(actor(ac, envs=STREAMS, batch_size=1, longest_episode=6), {}), history(1, 201)
    handed = []
    for _, rollout in rollouts(steps, 4):
        for packed in due_after(buffer, rollout, 12):
            numbers, valid = packed.steps.reward[:, 0], transitions(packed.steps).valid[:, 0]
            assert (np.diff(numbers)[valid] == STREAMS).all() and packed.steps.first[0]
            handed += numbers[:-1][valid].tolist()
    everything = steps.reward[:-1][transitions(steps).valid]
    assert len(set(handed)) == len(handed) and set(everything[everything < 190 * STREAMS]) <= set(handed)


def test_resume_with_a_wrapped_ring_priorities_and_stacking():
    assert_resumes_exactly("dqn", "CartPole-v1", 2000, replay_size=300, prioritized=True, frame_stack=2)


def test_checkpoints_write_only_what_is_new_and_drop_what_is_gone():
    files = []

    def look(report):
        files.append({path.name: path.stat().st_mtime_ns for path in Path("run/checkpoints/replay").glob("*")})

    train("dqn", "CartPole-v1", steps=2000, replay_size=500, checkpoint_every=0, callback=look)
    for before, after in itertools.pairwise(files):
        assert len(after.items() - before.items()) == 1 and len(after) <= 8


def test_a_damaged_chunk_costs_one_checkpoint_or_only_its_own_rows(caplog):
    train("dqn", "CartPole-v1", "whole", steps=1200)
    train("dqn", "CartPole-v1", steps=1200, checkpoint_every=0, callback=stop_at(700))
    max(Path("run/checkpoints/replay").iterdir()).write_bytes(b"")
    train("dqn", "CartPole-v1", steps=1200)
    assert outcome("run") == outcome("whole") and "left out" not in caplog.text
    min(Path("run/checkpoints/replay").iterdir()).unlink()
    assert train("dqn", "CartPole-v1", steps=1500).steps >= 1500
    assert "128 steps of the stored replay are missing or damaged" in caplog.text


def own_arrays():
    """Eight one-step episodes of Match in which the second action is right, by a user's hand."""
    cues, actions = np.tile([-1, -1, 1, 1], 2), np.tile([0, 1], 4)
    ends = np.tile([False, True], 8)
    rewards = np.where(ends, np.repeat((actions == (cues > 0)) * 5.0, 2), np.nan)
    observations = np.repeat(cues, 2)[:, None]
    return {
        "observation": observations,
        "action": np.repeat(actions, 2),
        "reward": rewards,
        "last": ends,
        "terminal": ends,
    }


class Mute(probes.Match):
    """Never shows a cue, so all that is known about them comes from preloading."""

    def observation(self):
        return probes.ZERO


@pytest.mark.parametrize("source", ["arrays", "recording", "run"])
def test_preloaded_experience_is_learnt_from(source):
    if source == "arrays":
        np.savez("old.npz", **{name: np.concatenate([x] * 50) for name, x in own_arrays().items()})
    elif source == "recording":
        tutelage.evaluate("random", env=probes.Match, episodes=400, workers=0, record="old.npz")
    else:
        train("dqn", probes.Match, "old", steps=1000, exploration_share=10, replay_size=1500)
    policy = train("dqn", Mute, steps=600, preload="old" if source == "run" else "old.npz", replay_size=1500).policy()
    assert [policy.act([cue]) for cue in (-1, 1)] == [0, 1]
    assert policy.value([1]) == pytest.approx(5 if source == "arrays" else 1, rel=0.15)


def test_preloaded_rewards_are_clipped_too():
    np.savez("old.npz", **{name: np.concatenate([x] * 50) for name, x in own_arrays().items()})
    policy = train("dqn", Mute, steps=600, preload="old.npz", replay_size=1500, clip_rewards=True).policy()
    assert policy.value([1]) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.full(16, 2)}, r"action in row 0 is outside Discrete\(2\)"),
        ({"reward": np.full(16, np.nan)}, "reward is not finite in row 1"),
        ({"observation": np.zeros((16, 2))}, r"must be numbers of shape \(16, 1\)"),
        ({"last": np.ones(16, bool)}, "final observation needs its own row"),
        ({"last": np.zeros(16, bool)}, "terminal but not last"),
        ({"terminal": None}, "not a sound .npz file"),
        ({"format": 99}, "newer"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    np.savez("old.npz", **own_arrays() | change)
    with pytest.raises(tutelage.UsageError, match=f"Cannot preload old.npz: .*{message}"):
        train("dqn", Mute, preload="old.npz")
    assert not Path("run").exists()


@pytest.mark.slow
def test_hindsight_solves_a_sparse_task_that_is_hopeless_without_it():
    settings = {"steps": 6000, "hidden": [64], "learning_rate": 3e-3, "gamma": 0.9, "env_args": {"bits": 10}}
    with_it, without = (
        train("dqn", BitFlip, str(her), her=her, **settings).evaluate(episodes=50) for her in (True, False)
    )
    assert with_it.success_rate > 0.9 and without.success_rate < 0.3


@pytest.mark.slow
def test_hindsight_resumes_exactly_with_a_worker():
    assert_resumes_exactly("dqn", BitFlip, 1000, her=True, workers=1, frame_stack=2, env_args={"bits": 4})


def test_hindsight_refuses_rewards_that_the_goals_do_not_give():
    def make():
        return gymnasium.wrappers.TransformReward(BitFlip(), lambda reward: 2 * reward)

    with pytest.raises(tutelage.UsageError, match="step paid -2 where compute_reward gives -1"):
        train("dqn", make, her=True)


@pytest.mark.slow
def test_dau_reports_in_simulated_time_with_and_without_noise():
    run = tutelage.train("dau", "tutelage/Pusher-v0", steps=30_000, hidden=[32], progress=False)
    row = run.metrics[-1]
    assert row["simulated_seconds"] == pytest.approx(0.1 * run.steps) and row["eval/seconds"] == 10
    assert row["eval_sampled/return"] < row["eval/return"]
    assert run.policy().value([0]) == pytest.approx(1 / np.log(1 / 0.8), rel=0.1)
