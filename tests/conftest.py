import os
from pathlib import Path

import pytest

TESTS = Path(__file__).parent

# The tests' networks are tiny, so compiling takes most of their time, and this halves it.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps the user's trust list and compilation cache out of it. Parallel test processes share one cache."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(shared / "home"))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_CACHE_HOME", os.environ.get("TUTELAGE_TEST_CACHE", str(shared / "cache")))
        patch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
        patch.delenv("DISPLAY", raising=False)
        yield


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_the_curve(monkeypatch):
    """Drawing it takes as long as a test's training. `pole_run` and runs in other processes have one."""
    monkeypatch.setattr("tutelage.runs.training._draw_curve", lambda folder, config: None)


@pytest.fixture(scope="session")
def pole_run(tmp_path_factory, private_home):
    """A short finished run with several evaluations. Tests that change it take a copy."""
    from helpers import train

    return train("ppo", "CartPole-v1", out=tmp_path_factory.mktemp("pole") / "run", steps=2000, eval_every=500)
