"""What the LLM teacher stores and asks again when a server misbehaves."""

import email.utils
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from llm_server import Reply, Server

from tutelage.guides.teacher.choice import TeacherSettings
from tutelage.guides.teacher.llm import client
from tutelage.guides.teacher.llm import planner as llm_planner
from tutelage.guides.teacher.llm.answers import Answer, append_answer, read_answers

RECORD, CACHE = Path("answers.jsonl"), Path("shared.jsonl")
FULL = {("left",): 3}


def completion(content, finish_reason, **more):
    return json.dumps({"choices": [{"message": {"content": content}, "finish_reason": finish_reason}], **more}).encode()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(llm_planner, "LONGEST_PAUSE", 0)
    server = Server(lambda situation: ["left"])
    yield server
    server.stop()


def teacher(server, resuming=False, **settings):
    usual = {"llm_samples": 3, "llm_retries": 0, "llm_concurrency": 1, "llm_cache": CACHE}
    chosen = TeacherSettings(llm_url=server.url, llm_model="oracle", **usual | settings)
    colleagues = []
    planning = SimpleNamespace(task="Go.", skills=["left", "right"])
    colleagues.append(llm_planner.LLMPlanner(planning, None, chosen, resuming, colleagues))
    colleagues[0].start(Path())
    return colleagues[0]


@pytest.mark.parametrize("sound_samples", [0, 1])
@pytest.mark.parametrize(
    "trouble",
    [
        429,
        b'{"error": {"message": "Upstream overloaded", "code": 502}}',
        completion("", "length"),
        completion('{"plan": ["le', "length"),
        completion('{"plan": ["le', "stop", usage={"completion_tokens": 2048}),
        completion('{"plan": ["le', "error"),
        completion(None, None),
    ],
    ids=["429", "error body", "empty", "cut", "cut silently", "broken off", "no content"],
)
def test_missing_samples_are_asked_for_later_and_nothing_is_stored_meanwhile(server, trouble, sound_samples):
    planner = teacher(server)
    server.script = [["left"]] * sound_samples + [trouble]
    assert planner.plans(["here"], 100) == {}
    assert [answer.plans for answer in read_answers(RECORD)] == [None] and not CACHE.exists()
    assert planner.plans(["here"], 200) == {"here": FULL}
    assert planner.totals(300)["llm/queries"] == len(server.requests) == 4
    assert teacher(server, llm_offline=True).plans(["here"], 300) == {"here": FULL}


def test_a_finished_answer_that_is_no_plan_is_not_asked_for_again(server):
    server.answer = lambda _: completion("Go left, I think.", "stop")
    teacher(server).plans(["here"], 100)
    assert teacher(server).plans(["here"], 200) == {"here": {}} and len(server.requests) == 3


def test_a_situation_that_keeps_failing_is_asked_about_ever_more_rarely(server):
    server.answer = lambda _: completion("", "length")
    planner = teacher(server)
    for step in range(1, 30):
        planner.plans(["here"], step)
    assert [answer.step for answer in read_answers(RECORD)] == [1, 2, 6, 22]


def test_a_reply_that_never_ends_holds_up_no_other_situation(server, monkeypatch, caplog):
    monkeypatch.setattr(client, "LARGEST_REPLY", 500)
    server.answer = lambda situation: b" " * 1000 if situation == "endless" else ["left"]
    assert teacher(server).plans(["endless", "a", "b"], 0) == {"a": FULL, "b": FULL}
    assert "asked again later about 'endless'" in caplog.text and "server failed" not in caplog.text


def test_a_server_that_answers_nothing_counts_as_down_after_three_situations(server, caplog):
    planner = teacher(server, resuming=True, llm_timeout=0.1)
    server.answer = lambda _: 30.0
    planner.plans(list("abcdefg"), 100)
    assert planner.totals(200)["llm/queries"] == 3 and "The LLM server failed: no reply within" in caplog.text


def test_the_limit_of_tokens_goes_by_the_name_that_the_server_takes(server):
    def limits():
        return [{name: x for name, x in request.items() if name.startswith("max_")} for request in server.requests]

    server.script = [Reply(400, b"'max_tokens' is not supported with this model. Use 'max_completion_tokens'.")]
    assert teacher(server, llm_max_tokens=99).plans(["here"], 0) == {"here": FULL}
    assert limits() == [{"max_tokens": 99}] + [{"max_completion_tokens": 99}] * 3

    server.requests.clear()
    server.script = [Reply(400, b"'max_tokens' or 'max_completion_tokens' is too large")] * 2
    assert teacher(server).plans(["here", "there"], 100) == {"here": FULL, "there": FULL}
    assert limits() == [{"max_tokens": 2048}, {"max_completion_tokens": 2048}, {}, {}, {}]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "1.5"}, 1.5),
        ({"Retry-After": email.utils.formatdate(1_000_030, usegmt=True)}, 30),
        ({"Retry-After": "1", "retry-after-ms": "120"}, 0.12),
        ({"Retry-After": "2", "retry-after-ms": "soon"}, 2),
        *(({"Retry-After": value}, 0) for value in ("soon", "nan", "inf", "-3", "Thu, 01 Jan 1970 00:00:01 GMT")),
    ],
    ids=str,
)
def test_a_retry_waits_as_long_as_the_server_asks(server, monkeypatch, headers, seconds):
    async def sleep(seconds):
        waits.append(seconds)

    waits = []
    monkeypatch.setattr(client.anyio, "sleep", sleep)
    monkeypatch.setattr(client, "time", SimpleNamespace(time=lambda: 1_000_000))
    server.script = [Reply(429, headers=headers)]
    assert teacher(server, llm_retries=1).plans(["here"], 0) == {"here": FULL}
    assert waits == [seconds or client.FIRST_WAIT]


def test_training_goes_on_through_a_long_wait_without_asking(server, monkeypatch):
    now = 0
    monkeypatch.setattr(llm_planner, "LONGEST_PAUSE", 600)
    monkeypatch.setattr(llm_planner, "time", SimpleNamespace(monotonic=lambda: now))
    planner = teacher(server, llm_retries=2)
    server.script = [Reply(429, headers={"Retry-After": "300"})]
    for now in (0, 299):  # noqa: B007
        assert planner.plans(["here"], 100) == {} and len(server.requests) == 1
    now = 300
    assert planner.plans(["here"], 200) == {"here": FULL}


def test_a_key_that_may_not_list_models_still_teaches(server):
    server.key_is_for_chat_only = True
    assert teacher(server).plans(["here"], 0) == {"here": FULL}


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\xef\xbb\xbf\r\n"])
@pytest.mark.parametrize("line_end", [b"\r", b"\r\n", b" \r \r"])
@pytest.mark.parametrize("rest", [b"", b'{"format": 1, "situation": "\xc3'])
def test_answers_are_read_and_kept_whatever_their_line_ends(start, line_end, rest):
    answers = [Answer(situation=situation, plans=[], model="m", prompt="p") for situation in "abc"]
    for answer in answers[:2]:
        append_answer(RECORD, answer)
    RECORD.write_bytes(start + RECORD.read_bytes().replace(b"\n", line_end) + rest)
    assert read_answers(RECORD) == answers[:2]
    append_answer(RECORD, answers[2])
    assert read_answers(RECORD) == answers
