"""Users' own things, as the docs show them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, flags, train

import tutelage

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def beside_the_examples(in_empty_directory):
    Path("examples").symlink_to(EXAMPLES)


@pytest.mark.slow
def test_an_agent_beats_the_heuristic_on_held_out_prices(capfd):
    env, test = "examples/battery.py:Battery", "prices=examples/prices-test.csv"
    training = ["--env-arg", "prices=examples/prices-train.csv", "--eval-env-arg", test, "--workers", "0"]
    assert cli(capfd, "train", "ppo", env, "--steps", "50k", "--out", "run", *training).status == 0
    agent = cli(capfd, "eval", "run", "--env-arg", test, "--json").json
    heuristic = ["eval", "examples/battery.py:heuristic", "--env", env, "--env-arg", test, "--json"]
    plain = cli(capfd, *heuristic).json
    assert agent["return_mean"] > plain["return_mean"] > 50
    worn = cli(capfd, *heuristic, "--wrapper", "examples/battery.py:Wear").json
    assert worn["return_mean"] == pytest.approx(plain["return_mean"] - 2 * plain["info_sum"]["trades"])


@pytest.mark.slow
def test_a_network_is_trained_stored_and_loaded():
    run = train("ppo", "CartPole-v1", steps=500, network="examples/network.py:Fourier", memory="gru")
    early, late = (tutelage.load("run", at=at)._actor.shapes.network.torso.encoder.weights for at in (1, 500))
    assert early.projection.weight.shape == (32, 4) and (early.projection.weight != late.projection.weight).any()
    assert tutelage.evaluate("run").returns == run.evaluate().returns


def test_a_callback_logs_and_stops():
    callback = "examples/callback.py:stop_when_solved"
    run = train("ppo", "probes:Wage", steps=5000, eval_every=200, callback=callback, env_args={"pay": 480})
    assert run.steps == 256 and run.metrics[-1]["shortfall"] == -5 and tutelage.load("run").step == 256


@pytest.mark.slow
def test_a_world():
    run = tutelage.train("ppo", "examples/world.py:Reach", progress=False)
    assert run.evaluate(episodes=50).success_rate == 1


@pytest.mark.slow
def test_a_copy_of_ppo_with_another_loss_and_a_new_setting(capfd):
    source = Path(shutil.copy(Path(tutelage.__file__).parent / "agents/ppo.py", "my_ppo.py"))
    setting = '    kl_weight: NonNegative = 0.0\n    """Penalty for leaving the policy that acted."""\n'
    penalty = "        loss += settings.kl_weight * masked_mean(ratio - 1 - log_ratio, batch.valid)\n"
    penalty += '        print("KL", loss)\n'
    text = source.read_text().replace("    batch_size: Count", f"{setting}    batch_size: Count")
    source.write_text(text.replace("        return loss, {", f"{penalty}        return loss, {{"))

    def mean_kl(weight):
        words = flags(steps=600, kl_weight=weight, out=f"weight{weight}")
        assert cli(capfd, "train", "my_ppo.py:Agent", "CartPole-v1", *words).status == 0
        return sum(row["train/kl"] for row in tutelage.Run(f"weight{weight}").metrics)

    assert mean_kl(100) < mean_kl(0) / 3
    assert cli(capfd, "eval", "weight100").status == 0

    words = flags(steps=1, rollout_steps=2, epochs=1, hidden=[2])
    debugged = cli(capfd, "train", "my_ppo.py:Agent", "CartPole-v1", *words, "--no-compile")
    assert debugged.status == 0 and re.search(r"KL .*primal=-?\d", debugged.out)


@pytest.mark.slow
def test_a_script_with_its_own_class_and_no_main_guard():
    Path("script.py").write_text(
        "import helpers, probes\n"
        "class Mine(probes.Wage): pass\n"
        "print(helpers.train('ppo', Mine, steps=100, workers=2, env_args={'pay': 3}).evaluate().return_mean)\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "3.0\n"
    with pytest.raises(tutelage.UsageError, match="repeat the Python call"):
        tutelage.resume("run")
    assert tutelage.load("run").act([0]) in (0, 1)
