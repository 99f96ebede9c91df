"""Planning by the cross-entropy method, CEM (Rubinstein, 1999), on a learnt model or on true dynamics.

A plan is an agent's action vector for each of the next steps, shaped (horizon, action).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.actions import ActionSpace
from tutelage.core.distributions import allowed_table, one_hot
from tutelage.core.settings import PlanningSettings

FIRST_STD, LEAST_STD = 0.8, 0.05
UNIFORM_SHARE = 0.1
"""The share of each choice's probability that stays spread over all its options."""
SMOOTHNESS = 0.7
"""How much a candidate's noise carries over from step to step. White noise would only jitter (Pinneri et al., 2020)."""

Objective = Callable[[Array], Array]
"""A function that gives the return of each candidate plan, for candidates shaped (horizon, candidate, action)."""


def no_plan(space: ActionSpace, horizon: int) -> Array:
    """Returns the plan that a first search starts from: -1, or no option, for choices, and 0 for the other entries."""
    return jnp.full((horizon, space.size), -1.0 * (np.arange(space.size) < len(space.choices)), jnp.float32)


def moved_on(plan: Array) -> Array:
    """Returns a plan shifted on by one step, as a warm start for the next decision."""
    return jnp.concatenate([plan[1:], plan[-1:]])


def improved(
    plan: Array, judge: Objective, space: ActionSpace, settings: PlanningSettings, key: Array, spread: float = FIRST_STD
) -> Array:
    """Returns a plan improved by CEM, which samples candidates around it and refits to the elites, several times."""
    horizon, choices = len(plan), len(space.choices)
    exists = allowed_table(space, None)
    uniform_probs = exists / exists.sum(-1, keepdims=True)
    choice_key, entry_key = jax.random.split(key)
    shape = (settings.iterations, horizon, settings.candidates)
    uniforms = jax.random.uniform(choice_key, (*shape, choices, 1))
    noises = jnp.einsum("ts,isce->itce", _smoothing(horizon), jax.random.normal(entry_key, (*shape, space.continuous)))

    def chosen(actions: Array) -> Array:
        return one_hot(actions[..., :choices], exists.shape[-1]).astype(jnp.float32)

    def refit(fit: tuple[Array, ...], randoms: tuple[Array, Array]) -> tuple[tuple[Array, ...], None]:
        best, probs, mean, std = fit
        uniform, noise = randoms
        cumulative = jnp.cumsum(probs + UNIFORM_SHARE * uniform_probs, -1)[:, None]
        options = (uniform * cumulative[..., -1:] > cumulative).sum(-1)
        entries = jnp.clip(mean[:, None] + std[:, None] * noise, -1, 1)
        # The best so far runs again, so no round can end worse than it began.
        candidates = jnp.concatenate([options, entries], -1).at[:, 0].set(best)
        elites = candidates[:, jax.lax.top_k(jnp.nan_to_num(judge(candidates), nan=-jnp.inf), settings.elites)[1]]
        entries = elites[..., choices:]
        std = jnp.maximum(entries.std(1), LEAST_STD)
        return (elites[:, 0], chosen(elites).mean(1), entries.mean(1), std), None

    mean = plan[:, choices:]
    start: tuple = (plan.at[:, :choices].max(0), chosen(plan) + uniform_probs, mean, jnp.full_like(mean, spread))
    best, _, mean, _ = jax.lax.scan(refit, start, (uniforms, noises))[0]
    return best.at[:, choices:].set(best[:, choices:] if choices else mean)


def nearest_allowed(actions: Array, space: ActionSpace, mask: Array | None) -> Array:
    """Returns the actions with each masked choice moved on to the next option that is allowed."""
    if mask is None:
        return actions
    allowed = allowed_table(space, mask)
    choices, widest = allowed.shape[-2:]
    onward = (np.arange(widest) - actions[..., :choices, None]) % widest
    return actions.at[..., :choices].set(jnp.where(allowed, onward, widest).argmin(-1).astype(jnp.float32))


def _smoothing(horizon: int) -> np.ndarray:
    """Returns the matrix that turns white noise into noise of the same variance that is correlated in time."""
    lags = np.arange(horizon)[:, None] - np.arange(horizon)
    weights = np.tril(SMOOTHNESS ** abs(lags))
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)
