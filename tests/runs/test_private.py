"""What a run keeps private, and how it knows its data files and a notebook's code again."""

import hashlib
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import guarded
import numpy as np
import pytest
import tomli_w
from helpers import cli, contents, stop_at, train

import tutelage
from tutelage.runs.config.arguments import restored, stands_for, storable
from tutelage.runs.config.harmless import ArgumentScreen
from tutelage.runs.config.request import Request
from tutelage.runs.store.folder import RunFolder
from tutelage.studies.report.records import find_records
from tutelage.studies.seeds.folder import default_folder
from tutelage.studies.sweep.search_space import SweepPlan
from tutelage.studies.sweep.sweep import _claim
from tutelage.util import redaction
from tutelage.util.code import Code

TOKEN = "s3cr+t/t0ken=9f"


@pytest.fixture
def become_another_user(monkeypatch):
    def become():
        for name in ("XDG_DATA_HOME", "HOME"):
            monkeypatch.setenv(name, str(Path("another-user").absolute()))

    return become


def rewrite_config(**values):
    path = Path("run/config.toml")
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | values))


@pytest.mark.parametrize(
    "arguments",
    [
        {"pwd": "hunter2"},
        {"pwd": "spiral"},
        {"accessKey": "hunter2"},
        {"db_pass": "hunter2"},
        {"open_sesame": "hunter2"},
        {"open_sesame": "swordfish"},
        {"pin": 123456},
        {"pin": 4821},
        {"door": 482113},
        {"secrets": {"openai": "hunter2"}},
        {"headers": {"Cookie": "id=hunter2"}},
        {"users": {"sk-9f8e7d6c5b4a": True}},
        {"url": "http://localhost/v1?api-key=hunter2"},
        {"database": "Server=localhost;Uid=me;Pwd=hunter2"},
        {"command": ["--login", "hunter2"]},
    ],
    ids=str,
)
def test_only_the_owner_gets_a_private_value_back(arguments, become_another_user):
    stored = storable(arguments, screen=ArgumentScreen(Code.given(guarded.Remote)))
    assert not any(word in str(stored) for word in ("hunter2", "spiral", "swordfish", "123456", "4821", "sk-9f"))
    assert restored(stored) == arguments and stands_for(stored, arguments)
    become_another_user()
    with pytest.raises(tutelage.UsageError, match="Give it again"):
        restored(stored)
    assert storable(arguments) != stored  # so nobody else can test a guess


@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        (
            "guarded:Remote",
            {"g": 9.81, "gap": np.nan, "size": 8, "max_episode_steps": 108_123, "seed": 123456, "slippery": False},
        ),
        ("guarded:Remote", {"render_mode": "rgb_array", "map_name": "8x8", "day": "2024-01-05", "keys": 3}),
        ("guarded:Remote", {"layout": "four_rooms", "terrain": "hilly", "weights": {"speed": 0.5}, "key": "env:KEY"}),
        ("FrozenLake-v1", {"desc": ["SFF", "FHG"]}),
        ("tutelage/Snake-v0", {"observation": "sensors"}),
    ],
)
def test_ordinary_values_are_stored_as_they_are(env, arguments):
    assert storable(arguments, screen=ArgumentScreen(Code.given(env))) == arguments


def test_ones_own_run_needs_no_secret_again(become_another_user, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(store := tmp_path_factory.mktemp("store")))
    arguments = {"token": TOKEN, "account": "hunter2"}
    train("ppo", guarded.Remote, steps=100, env_args=arguments)
    Path("run").rename("moved")
    assert tutelage.resume("moved", steps=200, progress=False).metrics[-1]["episode/return"] == len(TOKEN)
    assert tutelage.evaluate("moved").return_mean == len(TOKEN)
    with pytest.raises(tutelage.UsageError, match="different run") as refusal:
        train("ppo", guarded.Remote, "moved", steps=200, env_args=arguments | {"account": "hunter3"})
    assert "hunter" not in str(refusal.value)

    train("ppo", guarded.Remote, "renewed", steps=200, seed=1, env_args=arguments | {"token": TOKEN[::-1]})
    train("ppo", guarded.Remote, "other", steps=200, env_args=arguments | {"account": "hunter3"})
    records = find_records(["moved", "renewed", "other"])
    assert [record.settings["env_args.account"] == records[0].settings["env_args.account"] for record in records] == [
        True,
        True,
        False,
    ]
    assert len({record.settings["env_args.token"] for record in records}) == 1
    assert not [path for path, content in contents(".").items() if b"hunter" in content or b"t0ken" in content]
    kept = next(store.rglob("private"))
    assert not any(path.stat().st_mode & 0o077 for path in [kept, *kept.iterdir()])

    become_another_user()
    with pytest.raises(tutelage.UsageError, match="did not store the environment argument token"):
        tutelage.evaluate("moved", trust=True)
    assert train("ppo", guarded.Remote, "moved", steps=300, env_args=arguments).steps >= 300


