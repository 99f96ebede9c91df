"""A stored program is used only where tracing afresh would give the same one."""

import functools
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
import pytest
from helpers import finish, flags, outcome, spawn

from tutelage.agents import ppo
from tutelage.core import returns
from tutelage.core.compiling import repeatable
from tutelage.nets import maps
from tutelage.worlds.classic import cartpole

ONES = np.ones(3, np.float32)


@pytest.fixture
def traces(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return []


def scaling(factor, traces):
    """Returns a newly compiled function, as a later process would have."""

    def scaled(values):
        traces.append(factor)
        return factor * values

    return repeatable(scaled, identity=("scaled by", factor))


def test_a_program_is_traced_once_for_each_identity_and_shape(traces):
    for _ in range(2):
        for factor in (2, 3):
            program = scaling(factor, traces)
            assert program(ONES).tolist() == [factor] * 3 and program(ONES[:2]).tolist() == [factor] * 2
    assert traces == [2, 2, 3, 3]


def test_programs_that_differ_only_in_the_argument_that_they_use_are_told_apart(traces):
    for place in (0, 1):
        program = repeatable(lambda *pair, place=place: 2 * pair[place], identity=("place", place))
        assert program(ONES, 5 * ONES).tolist() == [(2, 10)[place]] * 3


@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: content[:-1] + b"!", lambda _: b""])
def test_a_damaged_entry_is_replaced(damage, traces, tmp_path):
    scaling(2, traces)(ONES)
    (entry,) = (path for path in tmp_path.glob("tutelage/programs/*") if not path.is_symlink())
    entry.write_bytes(damage(entry.read_bytes()))
    assert scaling(2, traces)(ONES).tolist() == scaling(2, traces)(ONES).tolist() == [2] * 3
    assert traces == [2, 2]


def test_a_cache_that_cannot_be_written_costs_only_time(traces, tmp_path):
    (tmp_path / "tutelage").write_text("a file where the folder would be")
    assert scaling(2, traces)(ONES).tolist() == [2] * 3


@pytest.mark.parametrize(
    ("owner", "name", "patched"),
    [
        (ppo.Agent, "learn", lambda original: functools.wraps(original)(lambda *given: original(*given))),
        (returns, "lambda_returns", lambda original: functools.partial(lambda: original)),
        (optax, "adam", lambda original: optax.sgd),
        (jax.nn, "relu", lambda original: mock.Mock()),
        (jax.nn, "relu", lambda original: jax.jit(lambda x: x)),
        (returns, "NEW_CONSTANT", lambda original: 0.5),
        (cartpole, "GRAVITY", np.float32),
        (cartpole.CartPole, "step_limit", lambda original: 5),
        (maps, "GAINS", lambda original: 2 * original),
        (returns.lambda_returns, "__code__", lambda original: original.replace(co_consts=(*original.co_consts, 1))),
    ],
)
def test_patched_code_is_traced_afresh(owner, name, patched, traces, monkeypatch):
    scaling(2, traces)(ONES)
    monkeypatch.setattr(owner, name, patched(getattr(owner, name, None)), raising=False)
    scaling(2, traces)(ONES)
    assert traces == [2, 2]


def test_other_settings_of_jax_are_traced_afresh(traces):
    scaling(2, traces)(ONES)
    with jax.default_matmul_precision("bfloat16"):
        scaling(2, traces)(ONES)
    assert traces == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "env"), [("sac", "Pendulum-v1"), ("ppo", "tutelage/CartPole-v0")])
def test_a_run_is_the_same_with_a_cold_cache_a_warm_one_and_none(agent, env, traces, monkeypatch, tmp_path):
    def train(out):
        result = finish(spawn("train", agent, env, *flags(agent, steps=600, eval_every=300, out=out)))
        assert result.status == 0 and Path(out, "curve.png").read_bytes().startswith(b"\x89PNG"), result.err
        return {link.name: link.lstat().st_mtime_ns for link in tmp_path.glob("*/programs/*") if link.is_symlink()}

    links = train("cold")
    assert len(links) >= 3 and train("warm") == links
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "0")
    train("none")
    assert outcome("cold") == outcome("warm") == outcome("none")
