"""Asking an OpenAI-compatible server for plans."""

import json
import os
from collections.abc import Generator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal

from tutelage.core.briefing import Plan
from tutelage.core.errors import UsageError
from tutelage.guides.teacher.choice import KEY_VARIABLE, TeacherChoice

LONGEST_PLAN = 4
LARGEST_REPLY = 10_000_000
FIRST_WAIT, LONGEST_WAIT = 0.25, 60.0
ABOUT_THE_QUERY = (400, 413, 422)
"""Statuses that say nothing about whether other queries will work."""


@dataclass
class Inquiry:
    """All the queries about one situation."""

    situation: str
    plans: list[Plan] = field(default_factory=list)
    queries: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    problem: str = ""
    outage: bool = False
    """Whether the server failed, as opposed to the model."""
    refused: bool = False
    """Whether the server turned this query down, which a mended one might not."""


class _QueryError(Exception):
    def __init__(self, problem: str, outage: bool, may_pass: bool = True, wait: float = 0.0) -> None:
        super().__init__(problem)
        self.outage, self.may_pass, self.wait = outage, may_pass, wait


@dataclass
class _Round:
    """What the queries of one call share."""

    http: httpx2.AsyncClient
    slots: anyio.Semaphore
    retries_left: int
    outage: str = ""


class Client:
    def __init__(self, settings: TeacherChoice, instructions: str, skills: Sequence[str]) -> None:
        self._settings, self._instructions, self._skills = settings, instructions, list(skills)
        self.url = str(settings.llm_url).rstrip("/").removesuffix("/chat/completions")
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} holds characters that no key has.")

    def greet(self) -> list[str]:
        """The server's models, if it lists them. Raises UsageError unless it is there and takes the key."""

        async def listing() -> Any:
            async with self._http() as http:
                return await self._request(http, "GET", "models")

        try:
            with start_blocking_portal() as portal:
                return [str(model["id"]) for model in portal.call(listing)["data"]]
        except _QueryError as error:
            if error.__cause__ or str(error).startswith("HTTP 401"):
                raise UsageError(
                    f"The LLM server at {self.url} cannot be used: {error}. Start it or correct --llm.url, "
                    "or use the stored answers alone with --llm.offline."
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
        """One query for each sample, because servers refuse an `n` above their number of slots."""
        inquiry = Inquiry(situation)
        async with anyio.create_task_group() as group:
            for _ in range(self._settings.llm_samples):
                group.start_soon(self._sample, shared, inquiry)
        return inquiry

    async def _sample(self, shared: _Round, inquiry: Inquiry) -> None:
        async with shared.slots:
            if shared.outage:
                inquiry.problem, inquiry.outage = shared.outage, True
                return
            for attempt in range(self._settings.llm_retries + 1):
                try:
                    return inquiry.plans.append(await self._query(shared.http, inquiry))
                except _QueryError as error:
                    failure = error
                if not (failure.may_pass and shared.retries_left and attempt < self._settings.llm_retries):
                    break
                shared.retries_left -= 1
                await anyio.sleep(min(max(failure.wait, FIRST_WAIT * 2**attempt) * failure.outage, LONGEST_WAIT))
            inquiry.problem, inquiry.outage = str(failure), inquiry.outage or failure.outage
            inquiry.refused |= not failure.may_pass
            shared.outage = shared.outage or str(failure) * failure.outage

    async def _query(self, http: httpx2.AsyncClient, inquiry: Inquiry) -> Plan:
        settings = self._settings
        steps = {
            "type": "array",
            "items": {"type": "string", "enum": self._skills},
            "minItems": 1,
            "maxItems": LONGEST_PLAN,
        }
        schema = {"type": "object", "properties": {"plan": steps}, "required": ["plan"], "additionalProperties": False}
        body = {
            "model": settings.llm_model,
            "messages": [
                {"role": "system", "content": self._instructions},
                {"role": "user", "content": inquiry.situation},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "plan", "strict": True, "schema": schema},
            },
        } | ({} if settings.llm_temperature is None else {"temperature": settings.llm_temperature})
        inquiry.queries += 1
        reply = await self._request(http, "POST", "chat/completions", body)
        content = reply
        try:
            usage = reply.get("usage") or {}
            inquiry.prompt_tokens += int(usage.get("prompt_tokens") or 0)
            inquiry.completion_tokens += int(usage.get("completion_tokens") or 0)
            content = reply["choices"][0]["message"]["content"]
            plan = json.loads(content)["plan"]
            if isinstance(plan, list) and 0 < len(plan) <= LONGEST_PLAN and all(step in self._skills for step in plan):
                return tuple(plan)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            pass
        raise _QueryError(f"its answer {self._quoted(content)} does not follow the schema", outage=False)

    async def _request(self, http: httpx2.AsyncClient, method: str, path: str, body: Any = None) -> Any:
        content = bytearray()
        try:
            with anyio.fail_after(self._settings.llm_timeout):
                async with http.stream(method, f"{self.url}/{path}", json=body) as response:
                    async for piece in response.aiter_bytes():
                        content += piece
                        if len(content) > LARGEST_REPLY:
                            raise _QueryError(f"its reply is over {LARGEST_REPLY:,} bytes", outage=True)
        except TimeoutError as error:
            raise _QueryError(f"no reply within {self._settings.llm_timeout:g} s (see --llm.timeout)", True) from error
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise _QueryError(f"{type(error).__name__} {self._quoted(str(error))}", outage=True) from error
        status, text = response.status_code, content.decode(errors="replace")
        if status != 200:
            problem = f"HTTP {status} {self._quoted(text)}" + f"; the key is read from {KEY_VARIABLE}" * (status == 401)
            asked = response.headers.get("retry-after", "")
            may_pass = status in (408, 409, 429) or status >= 500
            raise _QueryError(problem, status not in ABOUT_THE_QUERY, may_pass, int(asked) if asked.isdecimal() else 0)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise _QueryError(f"its reply {self._quoted(text)} is not JSON", outage=True) from None

    def _http(self) -> httpx2.AsyncClient:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return httpx2.AsyncClient(headers=headers, timeout=None, limits=httpx2.Limits(max_connections=None))

    def _quoted(self, said: Any) -> str:
        """Some servers repeat the key in their errors."""
        return f"{str(said).replace(self._key, '<key>') if self._key else said!r:.200}"
