"""Asking an OpenAI-compatible server for plans."""

import contextlib
import email.utils
import json
import math
import os
import time
from collections.abc import Generator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal

from tutelage.core.briefing import Plan
from tutelage.core.errors import UsageError
from tutelage.guides.teacher.choice import KEY_VARIABLE, TeacherSettings
from tutelage.util.spelling import option

LONGEST_PLAN = 4
LARGEST_REPLY = 10_000_000
FIRST_WAIT, LONGEST_WAIT = 0.25, 120.0
ABOUT_THE_QUERY = (400, 413, 422)
"""Statuses that say nothing about whether other queries will work."""
LIMIT_NAMES: tuple[str | None, ...] = ("max_tokens", "max_completion_tokens", None)
"""The names under which the limit of tokens is tried. Many servers ignore the second, and OpenAI's reasoning models
refuse the first. A server that refuses both, as one does whose context is shorter than the limit, is sent none."""
UNANSWERED_IN_AN_OUTAGE = 3
"""The server counts as down when this many situations in a row get no answer."""


@dataclass
class Inquiry:
    """The samples that one situation has so far, and what the latest round of queries about it cost."""

    situation: str
    plans: list[Plan] = field(default_factory=list)
    missing: int = 0
    """The samples still to be drawn. One in which the model finished an unsound answer is not drawn again."""
    queries: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    problem: str = ""
    postponed: bool = False
    """Whether a query failed, so that the missing samples are left for a later round."""
    outage: bool = False
    """Whether that was because the server is down or busy."""
    retry_after: float = 0.0
    """The seconds for which the server asked to be left alone."""


class _Fault(Enum):
    """What a failed query says about the model and the server."""

    MODEL = auto()
    """The model finished an answer that is no plan."""
    QUERY = auto()
    """The server works, but it refused this query or cut the answer short."""
    UNCLEAR = auto()
    """No answer came, for which either the query or the server may be to blame."""
    SERVER = auto()
    """Other queries would fail too."""


@dataclass
class _QueryError(Exception):
    problem: str
    fault: _Fault
    retryable: bool = True
    """Whether to try again in this round."""
    retry_after: float = 0.0
    refuses_limit: bool = False


@dataclass
class _Round:
    """What the queries of one call share."""

    http: httpx2.AsyncClient
    slots: anyio.Semaphore
    retries_left: int
    outage: str = ""


