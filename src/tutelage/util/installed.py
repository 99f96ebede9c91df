"""Telling the user's own code from Python's, Tutelage's and installed libraries'."""

import sys
import sysconfig
from pathlib import Path

_INSTALLED = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib", "scripts")),
    f"{Path(__file__).parents[1]}/",
    "<frozen ",
)


def is_users_file(file: str) -> bool:
    return not (file.startswith(_INSTALLED) or "/site-packages/" in file or "/dist-packages/" in file)


def is_users_module(name: str) -> bool:
    """Whether a module is the user's own. One that has no file goes by its package, and a notebook's is theirs."""
    package = name.partition(".")[0]
    if name == "__main__":
        return True
    for module in (name, package):
        if file := getattr(sys.modules.get(module), "__file__", None):
            return is_users_file(file)
    return package not in sys.stdlib_module_names
