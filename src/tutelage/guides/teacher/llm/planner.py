"""The planner that asks an LLM about each new situation, once, and keeps the answers."""

import contextlib
import hashlib
import json
import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from tutelage.core.actions import ActionSpace
from tutelage.core.briefing import Plan, Planning, Table
from tutelage.core.errors import UsageError
from tutelage.guides.teacher.choice import KEY_VARIABLE, TeacherSettings
from tutelage.guides.teacher.llm.answers import Answer, Choice, append_answer, read_answers
from tutelage.guides.teacher.llm.client import LONGEST_PLAN, Client, Inquiry
from tutelage.guides.teacher.planner import Planner
from tutelage.guides.teacher.teachers import Teacher
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

RECORD = "answers.jsonl"
COSTS = ("queries", "prompt_tokens", "completion_tokens")
SHORTEST_PAUSE, LONGEST_PAUSE = 2.0, 600.0
BACKOFF_FACTOR = 4
"""A situation whose queries keep failing is asked about again after 1, 4, 16... rounds."""
INSTRUCTIONS = """You advise an agent.
{task}

You are told its situation. Answer with a plan of one to {longest} skills, in order, as JSON: {{"plan": ["skill", ...]}}
The skills are: {skills}"""


class LLMPlanner(Planner):
    """Asks an LLM for plans. Answers go to a cache that runs share, and to the run's record, which counts its costs."""

    def __init__(
        self, planning: Planning, space: ActionSpace, settings: TeacherSettings, resuming: bool, teachers: list[Teacher]
    ) -> None:
        super().__init__(planning, space)
        self._teachers = teachers  # all of the run's, who share its budget
        self._settings = settings
        skills = json.dumps(list(planning.skills), ensure_ascii=False)
        instructions = INSTRUCTIONS.format(task=planning.task, longest=LONGEST_PLAN, skills=skills)
        asked = json.dumps([instructions, settings.llm_samples, settings.llm_temperature])
        self._prompt = hashlib.sha256(asked.encode()).hexdigest()[:16]
        self._cache = _cache_path(settings, self._prompt)
        self._cached: dict[str, Answer] = {}
        self._cache_size = 0
        self._read_cache()
        self._client = None if settings.llm_offline else _client(settings, instructions, planning.skills, resuming)
        if not (self._client or self._cached or resuming):
            raise UsageError(
                f"{option('llm_offline', True)} needs stored answers, but {self._cache} has none for this "
                f"{option('llm_model')}, briefing, {option('llm_samples')} and {option('llm_temperature')}."
            )
        self._record: Path | None = None
        self._history: list[Answer] = []
        self._table: dict[str, dict[Plan, float]] = {}
        self._warned: set[str] = set()
        self._pause = self._paused_until = 0.0
        self._has_worked = False
        self._round = 0
        self._postponements = Counter[str]()
        self._due: dict[str, int] = {}
        """For each postponed situation, the round from which it may be asked about again."""

    def start(self, folder: Path) -> None:
        self._record = folder / RECORD
        self._history = read_answers(self._record)
        self._has_worked = any(answer.plans and answer.queries for answer in self._history)
        self._table = {situation: _weights(answer) for situation, answer in self._usable(self._record).items()}

    def totals(self, run_steps: int) -> dict[str, float]:
        so_far = [answer for answer in self._history if answer.step < run_steps]
        totals = {f"llm/{cost}": sum(getattr(answer, cost) for answer in so_far) for cost in COSTS}
        totals["llm/situations"] = sum(bool(answer.plans) for answer in so_far)
        totals["llm/from_cache"] = sum(bool(answer.plans) and not answer.queries for answer in so_far)
        return totals

    def plans(self, situations: Sequence[str], run_steps: int) -> Table:
        self._round += 1
        if any(situation not in self._table for situation in situations):
            self._read_cache()
        for situation in situations:
            if situation not in self._table and situation in self._cached:
                self._keep(Inquiry(situation), self._cached[situation].plans, run_steps)
        unknown = [situation for situation in situations if situation not in self._table]
        if new := [situation for situation in unknown if self._due.get(situation, 0) <= self._round]:
            if self._client is None:
                self._warn("offline", f"There is no stored answer for {new[0]!r:.200}. Such steps get no label.")
            elif time.monotonic() >= self._paused_until:
                self._ask(self._client, new, run_steps)
        return self._table

    def _read_cache(self) -> None:
        """Reads the cache again if it has changed, since other teachers and other runs add to it."""
        if self._cache.exists() and (size := self._cache.stat().st_size) != self._cache_size:
            self._cached, self._cache_size = self._usable(self._cache), size

    def _ask(self, client: Client, situations: list[str], run_steps: int) -> None:
        """Queries the server. One that never worked is an error, and one that fails later is left alone for a while."""
        spent = sum(teacher.totals(sys.maxsize).get("llm/queries", 0) for teacher in self._teachers)
        budget = max(self._settings.llm_budget - int(spent), 0)
        if budget < len(situations) * self._settings.llm_samples:
            setting = option("llm_budget", self._settings.llm_budget)
            self._warn("budget", f"{setting} is spent. New situations get no label.")
        if budget < self._settings.llm_samples:
            return
        failures = Counter(answer.situation for answer in self._history)
        started = time.monotonic()
        done = []
        with contextlib.closing(client.ask(sorted(situations, key=failures.__getitem__), budget)) as inquiries:
            for inquiry in inquiries:
                done.append(inquiry)
                if inquiry.plans and not inquiry.missing:
                    counts = Counter(sorted(inquiry.plans)).most_common()
                    plans = [Choice(plan=plan, count=count) for plan, count in counts]
                    self._keep(inquiry, plans, run_steps, share=True)
        self._has_worked |= run_steps > 0 or any(inquiry.plans for inquiry in done)
        failed = [inquiry for inquiry in done if inquiry.missing or not inquiry.plans]
        for inquiry in failed:
            if inquiry.queries:
                is_final = self._has_worked and not inquiry.missing
                self._keep(inquiry, [] if is_final else None, run_steps)
            if inquiry.missing and not inquiry.outage:
                self._due[inquiry.situation] = self._round + BACKOFF_FACTOR ** self._postponements[inquiry.situation]
                self._postponements[inquiry.situation] += 1
        if failed and not self._has_worked:
            raise UsageError(f"{self._settings.llm_model} at {client.url} gave no plan: {failed[0].problem}.")
        if outage := next((inquiry.problem for inquiry in done if inquiry.outage), None):
            self._warn("outage", f"The LLM server failed: {outage}. Until it is back, new situations get no label.")
            retry_after = max(inquiry.retry_after for inquiry in done)
            self._pause = min(max(2 * self._pause, 2 * (time.monotonic() - started), SHORTEST_PAUSE), LONGEST_PAUSE)
            self._paused_until = time.monotonic() + max(self._pause, min(retry_after, LONGEST_PAUSE))
            return
        self._pause = 0.0
        self._warned.discard("outage")
        for inquiry in failed:
            about = f"{inquiry.situation!r:.200}: {inquiry.problem}"
            if inquiry.missing:
                self._warn("postponed", f"The LLM will be asked again later about {about}.")
            else:
                self._warn("unsound", f"The LLM gave no plan for {about}.")

    def _keep(self, inquiry: Inquiry, plans: list[Choice] | None, step: int, share: bool = False) -> None:
        """Records an answer with its costs, and puts it in the cache too if `share` is set."""
        costs = {cost: getattr(inquiry, cost) for cost in COSTS}
        model = self._settings.llm_model
        answer = Answer(situation=inquiry.situation, plans=plans, model=model, prompt=self._prompt, step=step, **costs)
        if self._record:
            append_answer(self._record, answer)
        self._history.append(answer)
        if answer.plans is not None:
            self._table[answer.situation] = _weights(answer)
        if share:
            try:
                append_answer(self._cache, answer)
            except OSError as error:
                self._warn("cache", f"Other runs will not have these answers: {self._cache}: {error.strerror}.")

    def _usable(self, path: Path) -> dict[str, Answer]:
        """The first answer to each situation, by this model to this prompt."""
        found: dict[str, Answer] = {}
        for answer in read_answers(path):
            if answer.plans is not None and (answer.model, answer.prompt) == (self._settings.llm_model, self._prompt):
                if unknown := {skill for choice in answer.plans for skill in choice.plan} - set(self.planning.skills):
                    raise UsageError(f"{path} has a plan with {min(unknown)!r}, which is not a skill.")
                found.setdefault(answer.situation, answer)
        return found

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            logger.warning("%s", message)


