"""Taking private values out of text that may quote them, such as an environment's error."""

import base64
import html
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, quote_plus, unquote

SHORTEST, SHORTEST_WITHIN_A_WORD = 3, 6
# The fields of a URL, a connection string or a header, but not the scheme or the names before "=".
_FIELD = re.compile(r"""(?<![^\s:/@;,=&?'"{}])[^\s:/@;,=&?'"{}]++(?!://|=[^=\s;&])""")

_labels: dict[str, str] = {}
_scopes: list[None] = []


@contextmanager
def scope() -> Iterator[None]:
    """Keeps the values that are hidden within it hidden until the outermost scope ends."""
    _scopes.append(None)
    try:
        yield
    finally:
        _scopes.pop()
        if not _scopes:
            _labels.clear()


def hide(value: str, label: str) -> None:
    """Has `redacted` show the label in place of the value, of any field in it, and of their encodings."""
    fields = _FIELD.findall(value)
    if " " in value:  # a sentence's short words are everywhere
        fields = [field for field in fields if len(field) >= SHORTEST_WITHIN_A_WORD or not field.isalpha()]
    for piece in {value, value.strip(), *fields}:
        if len(piece) >= SHORTEST:
            _labels.update(dict.fromkeys(_spellings(piece), label))


def redacted(text: str) -> str:
    labels = {spelling.lower(): label for spelling, label in _labels.copy().items() if spelling.lower() in text.lower()}
    if not labels:
        return text
    pattern = "|".join(_pattern(spelling) for spelling in sorted(labels, key=len, reverse=True))
    return re.sub(pattern, lambda match: f"<{labels.get(match[0].lower(), 'private')}>", text, flags=re.IGNORECASE)


def _spellings(text: str) -> set[str]:
    raw = text.encode(errors="replace")
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw), quote(quote(raw, safe="")), unquote(text)}
    escaped = {repr(text)[1:-1], repr(raw)[2:-1], json.dumps(text)[1:-1], html.escape(text)}
    return {text, base64.b64encode(raw).decode().rstrip("="), *in_urls, *escaped}


def _pattern(spelling: str) -> str:
    """Returns the regex for a spelling. A short one must be a whole word, as it is also part of many innocent ones."""
    if len(spelling) >= SHORTEST_WITHIN_A_WORD:
        return re.escape(spelling)
    return rf"(?:(?<![a-z0-9])|(?<=%[0-9a-f]{{2}})){re.escape(spelling)}(?![a-z0-9])"
