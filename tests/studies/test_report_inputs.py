"""Reports on runs that end at different steps, and on runs as a notebook holds them."""

import json
from pathlib import Path

import pytest
import tomli_w
from games import Gift
from helpers import read_table, train
from probes import Wage

import tutelage


def invent(pole_run, seed, evaluations):
    """A run with a budget of 10,000 steps, and its returns by step."""
    folder = Path(f"runs/{seed}")
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(tomli_w.dumps(pole_run.config | {"seed": seed, "steps": 10_000}))
    rows = [
        {"step": step, "time/seconds": step / 100, "eval/return": x, "format": 1} for step, x in evaluations.items()
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "evaluation.json").write_text(json.dumps({"returns": [rows[-1]["eval/return"]]}))
    return folder


@pytest.mark.parametrize(
    ("runs", "ended"),
    [
        ([{10_040: 468}, {10_009: 250}, {12_027: 500}], 0),
        ([{2000: 9, 4000: 500}, {2000: 9, 10_000: 100}, {2000: 9, 11_000: 30}], 1),
        ([{step: step % 7 for step in range(10, last, 10)} for last in (10_011, 10_500, 12_000)], 0),
    ],
    ids=["overrun", "stopped early", "many evaluations"],
)
def test_a_curve_ends_at_the_tables_mean(pole_run, runs, ended):
    for seed, evaluations in enumerate(runs):
        invent(pole_run, seed, evaluations)
    tutelage.report(out="r.csv", baseline="none")
    mean = sum([*evaluations.values()][-1] for evaluations in runs) / 3
    ends = {row["axis"]: row for row in read_table("r-curves.csv")}
    for row in (*read_table("r.csv"), ends["steps"], ends["seconds"]):
        assert float(row["mean"]) == pytest.approx(mean) and float(row["runs"]) == 3
    assert float(ends["steps"]["ended"]) == ended


def test_runs_may_come_in_any_iterable(pole_run):
    first, second = (tutelage.Run(invent(pole_run, seed, {10_000: 1})) for seed in range(2))
    for given in (
        [[first, second]],
        [Path("runs").glob("*")],
        [{"a": first}.values(), "runs/1"],
        [[[first], {second}]],
    ):
        tutelage.report(*given, out="r.csv", baseline="none")
        assert read_table("r.csv")[0]["runs"] == "2"
    for given, message in [([], "is empty"), ([first, None], "but not None")]:
        with pytest.raises(tutelage.UsageError, match=message):
            tutelage.report(given)


def test_baselines_play_in_an_environment_whose_class_has_no_file():
    class Piecework(Wage):
        def reward(self, action):
            return self.pay * (1 + int(action))

    def idle(observation):
        return 0

    run = train("ppo", Piecework, steps=100, env_args={"pay": 3})
    tutelage.report([run], baseline=iter([idle, lambda _: 0, lambda _: 1]), episodes=2, out="r.csv")
    (row,) = read_table("r.csv")
    assert [float(x) for name, x in row.items() if name.startswith("baseline")] == [3, 3, 6]
    assert float(row["mean"]) == run.evaluate(episodes=2).return_mean


@pytest.mark.slow
def test_a_baseline_meets_the_function_that_played_the_other_role():
    run = train("ppo", Gift, steps=100, roles={"1": lambda _: 1})
    tutelage.report(run, baseline=lambda _: 0, out="r.csv")
    expected = tutelage.evaluate(lambda _: 0, env=Gift, roles={"1": lambda _: 1}, workers=0).return_mean
    assert float(read_table("r.csv")[0]["baseline <lambda>"]) == expected
