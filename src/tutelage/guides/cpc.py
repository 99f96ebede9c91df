"""Contrastive predictive coding (van den Oord et al., 2018): memory must tell what comes next from what does not."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.errors import UsageError
from tutelage.core.guidance import Encode, Term
from tutelage.core.rollout import Step
from tutelage.core.statistics import masked_mean
from tutelage.guides.guide import Guide, GuideContext
from tutelage.guides.settings import ContrastiveSettings
from tutelage.nets.layers import Dense
from tutelage.util.spelling import option

WIDTH = 32
MOST_NEGATIVES = 64


class CPCHeads(NamedTuple):
    guesses: Dense
    """From memory's output, a guess for each distance ahead."""
    codes: Dense
    """From the encoder's features, what is guessed at."""


class Contrastive(Guide):
    def __init__(self, settings: ContrastiveSettings, context: GuideContext) -> None:
        if context.agent.memory == "none":
            raise UsageError("--cpc trains an agent's memory, so it needs --memory gru or --memory lstm.")
        length, setting = context.agent.unbroken_steps
        if settings.cpc_steps >= length:
            raise UsageError(
                f"--cpc-steps {settings.cpc_steps} must be less than {option(setting)}, which is {length}."
            )
        self.feature_loss = PredictionLoss(context.agent.memory_size, settings.cpc_steps, settings.cpc_weight)


class PredictionLoss(NamedTuple):
    memory_size: int
    ahead: int
    weight: float

    def init(self, features: int, key: Array) -> CPCHeads:
        guess_key, code_key = jax.random.split(key)
        guesses = Dense(self.memory_size, self.ahead * WIDTH, guess_key, gain=0.1)
        return CPCHeads(guesses, Dense(features - self.memory_size, WIDTH, code_key, gain=1.0))

    def __call__(self, weights: CPCHeads, features: Array, steps: Step, encode_slowly: Encode | None) -> Term:
        """InfoNCE from every step to each of the next few in its episode, against rows spread over the batch."""
        encoded, remembered = jnp.split(features, [features.shape[-1] - self.memory_size], -1)
        codes = jax.nn.standardize(weights.codes(encoded))
        rows = jnp.arange(steps.valid.size).reshape(steps.valid.shape)
        negatives = jnp.linspace(0, rows.size - 1, min(MOST_NEGATIVES, rows.size)).astype(int)

        def later(values: Array) -> Array:
            """Shaped (time, stream, distance, ...)."""
            padded = jnp.pad(values, [(0, self.ahead)] + [(0, 0)] * (values.ndim - 1))
            return jnp.stack([padded[distance:][: len(values)] for distance in range(1, self.ahead + 1)], 2)

        counted = steps.valid[..., None] & (jnp.cumsum(~later(steps.valid & ~steps.first), 2) == 0)
        guesses = weights.guesses(remembered).reshape(*counted.shape, WIDTH)
        right = (guesses * later(codes)).sum(-1)
        wrong = (guesses.reshape(-1, WIDTH) @ codes.reshape(-1, WIDTH)[negatives].T).reshape(*counted.shape, -1)
        wrong = jnp.where(steps.valid.ravel()[negatives] & (later(rows)[..., None] != negatives), wrong, -1e9)
        loss = masked_mean(jnp.logaddexp(right, jax.nn.logsumexp(wrong, -1)) - right, counted)
        return self.weight * loss, {"cpc/loss": loss, "cpc/accuracy": masked_mean(right > wrong.max(-1), counted)}
