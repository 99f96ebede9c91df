"""Reading the command line, and reading text."""

import hashlib
import json
from pathlib import Path

import pytest
from told import Slider, make_encoder

import tutelage
from tutelage.cli.commands import COMMANDS
from tutelage.cli.flags import Parser
from tutelage.core.settings import Settings
from tutelage.util.text_encoder import TOKENS, SentenceEncoder, same_encoder


def parsed(line):
    command, *words = line.split() if isinstance(line, str) else line
    return COMMANDS[command][0](words).parse(words)


@pytest.mark.parametrize(
    "line",
    [
        "--steps 1k dqn CartPole-v1 --gamma .9 --hidden 8 8 --prioritized --tasks a b",
        "--gamma .9 --steps 1k --tasks a b --hidden 8 8 --prioritized dqn CartPole-v1",
        "--gamma=.9 --prioritized --hidden 8 8 dqn --steps 1k --tasks a b CartPole-v1",
        "--tasks a b dqn --hidden 8 8 CartPole-v1 --gamma .9 --prioritized --steps 1k",
        "--tasks a b dqn CartPole-v1 --hidden 8 8 --gamma .9 --prioritized --steps 1k",
    ],
)
def test_options_may_stand_anywhere(line):
    settings = {"steps": "1k", "gamma": ".9", "hidden": ["8", "8"], "prioritized": True, "tasks": ["a", "b"]}
    assert parsed(f"train {line}").items() >= ({"agent": "dqn", "env": "CartPole-v1"} | settings).items()


def test_a_value_is_not_taken_for_an_argument():
    assert parsed("train --out ppo --network probes:Match dqn CartPole-v1 --n-step 2")["agent"] == "dqn"
    assert parsed("eval --resize 32 32 runs/a").items() >= {"run": "runs/a", "resize": ["32", "32"]}.items()
    assert parsed("report a --out page.html b")["runs"] == ["a", "b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --gamma .9 ppoo CartPole-v1 --epochs 2", "There is no agent ppoo. Did you mean ppo"),
        ("train --gama .9 ppo CartPole-v1", "There is no option --gama. Did you mean --gamma"),
        ("train ppo --hidden 8 8", "required: ENV"),
        ("check A-v0 --env-arg a=1 --env-arg a.b=2", "needs a to be a table"),
    ],
)
def test_a_mistake_is_named_wherever_it_stands(line, message):
    with pytest.raises(tutelage.UsageError, match=message):
        parsed(line)


def test_a_users_settings_keep_their_names_as_flags():
    class Own(Settings):
        num_roles: int = 1
        extra_args: str = ""
        llm: str = ""
        no_bias: bool = False

    parser = Parser("train", "")
    parser.add_settings("own", Own)
    values = parser.parse(["--num-roles", "2", "--extra-args", "x", "--llm", "y", "--no-bias"])
    assert values == {"num_roles": "2", "extra_args": "x", "llm": "y", "no_bias": True, "json": False}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["view.id=1", "view.flags.on=true"], {"view": {"id": 1, "flags": {"on": True}}}),
        (['view={"id": 1, "on": true}'], {"view": {"id": 1, "on": True}}),
        (["view={'id': 1, 'on': None}"], {"view": {"id": 1, "on": None}}),
        (["view.size=2", 'view={id = 1, name = "a"}'], {"view": {"size": 2, "id": 1, "name": "a"}}),
        (["views=[{id = 1}, {id = 2}]"], {"views": [{"id": 1}, {"id": 2}]}),
        (['"a.b"=1', "pattern={name}"], {"a.b": 1, "pattern": "{name}"}),
    ],
)
def test_an_env_arg_can_be_a_table(entries, expected):
    assert parsed(["check", "A-v0", *(f"--env-arg={entry}" for entry in entries)])["env_args"] == expected


def encoder_with(folder, **changes):
    path = Path(make_encoder(folder), "tokenizer.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return SentenceEncoder(folder, path.parent)


def test_text_beyond_the_tokenizers_limit_is_read():
    limit = {"direction": "Right", "max_length": 20, "strategy": "LongestFirst", "stride": 0}
    encode = encoder_with("limited", truncation=limit).encode
    assert (encode("left " * 3 * (TOKENS - 1) + "right " * 3) == encode("left " * (TOKENS - 1) + "right")).all()


def test_an_edited_tokenizer_makes_another_encoder():
    plain, edited = encoder_with("plain"), encoder_with("edited", normalizer={"type": "Lowercase"})
    assert not same_encoder(plain.digest, edited.digest)
    model_alone = hashlib.sha256(Path("plain/model.onnx").read_bytes()).hexdigest()[:16]  # as older policies hold it
    assert same_encoder(model_alone, plain.digest)


def test_a_sentence_that_names_no_task_has_no_success_rate(caplog):
    options = {"env": Slider, "text_encoder": make_encoder("encoder"), "workers": 0, "episodes": 3}
    meant = tutelage.evaluate("scripted", say="from left to right", **options)
    assert meant.task_success == {"right": 1} and not caplog.text
    unrelated = tutelage.evaluate("scripted", say="make me a sandwich", **options)
    assert (unrelated.success_rate, unrelated.task_success, unrelated.return_mean) == (None, None, 0)
    assert caplog.text.count("like none of the tasks") == 1
