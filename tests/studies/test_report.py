"""Statistics, several seeds, and reports."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from helpers import cli, finish, flags, outcome, read_table, spawn, train, wait_until
from scipy import stats

import tutelage
from tutelage.runs.config.request import Request
from tutelage.runs.run import evaluate_as_in
from tutelage.runs.store.folder import RunFolder
from tutelage.runs.train.evaluator import SEED
from tutelage.studies import statistics
from tutelage.studies.seeds.folder import default_folder

SCORES = np.random.default_rng(0).gamma(2, 50, (2, 23)).round()
HOSTILE = "=1+1 </script><img src=x onerror=\"document.body.innerHTML=''\"> $x^$ é"


@pytest.mark.parametrize("count", [1, 3, 4, 10, 23])
def test_the_statistics_agree_with_scipy(count):
    ours, theirs = SCORES[0, :count], SCORES[1]
    assert statistics.interquartile_mean(ours) == pytest.approx(stats.trim_mean(ours, 0.25))
    chance = stats.mannwhitneyu(ours, theirs).statistic / ours.size / theirs.size
    assert statistics.probability_of_improvement(ours, theirs) == pytest.approx(chance)


def test_the_intervals_agree_with_scipy():
    def interval(statistic, *samples, **options):
        return tuple(stats.bootstrap(samples, statistic, method="percentile", rng=0, **options).confidence_interval)

    def chance(ours, theirs, axis):
        return stats.mannwhitneyu(ours, theirs, axis=axis).statistic / 23**2

    iqm = statistics.estimate(statistics.interquartile_mean, SCORES[0])
    assert iqm[1:] == pytest.approx(interval(lambda x, axis: stats.trim_mean(x, 0.25, axis), SCORES[0]), rel=0.03)
    assert statistics.estimate(statistics.probability_of_improvement, *SCORES)[1:] == pytest.approx(
        interval(chance, *SCORES), abs=0.02
    )
    paired = interval(lambda x, y, axis: (x - y).mean(axis), *SCORES, paired=True)
    assert statistics.paired_difference(SCORES[:1], SCORES[1])[1:] == pytest.approx(paired, abs=3)
    curves = np.stack([SCORES[0], np.where(np.arange(23) < 1, SCORES[0], np.nan)], 1)
    expected = [[SCORES[0].mean(), *interval(np.mean, SCORES[0]), 23], [SCORES[0, 0], np.nan, np.nan, 1]]
    assert pytest.approx(np.array(expected), rel=0.04, nan_ok=True) == statistics.mean_curve(curves).T


def invent(pole_run, folder, score, rows=10, **settings):
    """A run whose return rises evenly to its score at step 2,000."""
    Path(folder).mkdir(parents=True)
    Path(folder, "config.toml").write_text(tomli_w.dumps(pole_run.config | settings))
    lines = [
        {"step": 200 * n, "time/seconds": n, "eval/return": score * n / 10, HOSTILE: n, "format": 1}
        for n in range(1, rows + 1)
    ]
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"step": 9')
    if rows:
        Path(folder, "evaluation.json").write_text(json.dumps({"returns": [score * rows / 10] * 4}))


@pytest.fixture
def study(pole_run):
    for seed, score in enumerate([100, 200, 300, 1000]):
        invent(pole_run, f"runs/fast/{seed}", score, seed=seed, learning_rate=0.1, eval_every=seed)
        invent(pole_run, f"runs/slow/{seed}", score / 2, seed=seed, rows=10 if seed else 5)
    invent(pole_run, "runs/waiting", 0, rows=0, seed=9)
    invent(pole_run, "runs/fast/0 again", 100, seed=0, learning_rate=0.1)


def test_runs_are_grouped_by_what_differs_and_compared_on_the_same_episodes(study, capfd):
    assert cli(capfd, "report", "--out", "r.csv").status == 0
    fast, slow = read_table("r.csv")
    random = tutelage.evaluate("random", env="CartPole-v1", episodes=4, seed=SEED, workers=0).return_mean
    assert (fast["group"], fast["runs"], fast["iqm"], fast["mean"]) == ("ppo learning_rate=0.1", "4", "250.0", "400.0")
    assert float(fast["lead over random"]) == pytest.approx(400 - random)
    assert (slow["iqm"], float(slow["chance to beat the first"])) == ("125.0", 4.5 / 16)
    assert [row["finished"] for row in read_table("r-runs.csv")].count("False") == 2
    curve = [row for row in read_table("r-curves.csv") if row["group"] == slow["group"] and row["axis"] == "steps"]
    assert [(float(row["mean"]), float(row["ended"])) for row in (curve[4], curve[9])] == [(100, 0), (193.75, 1)]


def test_names_stay_text_in_tables_figures_and_pages(pole_run):
    invent(pole_run, "-odd & <b>", 5, env=HOSTILE)
    for name in ("r.csv", "r.html", "r.pdf"):
        tutelage.report("-odd & <b>", out=name, metric=HOSTILE, video=False)
    assert [read_table("r-runs.csv")[0][name] for name in ("env", "run")] == ["'" + HOSTILE, "'-odd & <b>"]
    page = Path("r.html").read_text()
    assert (
        "<img" not in page
        and "<b>" not in page
        and page.count("</script>") == 2
        and "http" not in page.replace("http-equiv", "").replace("http://www.w3.org/2000/svg", "")
    )
    assert "baseline random is left out" in page and Path("r.pdf").read_bytes().startswith(b"%PDF")


def test_a_report_refuses_what_it_cannot_show(study, capfd):
    for words, message in [
        (["nowhere"], "nowhere is not a run"),
        (["--metric", "eval/retrun"], "Did you mean eval/return?"),
        (["--out", "r.docx"], "ends in .html"),
        (["--baseline", "scripted"], "has no scripted policy"),
    ]:
        result = cli(capfd, "report", *words)
        assert result.status == 2 and message in result.err


def test_fresh_episodes_score_the_latest_policy(pole_run):
    tutelage.report(pole_run, out="r.csv", episodes=7, baseline="none")
    assert float(read_table("r.csv")[0]["mean"]) == pytest.approx(pole_run.evaluate(episodes=7).return_mean)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_draws_in_a_browser(study, pole_run):
    invent(pole_run, "runs/odd", 5, env_args={"name": HOSTILE})
    tutelage.report("runs", out="r.html", baseline="none", video=False)
    words = ["chromium", "--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    page = subprocess.check_output([*words, Path("r.html").absolute().as_uri()], text=True, stderr=subprocess.DEVNULL)
    assert len(re.findall(r'<polyline points="\d', page)) == 2 * 2 * 3 and "<img" not in page and "Scores" in page


@pytest.mark.slow
def test_seeds_are_ordinary_runs_that_outlive_a_signal_to_the_same_bits():
    def command(out):
        return spawn(
            "train", "ppo", "CartPole-v1", "--seeds", 3, "--seed", 4, "--out", out, "--json", *flags(steps="30k")
        )

    broken = command("broken")
    wait_until(lambda: Path("broken/seed-4/policies").exists())
    broken.send_signal(signal.SIGTERM)
    assert finish(broken).status == 143 and 0 < tutelage.Run("broken/seed-4").steps < 30_000
    assert [its["run"] for its in finish(command("broken")).json["runs"]] == [f"broken/seed-{n}" for n in (4, 5, 6)]
    assert finish(command("whole")).status == 0
    assert outcome("broken/seed-4") == outcome("whole/seed-4") != outcome("whole/seed-5")


def test_bad_input_to_several_seeds_gives_one_message(capfd):
    result = cli(capfd, "train", "dqn", "Pendulum-v1", "--seeds", 20, "--workers", 0)
    assert result.status == 2 and result.err.count("Error") == 1 and not Path("runs").exists()


def test_a_run_as_a_baseline_plays_in_the_others_environment_at_its_own_pace():
    odd = train("ppo", "Pendulum-v1", "odd", steps=100, env_args={"g": 0.0}, action_repeat=2)
    usual = RunFolder(train("ppo", "Pendulum-v1", steps=100).path)
    expected = odd.evaluate(episodes=2, env_args={"g": 10.0}).returns
    assert evaluate_as_in(usual, odd.path, False, episodes=2).returns == expected


def test_seeds_get_a_new_folder_when_a_wrapper_is_edited():
    def folder(text):
        Path("wrapping.py").write_text(f"def wrap(env):\n    return env  # {text}\n")
        return default_folder(Request.to_train("ppo", "CartPole-v1", {"wrapper": "wrapping.py:wrap"}))

    assert folder("one") == folder("one") != folder("two")