class Client:
    """Samples plans from a server, with concurrent queries and retries."""

    def __init__(self, settings: TeacherSettings, instructions: str, skills: Sequence[str]) -> None:
        self._settings = settings
        self._instructions = instructions
        self._skills = list(skills)
        self.url = str(settings.llm_url).rstrip("/").removesuffix("/chat/completions")
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} holds characters that no key has.")
        self._limit_names = LIMIT_NAMES if settings.llm_max_tokens else (None,)
        self._unfinished: dict[str, Inquiry] = {}
        self._unanswered: set[str] = set()

    def list_models(self) -> list[str]:
        """Returns the server's models, if it lists them. Raises UsageError unless it is there."""

        async def listing() -> Any:
            async with self._http() as http:
                return await self._request(http, "GET", "models")

        try:
            with start_blocking_portal() as portal:
                return [str(model["id"]) for model in portal.call(listing)["data"]]
        except _QueryError as error:
            if error.__cause__:  # any status will do, because a key may be good for chat alone
                raise UsageError(
                    f"The LLM server at {self.url} cannot be used: {error.problem}. Start it or correct "
                    f"{option('llm_url')}, or use the stored answers alone with {option('llm_offline', True)}."
                ) from None
        except (LookupError, TypeError):
            pass
        return []

    def ask(self, situations: Sequence[str], budget: int) -> Generator[Inquiry]:
        """Yields each situation when it is done, of as many as `budget` queries cover. Closing it cancels the rest."""
        situations = situations[: budget // self._settings.llm_samples]
        spare = budget - len(situations) * self._settings.llm_samples
        # The portal's thread has its own event loop, so this works where one is running already, as in a notebook.
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self._http()) as http:
            shared = _Round(http, portal.call(anyio.Semaphore, self._settings.llm_concurrency), spare)
            futures = [portal.start_task_soon(self._inquire, shared, situation) for situation in situations]
            try:
                yield from (future.result() for future in as_completed(futures))
            finally:
                for future in futures:
                    future.cancel()

    async def _inquire(self, shared: _Round, situation: str) -> Inquiry:
        """Samples the missing plans, one query each, because servers refuse an `n` above their number of slots."""
        earlier = self._unfinished.pop(situation, Inquiry(situation, missing=self._settings.llm_samples))
        inquiry = Inquiry(situation, list(earlier.plans), earlier.missing)
        async with anyio.create_task_group() as group:
            for _ in range(inquiry.missing):
                group.start_soon(self._sample, shared, inquiry)
        if inquiry.missing:
            self._unfinished[situation] = inquiry
        return inquiry

    async def _sample(self, shared: _Round, inquiry: Inquiry) -> None:
        async with shared.slots:
            if inquiry.postponed:
                return
            if shared.outage:
                inquiry.problem = shared.outage
                inquiry.postponed = inquiry.outage = True
                return
            try:
                inquiry.plans.append(await self._query_with_retries(shared, inquiry))
            except _QueryError as error:
                self._note_failure(shared, inquiry, error)
            else:
                inquiry.missing -= 1

    def _note_failure(self, shared: _Round, inquiry: Inquiry, error: _QueryError) -> None:
        if not inquiry.outage:
            inquiry.problem = error.problem
        if error.fault is _Fault.MODEL:
            inquiry.missing -= 1
            return
        inquiry.postponed = True
        inquiry.retry_after = max(inquiry.retry_after, error.retry_after)
        if error.fault is _Fault.UNCLEAR:
            self._unanswered.add(inquiry.situation)
        if error.fault is _Fault.SERVER or len(self._unanswered) >= UNANSWERED_IN_AN_OUTAGE:
            inquiry.outage = True
            shared.outage = shared.outage or error.problem

    async def _query_with_retries(self, shared: _Round, inquiry: Inquiry) -> Plan:
        limit_names = self._limit_names
        retries = 0
        while True:
            try:
                plan = await self._query(shared.http, inquiry, limit_names[0])
            except _QueryError as error:
                may_retry = error.retryable and retries < self._settings.llm_retries
                if not (shared.retries_left and (may_retry or error.refuses_limit)):
                    raise
                shared.retries_left -= 1
                if error.refuses_limit:
                    limit_names = limit_names[1:]
                    continue
                if error.fault in (_Fault.SERVER, _Fault.UNCLEAR):
                    await anyio.sleep(error.retry_after or min(FIRST_WAIT * 2**retries, LONGEST_WAIT))
                retries += 1
            else:
                self._limit_names = limit_names
                return plan

    async def _query(self, http: httpx2.AsyncClient, inquiry: Inquiry, limit_name: str | None) -> Plan:
        settings = self._settings
        skill = {"type": "string", "enum": self._skills}
        steps = {"type": "array", "items": skill, "minItems": 1, "maxItems": LONGEST_PLAN}
        schema = {"type": "object", "properties": {"plan": steps}, "required": ["plan"], "additionalProperties": False}
        response_format = {"type": "json_schema", "json_schema": {"name": "plan", "strict": True, "schema": schema}}
        messages = [{"role": "system", "content": self._instructions}, {"role": "user", "content": inquiry.situation}]
        body: dict[str, Any] = {"model": settings.llm_model, "messages": messages, "response_format": response_format}
        if settings.llm_temperature is not None:
            body["temperature"] = settings.llm_temperature
        if limit_name:
            body[limit_name] = settings.llm_max_tokens
        inquiry.queries += 1
        reply = await self._request(http, "POST", "chat/completions", body)
        try:
            usage = reply.get("usage") or {}
            tokens = int(usage.get("completion_tokens") or 0)
            inquiry.prompt_tokens += int(usage.get("prompt_tokens") or 0)
            inquiry.completion_tokens += tokens
            choice = reply["choices"][0]
            content = choice["message"].get("content") or choice["message"].get("refusal") or ""
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            # Gateways send their errors with status 200 once they have begun to reply.
            raise _QueryError(f"its reply {self._quoted(reply)} holds no answer", _Fault.UNCLEAR) from None
        self._unanswered.clear()
        if plan := self._plan_in(content):
            return plan
        ending = choice.get("finish_reason") or "stop"
        if ending == "length" or 0 < settings.llm_max_tokens <= tokens:
            problem = f"its answer was cut short at the limit of tokens (see {option('llm_max_tokens')})"
            raise _QueryError(problem, _Fault.QUERY)
        if ending != "stop" or choice.get("error") or reply.get("error") or not str(content).strip():
            raise _QueryError(f"its answer {self._quoted(choice)} is unfinished", _Fault.QUERY)
        raise _QueryError(f"its answer {self._quoted(content)} does not follow the schema", _Fault.MODEL)

    def _plan_in(self, content: Any) -> Plan | None:
        try:
            plan = json.loads(content)["plan"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return None
        if isinstance(plan, list) and 0 < len(plan) <= LONGEST_PLAN and all(step in self._skills for step in plan):
            return tuple(plan)
        return None

    async def _request(self, http: httpx2.AsyncClient, method: str, path: str, body: Any = None) -> Any:
        content = bytearray()
        try:
            with anyio.fail_after(self._settings.llm_timeout):
                async with http.stream(method, f"{self.url}/{path}", json=body) as response:
                    async for piece in response.aiter_bytes():
                        content += piece
                        if len(content) > LARGEST_REPLY:
                            raise _QueryError(f"its reply is over {LARGEST_REPLY:,} bytes", _Fault.UNCLEAR)
        except TimeoutError as error:
            problem = f"no reply within {self._settings.llm_timeout:g} s (see {option('llm_timeout')})"
            raise _QueryError(problem, _Fault.UNCLEAR) from error
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise _QueryError(f"{type(error).__name__} {self._quoted(str(error))}", _Fault.SERVER) from error
        text = content.decode(errors="replace")
        if response.status_code != 200:
            raise self._status_error(response, text, body or {})
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise _QueryError(f"its reply {self._quoted(text)} is not JSON", _Fault.UNCLEAR) from None

    def _status_error(self, response: httpx2.Response, text: str, body: dict[str, Any]) -> _QueryError:
        """Returns the error for an HTTP status. Which are retried, and when, is as in OpenAI's own client."""
        status = response.status_code
        problem = f"HTTP {status} {self._quoted(text)}"
        if status == 401:
            problem += f"; the key is read from {KEY_VARIABLE}"
        if status in ABOUT_THE_QUERY:
            refuses_limit = any(name and name in body and name in text for name in LIMIT_NAMES)
            return _QueryError(problem, _Fault.QUERY, retryable=False, refuses_limit=refuses_limit)
        retryable = status in (408, 409, 429) or status >= 500
        retryable = {"true": True, "false": False}.get(response.headers.get("x-should-retry", ""), retryable)
        wait = retry_after(response.headers)
        return _QueryError(problem, _Fault.SERVER, retryable and wait <= LONGEST_WAIT, wait)

    def _http(self) -> httpx2.AsyncClient:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return httpx2.AsyncClient(headers=headers, timeout=None, limits=httpx2.Limits(max_connections=None))

    def _quoted(self, value: Any) -> str:
        """Returns a short quotation without the key, which some servers repeat in their errors."""
        return f"{str(value).replace(self._key, '<key>') if self._key else value!r:.200}"


def retry_after(headers: httpx2.Headers) -> float:
    """The seconds that a server asks its client to wait, or 0. It may give milliseconds, seconds or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) < math.inf:
                return seconds
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(headers.get("retry-after", "")):
            return max(email.utils.mktime_tz(date) - time.time(), 0.0)
    return 0.0
