import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, contents, finish, flags, spawn

import tutelage
from tutelage.agents import AGENTS, load_agent, settings_class
from tutelage.cli.flags import description_of, read_value
from tutelage.runs.config.run_settings import RUN_MODELS
from tutelage.runs.store.folder import RunFolder
from tutelage.util.code import Code
from tutelage.util.spelling import flag

BAD_INPUT = [
    ("trian", "Did you mean train?"),
    ("train ppo", "required: ENV"),
    ("train pop CartPole-v1", "Did you mean ppo?"),
    ("train ppo cartpole-v1", "Did you mean CartPole-v1?"),
    ("train ppo LunarLander-v2", "Did you mean LunarLander-v3?"),
    ("train ppo CartPole-v1 --gama 0.9", "Did you mean --gamma?"),
    ("train ppo CartPole-v1 --gamma 1.5", "--gamma cannot be '1.5'"),
    ("train ppo CartPole-v1 --learning-rate nan", "--learning-rate cannot be"),
    ("train ppo CartPole-v1 --steps lots", "such as 5000, 100k"),
    ("train ppo CartPole-v1 --hidden 64 0", "--hidden cannot be '0'"),
    ("train ppo CartPole-v1 --memory rnn", "'gru' or 'lstm'"),
    ("train ppo CartPole-v1 --config absent.toml", "Cannot read absent.toml"),
    ("train ppo CartPole-v1 --env-arg windy", "KEY=VALUE"),
    ("train ppo Pendulum-v1 --env-arg gg=1", "Did you mean g?"),
    ("train ppo probes:Wage --env-arg pay=env:NO_SUCH_VARIABLE", "NO_SUCH_VARIABLE, which is not set"),
    ("train ppo CartPole-v1 --eval-env Acrobot-v1", "does not match"),
    ("train ppo CartPole-v1 --wrapper probes:Absent", "has no Absent"),
    ("train ppo CartPole-v1 --hidden 1M 1M", "GB of memory"),
    ("train ppo CartPole-v1 --rollout-steps 1e10", "for rollouts"),
    ("train ppo probes:Wage --best-by choise --eval-every 100", "Did you mean choice?"),
    ("train ppo absent_module:Maze", "no module absent_module"),
    ("train ppo absent.py:Maze", "no file"),
    ("train ppo probes:Macth", "Did you mean Match?"),
    ("train probes:Match CartPole-v1", "is not an agent"),
    ("train ppo faulty:needs_package", "pip install widgets"),
    ("train ppo faulty:OldStep --workers 1", "returned 4 values"),
    ("train ppo faulty:OldReset", "seed=None"),
    ("train ppo faulty:NoInfo", "must return (observation, info)"),
    ("train ppo faulty:WrongShape", "shape (1,), but its space says (3,)"),
    ("train ppo faulty:WrongType", "uint8 cannot"),
    ("train ppo faulty:OutOfRange", "outside Discrete(3)"),
    ("train ppo faulty:VectorReward", "one number"),
    ("train ppo faulty:Graphs", "Sequence is not a supported space"),
    ("train ppo probes:Needle --env-arg allowed=0", "allows no action"),
    ("train ppo probes:counter_vector --env-arg mode=SameStep --env-arg copies=4 --envs 2", "--envs must be that"),
    ("train dqn Pendulum-v1 --workers 0", "Use sac, td3 or ppo"),
    ("train td3 CartPole-v1 --workers 0", "Use dqn or ppo"),
    ("train td3 probes:Aim --env-arg high=[inf,inf] --workers 0", "finite ones, or use ppo"),
    ("train dau probes:Mixed --workers 0", "Use ppo"),
    ("train dau CartPole-v1 --workers 0", "Give --dt"),
    ("train dau tutelage/Hill-v0 --env-arg dt=0", "dt must be between"),
    ("train ppo CartPole-v1 --her", "an agent with replay"),
    ("train dqn CartPole-v1 --her --workers 0", "achieved_goal and desired_goal"),
    ("train dqn probes:Picture --replay-size 1B --workers 0", "for replay"),
    ("eval", "Name a run"),
    ("eval nowhere", "not a run"),
    ("eval random", "add --env"),
    ("eval randon --env CartPole-v1", "Did you mean random?"),
    ("eval scripted --env CartPole-v1 --workers 0", "no scripted policy"),
    ("watch random --env tutelage/CartPole-v0 --out film.avi", ".mp4 or .gif"),
    ("resume nowhere", "not a run"),
]


@pytest.mark.parametrize(("command", "message"), BAD_INPUT)
def test_bad_input_gets_one_message_and_writes_nothing(capfd, command, message):
    words = command.split()
    result = cli(capfd, *words[:3], *(flags() if words[:2] == ["train", "ppo"] else []), *words[3:])
    assert result.status == 2
    assert message in result.err and result.err.count("\n") == 1
    assert not result.out and not list(Path().iterdir())


