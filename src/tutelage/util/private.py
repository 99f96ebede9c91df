"""The user's private store: the values that their runs leave out, and the key to the digests that runs hold instead.

A plain hash of a short secret gives it away to whoever tries every candidate. A keyed one does not.
"""

import functools
import hmac
import json
import logging
import re
import secrets
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from tutelage.util.files import replacing
from tutelage.util.spelling import option

logger = logging.getLogger(__name__)

TAG = re.compile(r"[0-9a-f]{6}-[0-9a-f]{12}")


def tag(content: bytes, scheme: str = "") -> str:
    """Returns a keyed digest (HMAC), whose first part stands for the key and the `scheme` that made the content."""
    key = _key(_folder())
    maker, digest = (hmac.new(key, message, "sha256").hexdigest() for message in (f"by {scheme}".encode(), content))
    return f"{maker[:6]}-{digest[:12]}"


def is_comparable(first: str, second: str) -> bool:
    """Whether two tags were made in the same way, so that they differ only if their contents do."""
    return first.partition("-")[0] == second.partition("-")[0]


def value_tag(value: Any) -> str:
    return tag(json.dumps(value, sort_keys=True).encode())


def keep(value: Any) -> str:
    """Stores a value, and returns the tag that fetches it."""
    name = value_tag(value)
    path = _folder() / f"{name}.json"
    try:
        if not path.exists():
            _write(path, json.dumps(value).encode())
    except OSError as error:
        _warn_once(path.parent, error.strerror)
    return name


def fetch(name: str) -> Any:
    """Returns the value that was kept under a tag, or None if this user has none."""
    if not TAG.fullmatch(name):
        return None
    try:
        return json.loads((_folder() / f"{name}.json").read_bytes())
    except (OSError, ValueError):
        return None


def _folder() -> Path:
    return platformdirs.user_data_path("tutelage") / "private"


@functools.cache
def _key(folder: Path) -> bytes:
    """Returns the user's key. Where it cannot be stored, each process has its own, and is then like another user."""
    path = folder / "key"
    fresh = secrets.token_bytes(32)
    try:
        if not path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filelock.FileLock(folder / "key.lock", mode=0o600):  # seeds start together
                if not path.exists():
                    _write(path, fresh)
        return path.read_bytes()
    except OSError:
        return fresh


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.touch(mode=0o600)
        partial.write_bytes(content)


@functools.cache
def _warn_once(folder: Path, reason: str) -> None:
    message = "%s cannot be written (%s), so private %s values will have to be given again."
    logger.warning(message, folder, reason, option("env_args"))
