import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tutelage.agents import sac
from tutelage.core.batches import for_each_batch, sequences, shuffled
from tutelage.core.distributions import Distribution, choice_table
from tutelage.core.noise import next_noise
from tutelage.core.returns import generalized_advantages, n_step_returns
from tutelage.core.rollout import Step, transitions
from tutelage.core.settings import parse_count
from tutelage.core.statistics import Moments


def stream(flags, rewards):
    """One letter a row: f first, m middle, l last by a time limit, t terminal, x padding."""
    column = lambda letters: np.array([[flag in letters] for flag in flags])  # noqa: E731
    return Step({}, np.float32(rewards)[:, None], column("f"), column("lt"), column("t"), ~column("x"), None)


def test_only_steps_within_an_episode_are_transitions():
    moves = transitions(stream("xfmlftfmxfmf", range(12)))
    assert np.flatnonzero(moves.valid).tolist() == [1, 2, 4, 6, 9]
    assert np.flatnonzero(moves.terminal).tolist() == [4]


def test_advantages_bootstrap_at_a_time_limit_but_not_at_an_ending():
    moves = transitions(stream("fmlfmt", [0, 1, 2, 0, 3, 4]))
    advantages = generalized_advantages(moves, jnp.array([[10.0], [20], [30], [40], [50], [60]]), 0.5, 0.5)
    errors = [1 + 10 - 10, 2 + 15 - 20, 0, 3 + 25 - 40, 4 - 50]
    expected = [errors[0] + errors[1] / 4, errors[1], 0, errors[3] + errors[4] / 4, errors[4]]
    np.testing.assert_allclose(advantages[:, 0], expected)


def test_n_step_returns_stop_where_an_episode_does():
    moves = transitions(stream("fmmmlfmtfmxx", [0, 1, 2, 4, 8, 0, 1, 2, 0, 1, 0, 0]))
    total, discount, taken = (x[:, 0][moves.valid[:9, 0]].tolist() for x in n_step_returns(moves, 3, 0.5))
    assert total == [3, 6, 8, 8, 2, 2, 1]
    assert discount == [0.125, 0.125, 0.25, 0.5, 0, 0, 0.5]
    assert taken == [3, 3, 2, 1, 2, 1, 1]


@pytest.mark.parametrize("steps", [0.3, 20])
def test_correlated_noise_has_unit_variance_at_any_step_size(steps):
    start, first = np.random.default_rng(0).normal(size=(40_000, 1)), np.arange(40_000) < 20_000
    after = np.asarray(next_noise(start, first, steps, jax.random.key(0)))
    assert after[~first].var() == pytest.approx(1, abs=0.03) and abs((start * after)[first].mean()) < 0.03
    assert (start * after)[~first].mean() == pytest.approx(np.exp(-1 / steps), abs=0.03)


def test_squashed_density_matches_scipy():
    gaussian = Distribution.continuous(jnp.array([0.4]), 0.0)
    action, (entropy, _) = sac.squashed_sample(gaussian, gaussian.logits, jnp.array([0.7]))
    normal = stats.norm(0.4, 1)
    slope = (normal.cdf(np.arctanh(float(action[0]) + 1e-4)) - normal.cdf(np.arctanh(float(action[0]) - 1e-4))) / 2e-4
    assert action[0] == pytest.approx(np.tanh(1.1)) and np.exp(-entropy) == pytest.approx(slope, rel=1e-3)


def test_moments_match_numpy_far_from_zero_and_ignore_padding():
    generator = np.random.default_rng(0)
    values = generator.normal([1000, 0], [0.1, 5], (4, 100, 2)).astype(np.float32)
    valid = generator.random((4, 100)) < np.array([0, 0.9, 0.3, 1])[:, None]
    moments = Moments.start(2)
    for rows, counted in zip(np.where(valid[..., None], values, np.nan), valid, strict=True):
        moments = moments.updated(rows, counted)
    np.testing.assert_allclose(moments.mean, values[valid].mean(0, np.float64), atol=1e-4)
    np.testing.assert_allclose(moments.variance, values[valid].var(0, np.float64), rtol=1e-3)


