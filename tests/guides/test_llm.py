import asyncio
import json
import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import cli, flags, outcome, stop_at, train
from llm_server import COMPLETION_TOKENS, PROMPT_TOKENS, Server

import tutelage
from tutelage.guides.teacher.choice import TeacherSettings
from tutelage.guides.teacher.llm import planner as llm_planner
from tutelage.guides.teacher.llm.answers import Answer, append_answer, read_answers
from tutelage.guides.teacher.llm.client import Client

TAXI = Path(__file__).parents[2] / "examples/taxi.py"
SIDES = tutelage.Briefing("Balance the pole.", lambda x: f"It leans {round(float(x[2]), 2)}.", ["left", "right"])
CUES = tutelage.Briefing("Wait.", lambda time: f"It is {time[0]}.", ["left", "right"])


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    server = Server(lambda situation: ["left" if "-" in situation else "right"])
    yield server
    server.stop()


def taught(server, out="run", **settings):
    usual = {"teacher": "llm", "briefing": "test_llm:SIDES", "steps": 700, "teacher_steps": 700, "llm_samples": 2}
    return train("ppo", "CartPole-v1", out, **usual | {"llm_url": server.url, "llm_model": "oracle"} | settings)


def client(server, **settings):
    chosen = TeacherSettings(llm_url=server.url, llm_model="oracle", **{"llm_samples": 1} | settings)
    return Client(chosen, "Advise.", ["left", "right"])


@pytest.mark.slow
def test_taxi_is_taught_by_plans_of_skills(server, capfd):
    fetch, deliver = ["drive to the passenger", "pick up"], ["drive to the destination", "drop off"]
    server.answer = lambda situation: deliver if "aboard" in situation else fetch
    asked = ["--briefing", f"{TAXI}:briefing", "--llm.url", server.url, "--llm.model", "oracle"]
    alone = cli(capfd, "eval", "teacher", "--env", "Taxi-v4", "--workers", 0, *asked, "--json").json
    assert min(alone["returns"]) >= 3 and alone["costs"]["llm/queries"] == 4 * 5 == len(server.requests)

    words = flags(steps=30_000, teacher_steps=60_000, teacher="llm", teacher_weight=10, out="run")
    result = cli(capfd, "train", "ppo", "Taxi-v4", *words, *asked)
    assert "0 queries" in result.out and "4 situations, 4 of them from the cache" in result.out
    assert tutelage.evaluate("run").return_mean > 3

    server.answer = lambda situation: ["north"]
    bare = tutelage.evaluate(
        "teacher",
        env="Taxi-v4",
        briefing=f"{TAXI}:bare",
        llm={"url": server.url, "model": "oracle"},
        episodes=1,
        workers=0,
    )
    assert bare.returns == [-200]


