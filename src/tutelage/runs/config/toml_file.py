"""Reading a TOML file of settings."""

import tomllib
from pathlib import Path
from typing import Any

from tutelage.core.errors import UsageError
from tutelage.runs.store import config_migrations
from tutelage.util.files import require_known_format
from tutelage.util.spelling import spelt_as_settings

LARGEST_FILE = 10_000_000


def read_settings(path: Path) -> dict[str, Any]:
    """Returns a TOML file's settings. Those of a run are migrated to the current format."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is over {LARGEST_FILE:,} bytes, which is too large for a file of settings.")
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f'{path} is not valid TOML: {error}. Text needs quotes, as in steps = "100k".') from None
    values = spelt_as_settings(content, path)
    if "format" in values:
        require_known_format(values["format"], path)
    return config_migrations.config(values) if {"format", "agent", "env"} <= values.keys() else values