@pytest.mark.slow
def test_json_is_alone_on_standard_output_even_if_the_environment_prints():
    for workers in (0, 1):
        words = ["train", "ppo", "faulty:Chatty", *flags(steps=100, workers=workers), "--out", workers, "--json"]
        result = finish(spawn(*words))
        assert result.status == 0 and "from Python" in result.err and "from C" in result.err
        assert result.json.keys() >= {"run", "steps", "seconds", "restarts"} and result.json["steps"] == 128


def test_train_then_eval_and_watch_find_the_latest_run(capfd):
    command = ["train", "ppo", "probes:Wage", "--env-arg", "pay=2.5", *flags(steps=100), "--json"]
    trained = cli(capfd, *command)
    assert trained.json["run"] == "runs/ppo-Wage" and "128/100  return 2.5" in trained.err
    before = contents("runs/ppo-Wage")
    assert cli(capfd, *command).json["run"] == "runs/ppo-Wage-2" and contents("runs/ppo-Wage") == before

    result = cli(capfd, "eval", "--episodes", "3", "--json").json
    assert result["returns"] == [2.5] * 3 and "success_rate" not in result
    assert result.keys() >= {"episodes", "return_mean", "return_std", "length_mean", "info", "info_sum"}
    assert "return       4 ± 0" in cli(capfd, "eval", "--env-arg", "pay=4").out
    assert cli(capfd, "watch").out == "Wrote runs/ppo-Wage-2/videos/watch.png\n"


@pytest.mark.slow
def test_a_terminal_gets_a_bar():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "tutelage", "train", "ppo", "CartPole-v1", *flags(steps=1000)]
    subprocess.run(command, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    shown = os.read(reader, 100_000).decode()
    assert "━" in shown and "return" in shown and "steps/s" in shown and "left" in shown


@pytest.mark.slow
def test_check(capfd):
    found = cli(capfd, "check", "CartPole-v1", "--json").json
    assert (found["problems"], found["notes"], found["agents"]["ppo"], found["time_limit"]) == ([], [], None, 500)
    assert "Use dqn or ppo" in found["agents"]["td3"]
    assert 15 < found["random_return"] < 30
    assert "same array at every step" in cli(capfd, "check", "probes:Counter", "--workers", "0").out
    assert "gave different steps" in cli(capfd, "check", "faulty:Unseeded", "--workers", "0").out
    broken = cli(capfd, "check", "faulty:Faulty", "--env-arg", "how=observation", "--env-arg", "spares_study=false")
    # Its 25th step fails once, and the probe has taken one before the study's episodes of ten.
    assert broken.status == 2 and "step 4 of its episode: observation[0] is nan" in broken.out


def test_list(capfd):
    assert "tutelage/CartPole-v0" in cli(capfd, "list").out
    assert "ppo" in cli(capfd, "list", "--json").json["agents"]


@pytest.mark.parametrize("agent", AGENTS)
def test_every_setting_is_a_flag_with_help(capfd, agent):
    with pytest.raises(SystemExit, match="0"):
        cli(capfd, "train", agent, "--help")
    shown = capfd.readouterr().out
    for model in (*RUN_MODELS, settings_class(load_agent(Code(agent)))):
        assert all(flag(name) in shown and description_of(name, model) for name in model.model_fields)


def test_env_arg_values():
    texts = ["3", "-0.5", "1e-3", "True", "[1, 2.5]", "[a, true]", "4x4", "007", "2024_01", "nan", "", "a=b", "[]"]
    expected = [3, -0.5, 0.001, True, [1, 2.5], ["a", True], "4x4", "007", "2024_01", "nan", "", "a=b", []]
    assert [repr(read_value(text)) for text in texts] == list(map(repr, expected))


def test_help_and_workers_load_no_jax():
    program = "import sys, tutelage.envs.random_play, tutelage.video_reward.recorder, tutelage.cli.main as m;"
    program += "m.main(['--help']); m.main(['list']); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cpc_weight": 1}, "`cpc_weight` has no effect without `cpc`"),
        ({"seeds": 3}, "train_seeds"),
        ({"network": "keypoint"}, "keypoints or map"),
        ({"network": "keypoints"}, "needs a picture"),
        ({"memory": "gru", "cpc": True, "sequence_length": 4}, "less than `sequence_length`, which is 4"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(settings, message):
    with pytest.raises(tutelage.UsageError, match=message):
        tutelage.train("ppo", "CartPole-v1", workers=0, **settings)


def test_the_latest_run_may_be_one_of_a_study(pole_run):
    shutil.copytree(pole_run, "runs/study/ppo/seed-1")
    assert RunFolder.latest().name == "runs/study/ppo/seed-1"
