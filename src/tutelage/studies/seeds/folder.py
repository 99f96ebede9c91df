"""The folder for several seeds when the user names none: the same for the same command, code and data."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tutelage.core.errors import UsageError
from tutelage.runs.config.arguments import SECRET, identifying, storable, written
from tutelage.runs.config.harmless import ArgumentScreen, without_credentials
from tutelage.runs.config.layers import ARGUMENT_TABLES
from tutelage.runs.config.request import Request
from tutelage.runs.config.run_settings import CHANGEABLE
from tutelage.runs.config.trust import codes_in
from tutelage.runs.store import provenance
from tutelage.runs.store.folder import DEFAULT_PARENT
from tutelage.util import private
from tutelage.util.code import NOT_STORED
from tutelage.util.definition import array_bytes


def default_folder(request: Request) -> Path:
    """Returns a folder whose name ends in a digest of the request, with private values only as a run stores them."""
    agent, env, given = request.agent, request.env, request.given
    codes = codes_in([env, *request.asked.values()])
    for code in codes:
        if code.target is None:
            with suppress(UsageError):  # a teacher may be a run, and the seeds themselves report any other mistake
                code.module()  # only loaded files are hashed
    files = request.files()
    stamp = provenance.stamp(codes, files)
    ignored = (CHANGEABLE - {"steps"}) | {"seed"}
    fixed = {name: given[name] for name in sorted(given) if name not in ignored}

    def named(*identity: Any) -> Path:
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:6]
        return DEFAULT_PARENT / re.sub(r"[^\w.]+", "-", f"{agent.short_name}-{env.short_name}-{digest}")

    settings = [(name, str(_in_first_format(value, name))) for name, value in fixed.items()]
    if (earlier := named(agent.first_format_name, env.first_format_name, settings, stamp["sources"])).exists():
        return earlier
    screen = ArgumentScreen(*request.envs)
    settings = []
    for name, value in fixed.items():
        stored = identifying(storable(value, "", screen, files)) if name in ARGUMENT_TABLES else written(value)
        settings.append((name, str(stored)))
    data = {name: private.tag(digest.encode()) for name, digest in stamp["data"].items()}
    return named(agent.name, env.name, settings, stamp["sources"] | data)


def _in_first_format(value: Any, name: str) -> Any:
    """Returns a setting as format 1 stored it, to find a folder that was named then."""
    plain = written(value)
    if isinstance(plain, list):
        return [_in_first_format(item, name) for item in value]
    if isinstance(value, Mapping) and isinstance(plain, dict):
        return {key: _in_first_format(item, key) for key, item in value.items()}
    if str(plain).startswith(NOT_STORED):
        digest = hashlib.sha256(array_bytes(value)).hexdigest()[:12] if hasattr(value, "__array__") else ""
        return f"{NOT_STORED} {type(value).__name__} {digest}".rstrip()
    return plain if value is None or str(without_credentials(name, plain)) == str(plain) else SECRET
