"""Exact resume with XLA's optimisations on, as users have them. conftest.py switches them off for the other tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import finish, flags, outcome, spawn

LEVEL = """
from jax._src.compiler import get_compile_options
print(get_compile_options(1, 1).executable_build_options.debug_options.xla_backend_optimization_level)
"""
STEPS = 1200


def as_users_have_it(**variables):
    return {name: value for name, value in os.environ.items() if name != "JAX_DISABLE_MOST_OPTIMIZATIONS"} | variables


@pytest.mark.slow
def test_the_variable_alone_switches_the_optimisations_off():
    def level(**variables):
        return int(subprocess.check_output([sys.executable, "-c", LEVEL], env=as_users_have_it(**variables)))

    assert level(JAX_DISABLE_MOST_OPTIMIZATIONS="1") == 0 < level()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"), [("ppo", "CartPole-v1"), ("sac", "Pendulum-v1"), ("ac", "tutelage/CartPole-v0")]
)
def test_a_run_resumes_exactly_in_a_fresh_process(agent, env):
    """The broken run has a cache of its own, so it compiles everything anew and resumes from stored code."""

    def train(out, **settings):
        words = flags(agent, steps=STEPS, eval_every=STEPS // 3, eval_episodes=2, out=out, **settings)
        variables = as_users_have_it(XDG_CACHE_HOME=str(Path(f"{out}-cache").absolute()))
        result = finish(spawn("train", agent, env, *words, env=variables))
        assert result.status == 0, result.err

    Path("stopping.py").write_text(f"from helpers import stop_at\n\nmidway = stop_at({0.6 * STEPS})\n")
    train("whole")
    train("broken", checkpoint_every=0, callback="stopping:midway")
    max(Path("broken/checkpoints").glob("*.safetensors")).unlink()
    assert outcome("broken") != outcome("whole")
    train("broken")
    assert outcome("broken") == outcome("whole")
