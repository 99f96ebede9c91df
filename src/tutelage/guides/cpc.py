"""Contrastive predictive coding, CPC (van den Oord et al., 2018): an auxiliary loss that has memory predict ahead."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.errors import UsageError
from tutelage.core.guidance import Encode, Term
from tutelage.core.rollout import Step
from tutelage.core.statistics import masked_mean
from tutelage.guides.guide import Guide, GuideContext
from tutelage.guides.settings import CPCSettings
from tutelage.nets.layers import Dense
from tutelage.util.spelling import option

WIDTH = 32
MOST_NEGATIVES = 64


class CPCHeads(NamedTuple):
    guesses: Dense
    """Maps the memory's output to a predicted code for each distance ahead."""
    codes: Dense
    """Maps the encoder's features to the code that is predicted."""


class CPC(Guide):
    def __init__(self, settings: CPCSettings, context: GuideContext) -> None:
        if context.agent.memory == "none":
            memories = f"{option('memory', 'gru')} or {option('memory', 'lstm')}"
            raise UsageError(f"{option('cpc')} trains an agent's memory, so it needs {memories}.")
        length, setting = context.agent.unbroken_steps
        if settings.cpc_steps >= length:
            given = option("cpc_steps", settings.cpc_steps)
            raise UsageError(f"{given} must be less than {option(setting)}, which is {length}.")
        self.feature_loss = PredictionLoss(context.agent.memory_size, settings.cpc_steps, settings.cpc_weight)


class PredictionLoss(NamedTuple):
    """The InfoNCE loss from every step to each of the next few in its episode, with negatives from across the batch."""

    memory_size: int
    ahead: int
    weight: float

    def init(self, features: int, key: Array) -> CPCHeads:
        guess_key, code_key = jax.random.split(key)
        guesses = Dense(self.memory_size, self.ahead * WIDTH, guess_key, gain=0.1)
        return CPCHeads(guesses, Dense(features - self.memory_size, WIDTH, code_key, gain=1.0))

    def __call__(self, weights: CPCHeads, features: Array, steps: Step, target_encoder: Encode | None) -> Term:
        encoded, remembered = jnp.split(features, [features.shape[-1] - self.memory_size], -1)
        codes = jax.nn.standardize(weights.codes(encoded))
        rows = jnp.arange(steps.valid.size).reshape(steps.valid.shape)
        negative_rows = jnp.linspace(0, rows.size - 1, min(MOST_NEGATIVES, rows.size)).astype(int)

        def future(values: Array) -> Array:
            """Returns the values 1 to `ahead` steps on, shaped (time, stream, distance, ...)."""
            padded = jnp.pad(values, [(0, self.ahead)] + [(0, 0)] * (values.ndim - 1))
            return jnp.stack([padded[distance:][: len(values)] for distance in range(1, self.ahead + 1)], 2)

        counted = steps.valid[..., None] & (jnp.cumsum(~future(steps.valid & ~steps.first), 2) == 0)
        guesses = weights.guesses(remembered).reshape(*counted.shape, WIDTH)
        positive = (guesses * future(codes)).sum(-1)
        negative = (guesses.reshape(-1, WIDTH) @ codes.reshape(-1, WIDTH)[negative_rows].T).reshape(*counted.shape, -1)
        usable = steps.valid.ravel()[negative_rows] & (future(rows)[..., None] != negative_rows)
        negative = jnp.where(usable, negative, -1e9)
        loss = masked_mean(jnp.logaddexp(positive, jax.nn.logsumexp(negative, -1)) - positive, counted)
        return self.weight * loss, {"cpc/loss": loss, "cpc/accuracy": masked_mean(positive > negative.max(-1), counted)}