def test_distribution_matches_scipy_and_samples_as_it_says():
    chances = np.array([0.2, 0.8, 0.1, 0.5, 0.4])
    logits = choice_table(jnp.log(chances), (2, 3), np.array([1, 1, 1, 0, 1], bool))
    distribution = Distribution(logits, jnp.array([0.5]), jnp.log(jnp.array([2.0])))
    normal = stats.norm(0.5, 2)
    assert distribution.log_prob(jnp.array([1, 0, 1.5])) == pytest.approx(np.log(0.8 * 0.2) + normal.logpdf(1.5))
    assert distribution.entropy() == pytest.approx(2 * stats.entropy([0.2, 0.8]) + normal.entropy())
    assert distribution.mode().tolist() == [1, 2, 0.5]
    samples = np.asarray(jax.vmap(distribution.sample)(jax.random.split(jax.random.key(0), 20_000)))
    np.testing.assert_allclose(np.bincount(samples[:, 1].astype(int)) / 20_000, [0.2, 0, 0.8], atol=0.01)
    assert stats.kstest(samples[:, 2], normal.cdf).pvalue > 0.01
    assert abs(np.corrcoef(samples.T) - np.eye(3)).max() < 0.03


def test_shuffling_is_a_fair_permutation_of_the_usable_rows():
    usable = np.arange(100) % 5 > 0
    orders = np.asarray(jax.jit(jax.vmap(shuffled, (None, 0)))(usable, jax.random.split(jax.random.key(0), 4000)))
    assert (np.sort(orders[:, :80]) == np.flatnonzero(usable)).all()
    assert stats.chisquare(np.bincount(orders[:, 0], minlength=100)[usable]).pvalue > 0.001
    halves = np.argsort(orders[:, :80]) // 40
    assert (halves[:, 0] == halves[:, 1]).mean() == pytest.approx(39 / 79, abs=0.04)


@pytest.mark.parametrize(("count", "updates"), [(0, 0), (8, 6), (9, 9)])
def test_batches_are_filled_with_usable_rows_only(count, updates):
    def update(carry, batch):
        return (carry[0] + 1, carry[1].at[batch[0]].add(1)), {"size": jnp.float32(batch.size)}

    data, usable = sequences(jnp.arange(20).reshape(5, 4), 1), jnp.arange(20) < count
    (made, visits), _ = for_each_batch(update, (0, jnp.zeros(20)), data, usable, 4, 3, jax.random.key(0))
    assert made == updates
    assert (visits[:count] >= 3).all() and not visits[count:].any()


def test_counts():
    texts = ["100k", "2M", "1e6", "1.5m", "50_000", " 7 ", "2.5E3", "1K"]
    assert [parse_count(text) for text in texts] == [100_000, 2_000_000, 10**6, 1_500_000, 50_000, 7, 2500, 1000]
    for text in ["1.5", "k", "1,000", "ten", "1e999999", "_"]:
        with pytest.raises(ValueError, match="whole number"):
            parse_count(text)


def test_advantages_stop_at_an_ending_whose_rows_go_on():
    moves = transitions(stream("fmmm", [0, 1, 2, 4]))
    moves = moves._replace(terminal=np.array([[False], [True], [False]]))
    assert generalized_advantages(moves, jnp.zeros((4, 1)), 1.0, 1.0)[:, 0].tolist() == [3, 2, 4]


def test_a_batch_with_nothing_to_measure_is_left_out_of_the_mean_unless_it_is_a_loss():
    def update(carry, batch):
        return carry, dict.fromkeys(["agreement", "loss/total"], batch[0, 0])

    data = jnp.array([[1, jnp.nan, 3]])
    means = for_each_batch(update, None, data, jnp.ones(3, bool), 1, 1, jax.random.key(0))[1]
    assert means["agreement"] == 2 and np.isnan(means["loss/total"])
