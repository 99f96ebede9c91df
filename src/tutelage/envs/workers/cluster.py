"""Reaching Ray: a cluster at an address, or a private one that stays on this machine."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tutelage.core.errors import UsageError, needing
from tutelage.util.resources import usable_cores
from tutelage.util.spelling import option

FOR_SWEEPS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3",
}
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
ONE_MACHINE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
"""A variable that Ray reads on import. Unless it is 0, Ray listens on the machine's routable address."""
_TOKEN = secrets.token_hex()
"""The token that keeps the machine's other users out. Ray reads it once in a process."""


def joined(address: str) -> Any:
    """Returns the module `ray`, connected to a cluster for the rest of the process."""
    name = option("address")
    if address == "local":  # Ray would start a cluster that is open to the network
        raise UsageError(f"{name} names a cluster that is running, or is auto. Leave it out to stay on this machine.")
    with needing("sweep", name):
        import ray

    if not ray.is_initialized():
        try:
            ray.init(address, **QUIET)
        except Exception as error:
            raise UsageError(f"Cannot join a Ray cluster at {address}: {error}") from None
    return ray


@contextmanager
def ray_at(address: str) -> Iterator[Any]:
    """Gives the module `ray`, connected to the cluster at an address, or without one to a private cluster."""
    with _environment(FOR_SWEEPS):
        if address:
            yield joined(address)
        else:
            with _private() as ray:
                yield ray


@contextmanager
def _private() -> Iterator[Any]:
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, _environment({ONE_MACHINE: "0"} | token):
        import ray
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER

        if ENABLE_RAY_CLUSTER or ray.is_initialized():
            raise UsageError("Ray is already in use here, so it cannot be kept private. Give its address, or auto.")
        # Without this file, Ray asks the metadata addresses of three clouds where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        paths = {"PYTHONUSERBASE": site.getuserbase(), "PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
        with _environment({"HOME": home} | paths):
            # Ray's own count overlooks the process's affinity, and the quota of any cgroup but the root.
            ray.init("local", num_cpus=len(usable_cores()), include_dashboard=False, object_store_memory=2**28, **QUIET)
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