def test_a_run_of_the_first_format_resumes_with_the_same_call():
    data = np.arange(3)
    arguments = {"api_key": "hunter2", "pwd": "hunter2", "data": data}
    train("ppo", partial(guarded.Remote, "abc"), steps=100, env_args=arguments)
    hashes = [hashlib.sha256(content).hexdigest() for content in (b"['abc']", data.tobytes())]
    rewrite_config(
        env=f"<not stored> {hashes[0][:4]} guarded:Remote",
        env_args={"api_key": "<not stored> secret", "pwd": "hunter2", "data": f"<not stored> ndarray {hashes[1][:12]}"},
    )
    for token, changed in [("abd", {}), ("abc", {"pwd": "hunter3"}), ("abc", {"data": data + 1})]:
        with pytest.raises(tutelage.UsageError, match="different run"):
            train("ppo", partial(guarded.Remote, token), steps=200, env_args=arguments | changed)
    assert train("ppo", partial(guarded.Remote, "abc"), steps=200, env_args=arguments).steps >= 200
    assert b"hunter2" not in Path("run/config.toml").read_bytes()


@pytest.mark.parametrize(("failure", "workers"), [("is down", 0), pytest.param("refuses", 1, marks=pytest.mark.slow)])
def test_an_error_that_quotes_a_secret_reaches_no_page_or_log(failure, workers, monkeypatch, capfd, caplog):
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    arguments = {"token": "env:MY_TOKEN", "database": "postgres://me:hunter2@localhost/db"}
    train("ppo", guarded.Remote, steps=100, env_args=arguments, max_restarts=1, workers=workers)
    Path("server-down").write_text(failure)
    result = cli(capfd, "report", "run", "--out", "report.html")
    page = Path("report.html").read_text()
    assert "no answer from" in page
    assert not any(word in page + result.err + caplog.text for word in ("t0ken", "hunter2"))


@pytest.mark.parametrize(
    "maker",
    [
        partial(guarded.Remote, TOKEN),
        lambda: guarded.Remote(TOKEN),
        lambda: guarded.Remote("my-t0ken"),
    ],
)
def test_a_captured_secret_is_not_quoted(maker, caplog):
    Path("server-down").touch()
    with pytest.raises(tutelage.TutelageError, match="no answer from") as failure:
        train("ppo", maker, max_restarts=1)
    assert "t0ken" not in str(failure.value) + caplog.text


def test_the_fields_of_a_secret_are_hidden_and_innocent_words_are_not():
    with redaction.scope():
        redaction.hide("postgres://ann:p%40ss-word@db/x?sslkey=abc", "url")
        text = "postgres refused ann with p@ss-word, planning sslkey abc"
        assert redaction.redacted(text) == "postgres refused <url> with <url>, planning sslkey <url>"
    assert redaction.redacted(text) == text


@pytest.mark.parametrize("prices", ["data/a.txt", "data"])
def test_data_is_found_from_anywhere_and_an_edit_is_named(prices, monkeypatch, caplog, become_another_user):
    for folder, price in [("project", "3"), ("elsewhere", "100")]:
        Path(folder, "data").mkdir(parents=True)
        Path(folder, "data/a.txt").write_text(price)
    monkeypatch.chdir("project")
    run = train("ppo", guarded.Priced, "runs/a", steps=500, callback=stop_at(100), env_args={"data": prices})
    assert run.config["env_args"] == {"data": prices}

    monkeypatch.chdir("../elsewhere")
    assert run.evaluate().return_mean == tutelage.evaluate(run.path).return_mean == 3
    resumed = tutelage.resume(run.path, progress=False, callback=stop_at(200))
    assert resumed.metrics[-1]["episode/return"] == 3 and resumed.config["env_args"] == {"data": prices}
    train("ppo", guarded.Priced, run.path, steps=500, callback=stop_at(300), env_args={"data": f"../project/{prices}"})
    assert "edited" not in caplog.text

    monkeypatch.chdir("../project")
    train("ppo", guarded.Priced, run.path, steps=500, callback=stop_at(300), env_args={"data": prices})
    Path("data/a.txt").write_text("4")
    tutelage.resume(run.path, steps=700, progress=False, callback=())
    assert f"{prices} was edited" in caplog.text

    become_another_user()
    monkeypatch.chdir("..")
    assert tutelage.evaluate(run.path, env=guarded.Priced).return_mean == 4


