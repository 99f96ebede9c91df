"""A run that goes badly says why, and a healthy one says nothing."""

import gymnasium
import numpy as np
import onnxruntime
import probes
import pytest
from helpers import cli, flags, train

import tutelage
from tutelage.runs.evaluate.diagnosis import diagnoses

CONFIG = {"steps": 100_000, "eval_episodes": 10}


def rows_of(returns, lengths=lambda t: 100, greedy=None, **last):
    """A hundred rows whose metrics are functions of the progress, with noise, and an evaluation at every tenth."""
    generator, rows = np.random.default_rng(0), []
    for number in range(1, 101):
        total, length = returns(number / 100) + generator.normal(), lengths(number / 100)
        row = {"step": 1000 * number, "episode/return": total, "episode/length": length}
        row["train/reward_per_step"] = total / length
        if number % 10 == 0:
            row |= {"eval/return": (greedy or returns)(number / 100), "eval/return_std": 3}
        rows.append(row)
    for group, score in last.items():
        rows[-1] |= {f"{group}/return": score, f"{group}/return_std": 3}
    return rows


def solved(t):
    return min(200 * t, 100)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (rows_of(solved), []),
        (rows_of(lambda t: 100 * t, greedy=solved), []),  # only its exploration is still dying down
        (rows_of(lambda t: solved(t) - 500, lambda t: 500 - 4 * solved(t), eval_sampled=-395), ["ending_pays"]),
        (rows_of(lambda t: 4 * solved(t) - 500, lambda t: 500 - 4 * solved(t)), []),  # it reaches a goal sooner
        (rows_of(lambda t: 100 * t), ["still_improving"]),
        (rows_of(lambda t: 100 - 200 * abs(t - 0.6)), ["fallen"]),
        (rows_of(lambda t: 20, eval_random=19.5), ["no_better_than_random"]),
        (rows_of(lambda t: 20, eval_random=5), []),  # it learnt within its first episodes
        (rows_of(solved, greedy=lambda t: 30, eval_sampled=100), ["greedy_is_worse"]),
        (rows_of(solved, eval_sampled=104), []),
        (rows_of(lambda t: 100 * t)[:5], []),
        (rows_of(lambda t: 380 * min(2 * t, 1) - 500, lambda t: 500 - 4 * solved(t)), []),  # and pushes a little harder
        ([row | {"train/reward_per_step": 0, "return/first": 1} for row in rows_of(lambda t: 0)], []),  # zero-sum
    ],
)
def test_curves_are_read_as_a_person_would(rows, expected):
    assert [diagnosis.name for diagnosis in diagnoses(rows, CONFIG)] == expected


class Barren(probes.Probe):
    length = 5

    def reward(self, action):
        return 0.0


class Lottery(probes.Probe):
    def reward(self, action):
        return self.np_random.normal()


class Corridor(probes.Probe):
    """The way out is left, right, left, right, and a wrong step does nothing. All places look alike."""

    def reset(self, **options):
        self.place = 0
        return super().reset(**options)

    def reward(self, action):
        self.place += action == self.place % 2
        return float(self.place == 4)

    def ending(self):
        return self.place == 4, self.time >= 60


def test_the_summary_and_the_report_say_that_there_was_no_reward(capfd):
    words = ["train", "ppo", "test_diagnosis:Barren", "--out", "run", *flags(steps=2000)]
    text = cli(capfd, *words).out
    assert "Episode length:    5 steps" in text and "No reward was ever seen" in text and "--teacher" in text
    assert [each["name"] for each in cli(capfd, *words, "--json").json["diagnoses"]] == ["no_reward"]
    page = tutelage.report("run", baseline="none", video=False)[0]
    assert "No reward was ever seen" in page.read_text()


def test_random_play_is_measured_only_where_training_made_no_progress():
    settings = {"steps": 3000, "eval_every": 1500, "eval_episodes": 100}
    hopeless, healthy = train("ppo", Lottery, "hopeless", **settings), train("ppo", probes.Match, "healthy", **settings)
    assert [diagnosis.name for diagnosis in hopeless.diagnoses] == ["no_better_than_random"]
    assert healthy.diagnoses == [] and "eval_random/return" not in healthy.metrics[-1]


def test_a_policy_whose_greedy_actions_loop_samples_wherever_it_is_used():
    run = train("ppo", Corridor, steps=3000, eval_every=1500)
    assert run.metrics[-1]["eval/return"] == 1 and run.metrics[-1]["eval_greedy/return"] == 0
    assert [diagnosis.name for diagnosis in run.diagnoses if "greedy" in diagnosis.name] == ["greedy_is_worse"]
    assert [run.evaluate(**options).return_mean for options in ({}, {"best": True}, {"sample": False})] == [1, 1, 0]

    policy = tutelage.load("run", seed=0)
    assert {int(policy.act([0])) for _ in range(50)} == {0, 1}
    assert len({int(policy.act([0], sample=False)) for _ in range(50)}) == 1
    for options, share in (({}, policy.probabilities([0])[1]), ({"sample": False}, policy.act([0], sample=False))):
        model = onnxruntime.InferenceSession(run.export(**options))
        actions = model.run(["action"], {"observation": np.zeros((4000, 1), np.float32)})[0]
        assert actions.mean() == pytest.approx(share, abs=0.04)


def test_a_greedy_policy_that_works_stays_deterministic():
    run = train("ppo", lambda: gymnasium.wrappers.TimeLimit(probes.Match(), 5), steps=3000, eval_every=1500)
    assert not run.policy().samples and run.metrics[-1]["eval/return"] == 1