def _client(settings: TeacherSettings, instructions: str, skills: Sequence[str], resuming: bool) -> Client:
    teacher, url, offline = option("teacher", "llm"), option("llm_url"), option("llm_offline", True)
    if settings.llm_url is None:
        raise UsageError(f"{teacher} needs {url}, such as http://localhost:8080/v1, or {offline}.")
    if settings.llm_url.directory is None:
        raise UsageError(
            f"This run names the server {settings.llm_url}, which you have not used yourself here. It would be sent "
            f"{KEY_VARIABLE}. If you trust it, add {option('trust', True)}; else give {url} or {offline}."
        )
    client = Client(settings, instructions, skills)
    models = [] if resuming else client.list_models()
    if not settings.llm_model:
        listed = f" The server lists {', '.join(models[:10])!r:.300}." if models else ""
        raise UsageError(f"{teacher} needs {option('llm_model')}, by which its answers are also stored.{listed}")
    return client


def _cache_path(settings: TeacherSettings, prompt: str) -> Path:
    name = re.sub(r"\W+", "-", settings.llm_model)[-80:]
    path = Path(settings.llm_cache or platformdirs.user_data_path("tutelage") / "llm" / f"{name}-{prompt}.jsonl")
    if path.suffix.lower() != ".jsonl" or path.expanduser().is_dir():
        raise UsageError(f"{option('llm_cache')} must name a file that ends in .jsonl, which {path} does not.")
    return path.expanduser()


def _weights(answer: Answer) -> dict[Plan, float]:
    """Returns how often each plan was sampled."""
    weights: dict[Plan, float] = {}
    for choice in answer.plans or ():
        weights[choice.plan] = weights.get(choice.plan, 0) + choice.count
    return weights
