import os
import platform
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SUPPORT = Path(__file__).parent / "support"

# The tests' networks are tiny, so compiling takes most of their time, and this halves it.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

WITHOUT_A_WHEEL = {
    "dm_control": sys.version_info >= (3, 13),  # for labmaze, which it depends on
    "Box2D": sys.version_info >= (3, 14) or platform.machine() == "aarch64",
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test that fails for want of a package which cannot be installed here."""
    try:
        return (yield)
    except Exception as error:
        for package, has_none in WITHOUT_A_WHEEL.items():
            if has_none and package in str(error) and not find_spec(package):
                pytest.skip(f"{package} cannot be installed on this Python and platform")
        raise


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps the user's trust list and compilation cache out of it. Parallel test processes share one cache."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(shared / "home"))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_CACHE_HOME", os.environ.get("TUTELAGE_TEST_CACHE", str(shared / "cache")))
        patch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)
        patch.delenv("DISPLAY", raising=False)
        yield


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_the_curve(monkeypatch):
    """Drawing it takes as long as a test's training. `pole_run` and runs in other processes have one."""
    monkeypatch.setattr("tutelage.runs.store.curve.LearningCurve.draw", lambda self, folder: None)


@pytest.fixture(scope="session")
def pole_run(tmp_path_factory, private_home):
    """A short finished run with several evaluations. Tests that change it take a copy."""
    from helpers import train

    return train("ppo", "CartPole-v1", out=tmp_path_factory.mktemp("pole") / "run", steps=2000, eval_every=500)
