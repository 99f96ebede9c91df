"""An LLM's answers in a file, one to a line."""

import codecs
import json
import os
from pathlib import Path

import filelock
import pydantic

from tutelage.core.errors import UsageError
from tutelage.util.directories import make_parent
from tutelage.util.files import FORMAT, require_known_format

_START = b'{"format": '


class Choice(pydantic.BaseModel):
    plan: tuple[str, ...]
    count: pydantic.PositiveInt


class Answer(pydantic.BaseModel):
    format: int = FORMAT
    situation: str
    plans: list[Choice] | None
    """The sampled plans: empty if the model gave no sound one, and None if queries failed, so it is asked again."""
    model: str
    prompt: str
    """A hash of all else that shapes the answer: the task, the skills and the sampling."""
    step: int = 0
    """In a run's own file, the step at which the run first needed it. The costs there are that run's."""
    queries: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


def read_answers(path: Path) -> list[Answer]:
    answers = []
    for number, line in enumerate(_lines(path), 1):
        if line.strip() and not _is_torn(line):
            try:
                content = json.loads(line)
                require_known_format(content["format"], path)
                answers.append(Answer.model_validate(content))
            except (ValueError, LookupError, TypeError):
                raise UsageError(f"Line {number} of {path} is not a stored answer. Mend or delete it.") from None
    return answers


def append_answer(path: Path, answer: Answer) -> None:
    """Appends an answer, in place of any line that a crash cut short. Several runs may append at once."""
    make_parent(path)
    line = json.dumps(answer.model_dump(), ensure_ascii=False).encode() + b"\n"
    with filelock.FileLock(path.with_name(f".{path.name}.lock")), path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read() not in (b"", b"\n"):
            unfinished = b"".join(_lines(path)[-1:])
            if _is_torn(unfinished):
                file.truncate(file.tell() - len(unfinished))
            else:
                line = b"\n" + line
        file.write(line)
        file.flush()
        os.fsync(file.fileno())


def _lines(path: Path) -> list[bytes]:
    """Returns the lines with their ends. They stay bytes, because a crash may have cut the last within a character."""
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(keepends=True) if path.exists() else []


def _is_torn(line: bytes) -> bool:
    """Whether this is the start of an answer that a crash cut short."""
    if line.endswith((b"\n", b"\r")):
        return False
    try:
        json.loads(line)
    except ValueError:
        return _START.startswith(line[: len(_START)])
    return False
