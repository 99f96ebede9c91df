"""Exported policies, played by a program that has only onnxruntime and Gymnasium."""

import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import probes
import pytest
from helpers import cli, mark_slow, train
from mazes import Corridor
from told import Slider, make_encoder

import tutelage
from tutelage.onnx.model import as_onnx, run_onnx
from tutelage.onnx.rules import RULES

PLAYER = Path(__file__).parents[2] / "examples" / "play_onnx.py"
WITHOUT_US = "import runpy, sys; sys.modules.update(tutelage=None, jax=None); sys.argv.pop(0);"
WITHOUT_US += "runpy.run_path(sys.argv[0], run_name='__main__')"
CASES = {
    "ppo": ("mazes:Corridor-v0", {"memory": "lstm", "frame_stack": 2}),
    "dqn": ("Taxi-v4", {}),
    "sac": ("Pendulum-v1", {"action_repeat": 2}),
}


@pytest.mark.parametrize("agent", mark_slow(CASES, "dqn", "sac"))
def test_an_exported_policy_gets_the_same_returns(agent):
    env, settings = CASES[agent]
    run = train(agent, env, steps=1000, **settings)
    played = subprocess.check_output([sys.executable, "-c", WITHOUT_US, PLAYER, run.export(), env, "5"])
    assert json.loads(played) == pytest.approx(run.evaluate(episodes=5).returns, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"),
    [
        ("ppo", probes.Mixed),
        ("a2c", probes.Nested),
        ("dqn", probes.Picture),
        ("dau", "Pendulum-v1"),
        ("td3", "Pendulum-v1"),
        ("dreamer", Corridor),
        ("planet", "Pendulum-v1"),
    ],
)
def test_other_spaces_and_agents_export_with_their_own_names_and_types(agent, env):
    run = train(agent, env, steps=300, **({"refine": 1} if agent == "td3" else {}))
    spaces, session = run.policy().spaces, onnxruntime.InferenceSession(run.export())
    for parts, values in [
        (spaces.observation.parts, session.get_inputs()),
        (spaces.action.parts, session.get_outputs()),
    ]:
        types = [
            f"tensor({ {'float32': 'float', 'float64': 'double'}.get(part.dtype.name, part.dtype.name) })"
            for part in parts
        ]
        assert [(its.name, its.type, tuple(its.shape[1:])) for its in values[: len(parts)]] == [
            (part.name, kind, part.shape) for part, kind in zip(parts, types, strict=True)
        ]


def test_a_model_that_acts_otherwise_is_not_written(pole_run, monkeypatch):
    monkeypatch.setitem(RULES, "argmax", RULES["argmin"])
    with pytest.raises(tutelage.TutelageError, match="does not act as the policy does"):
        pole_run.export(out="wrong.onnx")
    assert not Path("wrong.onnx").exists()


class Sorting(eqx.Module):
    def __init__(self, shapes, key):
        pass

    def __call__(self, parts):
        return jnp.sort(parts["observation"])


@pytest.mark.slow
def test_what_cannot_be_exported_says_so(capfd):
    train("ppo", Slider, steps=100, text_encoder=make_encoder("encoder"))
    assert "reads text cannot be exported" in cli(capfd, "export", "run").err
    train("ppo", "CartPole-v1", "sorted", steps=100, network=Sorting)
    result = cli(capfd, "export", "sorted")
    assert result.status == 2 and "no ONNX rule for its sort" in result.err


WEIGHTS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
FUNCTIONS = {
    "activations": lambda x: (
        jax.nn.gelu(x) + jax.nn.elu(x) + jax.nn.softplus(x) + jax.nn.softmax(jax.nn.standardize(x))
    ),
    "moves": lambda x: jnp.pad(jnp.tile(x[::-1, 1::2], 2), 1, constant_values=3).at[2].set(x.sum()).T,
    "lookups": lambda x: jnp.take_along_axis(x, jax.lax.top_k(x, 2)[1], 1) + jnp.asarray(WEIGHTS)[x.argmin(1), :2],
    "products": lambda x: jnp.einsum("ij,ik,jl->lik", x, x, WEIGHTS) + (WEIGHTS @ x).sum(),
    "loops": lambda x: jax.lax.scan(lambda total, row: (jnp.tanh(total + row), total.cumsum()), jnp.ones(6), x)[1],
    "tests": lambda x: jnp.where((x > 0) & ~(x >= x.mean()) | (x.round() != 0).all(), x**3, x.clip(-0.5, x[0, 0])),
    "convolution": lambda x: eqx.nn.Conv2d(1, 2, 3, (1, 2), (1, 0), key=jax.random.key(0))(x[None]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@jax.default_matmul_precision("highest")
def test_the_translation_agrees_with_jax(name):
    batch = np.random.default_rng(1).normal(size=(5, 4, 6)).astype(np.float32)
    model = as_onnx(FUNCTIONS[name], {"x": batch[:2]}, {"y": np.float32}, {})
    assert run_onnx(model, {"x": batch})[0] == pytest.approx(
        np.array(jax.vmap(FUNCTIONS[name])(batch)), rel=1e-4, abs=1e-5
    )
