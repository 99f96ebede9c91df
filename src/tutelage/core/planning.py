"""Planning by the cross-entropy method (Rubinstein, 1999), on a learnt model or on true dynamics.

A plan is an agent's action vector for each of the next steps, shaped (horizon, action).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.actions import ActionSpace
from tutelage.core.distributions import FORBIDDEN, choice_table
from tutelage.core.settings import PlanningSettings

FIRST_SPREAD, LEAST_SPREAD = 0.8, 0.05
LEAST_DOUBT = 0.1
"""The share of each choice's probability that stays spread over all its options."""
SMOOTHNESS = 0.7
"""How much a candidate's noise carries over from step to step. White noise would only jitter (Pinneri et al., 2020)."""

Judge = Callable[[Array], Array]
"""The return of each of some candidates shaped (horizon, candidate, action)."""


def no_plan(space: ActionSpace, horizon: int) -> Array:
    return jnp.full((horizon, space.size), -1.0 * (np.arange(space.size) < len(space.choices)), jnp.float32)


def moved_on(plan: Array) -> Array:
    """What is left after its first step, as a warm start for the next decision."""
    return jnp.concatenate([plan[1:], plan[-1:]])


def improved(
    plan: Array, judge: Judge, space: ActionSpace, settings: PlanningSettings, key: Array, spread: float = FIRST_SPREAD
) -> Array:
    """Draws candidates around a plan, and refits to the best of them, several times."""
    horizon, choices = len(plan), len(space.choices)
    exists = choice_table(jnp.zeros(sum(space.choices)), space.choices, None) > FORBIDDEN
    even = exists / exists.sum(-1, keepdims=True)
    choice_key, entry_key = jax.random.split(key)
    shape = (settings.iterations, horizon, settings.candidates)
    lots = jax.random.uniform(choice_key, (*shape, choices, 1))
    noises = jnp.einsum("ts,isce->itce", _smoothing(horizon), jax.random.normal(entry_key, (*shape, space.continuous)))

    def shares(actions: Array) -> Array:
        return (actions[..., :choices, None] == np.arange(exists.shape[-1])).astype(jnp.float32)

    def refit(fit: tuple[Array, ...], draws: tuple[Array, Array]) -> tuple[tuple[Array, ...], None]:
        (best, chances, mean, spread), (lot, noise) = fit, draws
        bounds = jnp.cumsum(chances + LEAST_DOUBT * even, -1)[:, None]
        options = (lot * bounds[..., -1:] > bounds).sum(-1)
        entries = jnp.clip(mean[:, None] + spread[:, None] * noise, -1, 1)
        # The best so far runs again, so no round can end worse than it began.
        candidates = jnp.concatenate([options, entries], -1).at[:, 0].set(best)
        elites = candidates[:, jax.lax.top_k(jnp.nan_to_num(judge(candidates), nan=-jnp.inf), settings.elites)[1]]
        entries = elites[..., choices:]
        spread = jnp.maximum(entries.std(1), LEAST_SPREAD)
        return (elites[:, 0], shares(elites).mean(1), entries.mean(1), spread), None

    mean, known = plan[:, choices:], plan.at[:, :choices].max(0)
    start: tuple[Array, ...] = (known, shares(plan) + even, mean, jnp.full_like(mean, spread))
    best, _, mean, _ = jax.lax.scan(refit, start, (lots, noises))[0]
    return best.at[:, choices:].set(best[:, choices:] if choices else mean)


def nearest_allowed(actions: Array, space: ActionSpace, mask: Array | None) -> Array:
    """Moves each forbidden choice on to the next option that is allowed."""
    if mask is None:
        return actions
    allowed = choice_table(jnp.zeros(mask.shape), space.choices, mask) > FORBIDDEN
    widest, choices = allowed.shape[-1], len(space.choices)
    onward = (np.arange(widest) - actions[..., :choices, None]) % widest
    return actions.at[..., :choices].set(jnp.where(allowed, onward, widest).argmin(-1).astype(jnp.float32))


def _smoothing(horizon: int) -> np.ndarray:
    """Turns white noise into noise that fades from step to step, of the same spread."""
    lags = np.arange(horizon)[:, None] - np.arange(horizon)
    weights = np.tril(SMOOTHNESS ** abs(lags))
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)
