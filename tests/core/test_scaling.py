"""Observations and actions of any scale and shape."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import quirks
from gymnasium import spaces
from helpers import mark_slow, train

import tutelage
from tutelage.core.roles import Spaces
from tutelage.core.scaling import Scaling

OFFSET = {"offset": 1.7e9, "size": 60}


@jax.jit
def fitted(batches):
    """The scaling of one entry after batches shaped (batch, row)."""

    def update(scaling, rows):
        return scaling.updated(rows[:, None], jnp.ones(len(rows), bool), 5.0, hide_constants=True), None

    return jax.lax.scan(update, Scaling.start(1), batches)[0]


def scores(values, probes):
    scaling = fitted(np.float32(values).reshape(-1, 200))
    return np.asarray(scaling.standardize(np.float32(probes)[:, None]))[:, 0]


def draws(seed=0):
    generator = np.random.default_rng(seed)
    return generator.standard_normal(20_000), generator.random(20_000)


@pytest.mark.parametrize("size", [1e-12, 1e-9, 1.0, 1e12])
@pytest.mark.parametrize("shape", ["normal", "skewed", "drifting"])
def test_ordinary_values_get_their_mean_and_deviation(size, shape):
    normal, _ = draws()
    values = (
        size
        * {"normal": 3 + normal, "skewed": np.exp(normal), "drifting": normal * np.geomspace(0.01, 1, 20_000)}[shape]
    )
    probes = values.mean() + values.std() * np.array([-2.0, 0.0, 5.0])
    assert scores(values, probes) == pytest.approx([-2, 0, 5], abs=0.01)


@pytest.mark.parametrize(("sentinel", "rate"), [(1e9, 2e-4), (3e38, 2e-3), (-9999, 0.05), (-99, 0.02)])
@pytest.mark.parametrize("comes_first", [0, 1, 150])
def test_a_sentinel_leaves_the_scale_of_the_rest_alone(sentinel, rate, comes_first):
    normal, uniform = draws()
    values = np.where(uniform < rate, sentinel, normal)
    values[:comes_first] = sentinel
    low, high, odd = scores(values, [-1, 1, sentinel])
    assert [low, high] == pytest.approx([-1, 1], abs=0.2 if comes_first > 1 else 0.1) and 4 < abs(odd) < 10


def test_a_sentinel_seen_before_any_other_change_is_set_apart_later():
    normal, _ = draws()
    values = np.where(np.arange(20_000) < 200, 0, normal)
    values[[7, 9000]] = 1e9
    assert scores(values, [-1, 1]) == pytest.approx([-1, 1], abs=0.1)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_rare_values_are_told_apart(noise):
    normal, uniform = draws()
    values = noise * normal + (uniform < 0.002) + (uniform < 0.001)
    zero, one, two = scores(values, [0, 1, 2])
    assert one - zero > 2 and two - one > 2 and two < 10


def test_frequent_movement_beside_stillness_is_no_outlier():
    normal, uniform = draws()
    values = normal * np.where(uniform < 0.1, 1, 1e-9)
    assert scores(values, [1]) == pytest.approx([1 / values.std()], rel=0.05)


def test_an_entry_that_never_changed_is_ignored():
    jitter = np.where(draws()[1] < 0.5, np.float32(9.81), np.nextafter(np.float32(9.81), 10))
    for values in (np.full(20_000, 9.81), jitter, 1e-17 * draws()[0]):
        assert not scores(values, [9.8, 9.81, -1e6]).any()


CASES = [(quirks.Scaled, OFFSET), (quirks.Scaled, {"size": 1e-9}), (quirks.Glitch, {})]


@pytest.mark.parametrize(("env", "arguments"), CASES)
@pytest.mark.parametrize("agent", mark_slow(["ppo", "dqn"], "dqn"))
def test_a_signal_is_learnt_at_any_scale(agent, env, arguments):
    assert train(agent, env, steps=2000, env_args=arguments).evaluate().return_mean > 9.8


@pytest.mark.slow
def test_rare_levels_are_learnt():
    policy = train("ppo", quirks.Alarm, steps=60_000, entropy_weight=0.1, gamma=0, learning_rate=0.003).policy()
    assert [policy.act([level, 3]) for level in range(3)] == [0, 1, 2]


@pytest.mark.slow
def test_an_origin_is_invisible_to_all_who_use_the_run():
    run = train("dqn", quirks.Scaled, steps=1500, env_args=OFFSET)
    tails, heads = np.array([[1.7e9, 3], [1.7e9 + 60, 3]])
    assert [run.policy().act(observation) for observation in (tails, heads)] == [0, 1]
    assert onnxruntime.InferenceSession(run.export()).run(["action"], {"observation": [tails, heads]})[0].tolist() == [
        0,
        1,
    ]

    run.evaluate(record="some.npz", episodes=30)
    assert set(np.load("some.npz")["observation"][:, 0]) == {1.7e9, 1.7e9 + 60}
    # Measured from this environment, the origin is another.
    near = {"env_args": {"offset": 1.7e9 + 8, "size": 60}, "steps": 100, "learning_rate": 1e-9}
    assert train("dqn", quirks.Scaled, "adopted", init_from="run", **near).evaluate().return_mean == 10
    for out, teacher in [("by policy", "run"), ("by function", quirks.read_the_offset)]:
        taught = train("ppo", quirks.Scaled, out, teacher=teacher, **near | {"steps": 1500, "learning_rate": 0.01})
        assert (
            taught.evaluate().return_mean == 10 and max(row.get("teacher/agreement", 0) for row in taught.metrics) > 0.9
        )
    for out, source in [("from file", "some.npz"), ("from run", "run")]:
        near |= {"preload": source, "learning_rate": 0.01, "steps": 400}
        assert train("dqn", quirks.Scaled, out, **near).evaluate().return_mean == 10


def test_values_beyond_any_scale_are_refused():
    with pytest.raises(tutelage.UsageError, match=r"observation\[0\] is about .e\+20"):
        train("ppo", quirks.Scaled, env_args={"offset": 1e20, "size": 1e20})


def test_a_constant_may_move_but_the_bounds_of_actions_may_not():
    run = train("ppo", quirks.Dial, steps=500)
    assert run.evaluate(env_args={"constant": 9.8}).returns == run.evaluate().returns
    with pytest.raises(tutelage.UsageError, match=r"`init_from='run'` .* its actions are Box\(-1, 1"):
        train("ppo", quirks.Dial, "wider", init_from="run", env_args={"limit": 10})


def test_adopted_statistics_give_way_to_new_data():
    normal, _ = draws()
    scaling = fitted(np.float32(normal).reshape(-1, 200)).forgetful(200)
    scaling = scaling.updated(jnp.float32(4 + normal[:200, None]), jnp.ones(200, bool), 5.0, True)
    assert scaling.centre == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("low", "high", "bounded"),
    [(-1e10, 1e10, False), (-1e9, 1e9, False), (0, 1e10, False), (0, 1e9, True), (2e10, 3e10, True), (-1e6, 1e6, True)],
)
def test_a_huge_bound_is_none(low, high, bounded):
    action = Spaces.of(spaces.Discrete(2), spaces.Box(low, high, (1,), np.float64)).action
    assert action.bounded == bounded
    step = np.diff(action.decode(np.float32([[0], [0.01]])), axis=0).item()
    assert step == pytest.approx(0.005 * (high - low) if bounded else 0.01)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((4, 32, 32, 3), "CHWC"),
        ((4, 3, 32, 48), "CCHW"),
        ((1, 64, 64, 3), "CHWC"),
        ((32, 16, 16), "CHW"),
        ((16, 16, 32), "HWC"),
        ((119, 19, 19), "CHW"),
        ((64, 64, 64), None),
        ((4, 7, 7, 3), None),
    ],
)
def test_a_pictures_axes_are_found(shape, layout):
    part = Spaces.of(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2)).observation.parts[0]
    assert part.image_layout == layout
    if layout:
        values = np.arange(2 * part.size).reshape(2, *shape)
        rows = 1 + layout.index("H")
        expected = np.moveaxis(values, (rows, rows + 1), (1, 2)).reshape(2, *part.picture_shape)
        assert (part.as_picture(values) == expected).all() and (part.from_picture(expected) == values).all()


@pytest.mark.slow
def test_hundreds_of_keys_are_a_few_arrays_under_their_own_names():
    run = train("ppo", quirks.ManyKeys, steps=2000, teacher=quirks.read_the_seventh)
    policy, env = run.policy(), quirks.ManyKeys()
    assert len(policy.spaces.observation.parts) == 3
    assert run.evaluate(episodes=2, record="some.npz").return_mean == 10
    assert set(np.load("some.npz")["observation/box7"].flat) == {1e9, 1e9 + 1}
    train("dqn", quirks.ManyKeys, "preloaded", steps=100, preload="some.npz")

    observation = env.reset(seed=0)[0]
    buffer = {f"observation/{key}": value[None] for key, value in observation.items() if value.size}
    assert onnxruntime.InferenceSession(run.export()).run(["action"], buffer)[0] == policy.act(observation) == env.coin
    with pytest.raises(tutelage.UsageError, match="observation/level9 is 7"):
        policy.act(observation | {"level9": 7})


def test_an_exported_policy_says_whether_its_input_was_sound():
    session = onnxruntime.InferenceSession(train("ppo", quirks.Coin, steps=100).export())
    observations = np.float32([[1, 2], [np.nan, 2], [1, -np.inf], [3e38, 0]])
    assert session.run(["sound"], {"observation": observations})[0].tolist() == [True, False, False, True]


@pytest.mark.parametrize("teacher", ["function", "planner"])
def test_a_teacher_reads_the_text(teacher):
    briefing = tutelage.Briefing(
        "Name the coin.", lambda seen: seen["mission"], ["t", "h"], table={"tails": {("t",): 1}, "héads": {("h",): 1}}
    )
    chosen = (
        {"teacher": quirks.read_the_mission} if teacher == "function" else {"teacher": teacher, "briefing": briefing}
    )
    alone = tutelage.evaluate("teacher", env=quirks.Mission, text_encoder="none", workers=0, **chosen)
    assert alone.return_mean == 10
    assert train("ppo", quirks.Mission, steps=100, **chosen).metrics[0]["teacher/labelled"] == 1