def stop_early(report):
    report.stop()


def test_a_waiting_run_is_carried_on_only_with_the_same_data():
    Path("price.txt").write_text("3")
    settings = {"steps": 1000, "callback": stop_early, "env_args": {"data": "price.txt"}}
    first = train("ppo", guarded.Priced, None, **settings)
    assert train("ppo", guarded.Priced, None, **settings).path == first.path
    assert hashlib.sha256(hashlib.sha256(b"3").digest()).hexdigest()[:8] not in str(contents(first.path))
    Path("price.txt").write_text("4")
    assert train("ppo", guarded.Priced, None, **settings).path != first.path


CELL = """
import argparse, probes
import numpy as np
BONUS, MAP, TABLE, CALLS, LOG = 1, ["..#"], np.arange(3), {"steps": 0}, []
options = argparse.Namespace(pay=2, steps=100)

def bonus(cue):
    return BONUS * len(MAP[0]) * TABLE[1] if cue in {"a", "b", "c", 0, 1} else 0

class Maze(probes.Wage):
    made: int = 0

    def __init__(self, size=5):
        super().__init__(pay=options.pay)
        Maze.made += 1
        self.log = LOG

    def reward(self, action):
        CALLS["steps"] += 1
        self.log.append(action)
        return self.pay + bonus(self.cue)
"""


def defined(cell):
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return namespace["Maze"]


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("self.pay +", "self.pay -", False),
        ("size=5", "size=6", False),
        ("else 0", "else 7", False),
        ("= 1, [", "= 2, [", False),
        ("..#", ".##", False),
        ("arange(3)", "arange(4)", False),
        ("pay=2", "pay=3", False),
        ("steps=100", "steps=200", True),
        ("    made:", '    """A maze."""\n\n    # A comment.\n    made:', True),
    ],
)
def test_a_notebooks_class_is_known_by_its_definition(old, new, is_same):
    assert (Code.given(defined(CELL)) == Code.given(defined(CELL.replace(old, new)))) == is_same


def test_a_notebooks_class_is_the_same_after_use_and_in_another_process():
    maze = defined(CELL)
    name = train("ppo", maze, steps=100).config["env"]
    assert train("ppo", maze, steps=200).steps >= 200
    script = f"{CELL}\nfrom tutelage.util.code import Code\nprint(Code.given(Maze))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == name
    with pytest.raises(tutelage.UsageError, match="another definition of Maze"):
        train("ppo", defined(CELL.replace("size=5", "size=6")), steps=200)
    rewrite_config(env="<not stored> __main__:Maze")
    assert train("ppo", defined(CELL), steps=300).steps >= 300


def test_a_sweeps_files_hold_no_private_value():
    Path("s.toml").write_text(
        'agent = "ppo"\nenv = "guarded:Remote"\n[settings]\nenv-arg = {pwd = "hunter2"}\nmemory = "gru"\n'
        '[space]\nenv_args.account = ["hunter3", "hunter4"]\nenv_args.layout = ["spiral", "four_rooms"]\n'
    )
    plan, folder = SweepPlan.read(Path("s.toml")), RunFolder("sweep")
    with folder.lock():
        _claim(folder, plan)
        _claim(folder, plan)
        described = Path("sweep/sweep.json").read_text()
        assert "hunter" not in described and "four_rooms" in described and "gru" in described
        Path("s.toml").write_text(Path("s.toml").read_text().replace("hunter4", "hunter5"))
        with pytest.raises(tutelage.UsageError, match="a sweep of another file"):
            _claim(folder, SweepPlan.read(Path("s.toml")))


def test_the_seeds_folder_follows_private_values_and_data_and_one_of_the_first_format_is_found():
    def folder(**changed):
        arguments = {"pwd": "hunter2", "api_key": "x", "data": "price.txt"} | changed
        return default_folder(Request.to_train("ppo", "CartPole-v1", {"steps": 100, "env_args": arguments}))

    Path("price.txt").write_text("3")
    first, earlier = folder(), Path("runs/ppo-CartPole-v1-ae546c")
    assert first == folder(api_key="renewed") and first not in (folder(pwd="hunter3"), earlier)
    Path("price.txt").write_text("4")
    assert folder() != first
    earlier.mkdir(parents=True)
    assert folder() == earlier