def test_each_situation_is_asked_once_and_the_run_repeats_offline(server):
    run = taught(server)
    assert set(Counter(server.situations).values()) == {2}
    row, queries = run.metrics[-1], len(server.requests)
    assert (row["llm/queries"], row["llm/situations"], row["teacher/labelled"]) == (queries, queries // 2, 1)
    assert (row["llm/prompt_tokens"], row["llm/completion_tokens"]) == (
        PROMPT_TOKENS * queries,
        COMPLETION_TOKENS * queries,
    )
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["plan"]["items"]["enum"] == ["left", "right"]
    assert all("Balance the pole." in request["messages"][0]["content"] for request in server.requests)

    assert taught(server, "again").metrics[-1]["llm/queries"] == 0 and len(server.requests) == queries
    server.stop()
    taught(server, "offline", llm_offline=True, llm_cache="run/guides/agent/answers.jsonl")
    assert outcome("run")[0] == outcome("again")[0] == outcome("offline")[0]
    with pytest.raises(tutelage.UsageError, match=r"has none for this `llm_model`"):
        taught(server, "other", llm_offline=True, llm_model="another")


def test_a_killed_run_asks_nothing_twice_and_counts_every_query(server):
    taught(server, "whole", llm_cache="one.jsonl")
    queries = len(server.requests)
    taught(server, llm_cache="two.jsonl", checkpoint_every=0, callback=stop_at(200))
    max(Path("run/checkpoints").glob("*.safetensors")).unlink()
    Path("two.jsonl").unlink()
    taught(server, llm_cache="two.jsonl")
    assert outcome("run") == outcome("whole") and len(server.requests) == 2 * queries


def test_ctrl_c_during_a_slow_answer_saves_the_run(server):
    def hang(situation):
        os.kill(os.getpid(), signal.SIGINT)
        server.answer = usual
        return 60.0

    taught(server, "whole", llm_cache="one.jsonl")
    usual, started = server.answer, time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        taught(server, callback=lambda report: report.metrics["step"] < 200 and setattr(server, "answer", hang))
    assert time.monotonic() - started < 50 and 0 < tutelage.load("run").step < 700
    taught(server)
    assert outcome("run")[0] == outcome("whole")[0]


def test_training_outlives_the_server_and_uses_it_when_it_is_back(server, caplog, monkeypatch):
    monkeypatch.setattr(llm_planner, "LONGEST_PAUSE", 0)
    usual = server.answer

    def weather(report):
        server.answer = (lambda _: 503) if report.step < 400 else usual

    rows = taught(server, callback=weather, llm_retries=0).metrics
    assert min(row["teacher/labelled"] for row in rows) < 1 == rows[-1]["teacher/labelled"]
    assert caplog.text.count("The LLM server failed: HTTP 503") == 1
    assert rows[-1]["llm/queries"] == len(server.requests)

    taught(server, "cut", callback=stop_at(100), llm_cache="cut.jsonl")
    server.stop()
    assert tutelage.resume("cut", progress=False, llm_retries=0).steps >= 700


def test_the_budget_is_never_exceeded(server, caplog):
    server.script = ["nonsense"] * 3
    run = taught(server, llm_budget=11)
    assert 10 <= len(server.requests) == run.metrics[-1]["llm/queries"] <= 11 and run.steps >= 700
    assert caplog.text.count("`llm_budget=11` is spent") == 1


def test_what_is_wrong_at_the_start_is_an_error(server, monkeypatch):
    def refused(message, **settings):
        with pytest.raises(tutelage.UsageError, match=message) as error:
            taught(server, **settings)
        return str(error.value)

    refused("needs `llm_model`.*oracle", llm_model="")
    refused("needs `llm_url`", llm_url="")
    refused("such as http://", llm_url="localhost:8080")
    assert "hunter2" not in refused("cannot hold a password", llm_url="http://me:hunter2@127.0.0.1/v1")
    refused("ends in .jsonl", llm_cache="notes.txt")
    refused("no effect without `teacher='llm'`", teacher="")
    refused("write a tutelage.Briefing", briefing="")
    server.key = "right"
    monkeypatch.setenv("TUTELAGE_LLM_KEY", "wrong-key")
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-server")
    assert "wrong-key" not in refused("HTTP 401.*TUTELAGE_LLM_KEY", out="keyless")
    monkeypatch.setenv("TUTELAGE_LLM_KEY", "right")
    refused("gave no plan: HTTP 404 'no such model'", llm_model="missing")
    server.answer = lambda _: "Go left, I think."
    refused("'Go left, I think.' does not follow the schema")
    assert "not-for-this-server" not in "".join(server.headers)
    server.stop()
    refused("cannot be used: ConnectError")


def test_a_strangers_run_does_not_choose_where_the_key_goes(server, monkeypatch):
    monkeypatch.setenv("TUTELAGE_LLM_KEY", "sk-private")
    taught(server, callback=stop_at(100))
    assert not any(b"sk-private" in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace(server.url, f"{server.url}/elsewhere"))
    with pytest.raises(tutelage.UsageError, match=r"names the server .*elsewhere.*`trust=True`"):
        tutelage.resume("run")


@pytest.mark.parametrize(
    "trouble",
    [
        *(500, 429, 30.0, b"<html>", b"[]", b'{"choices": []}', b'{"choices": [{"message": {"content": null}}]}'),
        *('{"plan": ["le', '{"plan": "left"}', "__import__('os').abort()", [], ["jump"], [["left"]], ["left"] * 5),
    ],
    ids=str,
)
def test_a_failed_query_is_tried_again_a_bounded_number_of_times(server, trouble):
    server.script = [trouble]
    (inquiry,) = client(server, llm_timeout=2 if trouble == 30.0 else 60).ask(["here"], budget=9)
    assert inquiry.plans == [("right",)] and inquiry.queries == 2
    server.answer = lambda _: trouble
    (inquiry,) = client(server, llm_timeout=0.3 if trouble == 30.0 else 60, llm_retries=1).ask(["here"], budget=9)
    assert inquiry.plans == [] and inquiry.queries == 2 and inquiry.problem


def test_queries_overlap_up_to_the_limit_even_inside_an_event_loop(server):
    async def in_a_notebook():
        return list(client(server, llm_concurrency=3, llm_samples=2).ask(list("abc"), budget=6))

    server.delay = 0.3
    assert [len(inquiry.plans) for inquiry in asyncio.run(in_a_notebook())] == [2] * 3 and server.busiest == 3


def test_the_file_of_answers_survives_editors_and_crashes():
    path, answer = Path("answers.jsonl"), Answer(situation="Über\u2028all", plans=[], model="m", prompt="p")
    append_answer(path, answer)
    line = path.read_bytes()
    assert json.loads(line)["situation"] == answer.situation and "Über".encode() in line
    for content in (
        b"\xef\xbb\xbf" + line.replace(b"\n", b"\r\n\r\n"),
        line.rstrip(),
        line + line[:30],
        line + line[:4],
    ):
        path.write_bytes(content)
        assert read_answers(path) == [answer]
        append_answer(path, answer)
        assert read_answers(path) == [answer] * 2
    path.write_bytes(line + b"my own notes")
    with pytest.raises(tutelage.UsageError, match="Line 2"):
        read_answers(path)


def test_an_answer_that_an_outage_cut_short_is_not_shared(server, caplog):
    server.script = [["left"], 503]
    taught(server, steps=1, llm_retries=0, llm_concurrency=1, llm_cache="shared.jsonl")
    assert "The LLM server failed" in caplog.text and not Path("shared.jsonl").exists()
    assert read_answers(Path("run/guides/agent/answers.jsonl"))[0].plans is None


def test_players_with_separate_weights_share_the_answers_and_the_budget(server):
    settings = {
        "teacher": "llm",
        "briefing": "test_llm:CUES",
        "llm": {"url": server.url, "model": "oracle", "budget": 5},
    }
    run = train("ppo", "games:Shifts", steps=200, weights="separate", **settings)
    assert len(server.requests) == run.metrics[-1]["llm/queries"] == 5 and run.metrics[-1]["llm/from_cache"] == 1
