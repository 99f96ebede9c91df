"""A guide with an auxiliary loss: the agent's features must predict a number in `info` that the agent never sees.

It trains the picture encoder or the memory, so the agent needs one of those. Under an agent with replay, each stored
target keeps the scale that it had when its step was taken.

tutelage train ppo HalfCheetah-v5 --memory gru --guide examples/auxiliary.py:Auxiliary --predict x_position --steps 50k
"""

from typing import NamedTuple

import jax.numpy as jnp

import tutelage
from tutelage.core.settings import Positive, Settings
from tutelage.core.statistics import Moments, masked_mean
from tutelage.nets.layers import Dense


class AuxiliarySettings(Settings):
    predict: str
    """The key of info whose number the features must predict."""
    predict_weight: Positive = 1.0
    """Weight of the auxiliary loss."""


class Auxiliary(tutelage.Guide):
    def __init__(self, settings: AuxiliarySettings, context: tutelage.GuideContext):
        self.extras = {"raw": tutelage.InfoNumber(settings.predict, replayed=False), "target": tutelage.Extra()}
        self.feature_loss = PredictionLoss(settings.predict_weight)

    def initial_state(self):
        """The number's running mean and variance. As the guide's state, they outlast a resume."""
        return Moments.start(1)

    def annotate(self, moments, rollout, turn):
        raw = jnp.asarray(rollout.steps.extras["raw"])
        known = rollout.steps.valid & ~jnp.isnan(raw)
        moments = moments.updated(jnp.nan_to_num(raw[1:]).reshape(-1, 1), known[1:].ravel())
        targets = (raw - moments.mean) / jnp.sqrt(moments.variance + 1e-8)
        return moments, rollout.with_extras({"target": targets}), {"auxiliary/known": float(known.mean())}


class PredictionLoss(NamedTuple):
    weight: float

    def init(self, features, key):
        """The loss's own weights, which the agent optimises with its network's."""
        return Dense(features, 1, key, gain=0.1)

    def __call__(self, head, features, steps, target_encoder):
        targets = steps.extras["target"]
        errors = head(features)[..., 0] - jnp.nan_to_num(targets)
        loss = masked_mean(errors**2, steps.valid & ~jnp.isnan(targets))
        return self.weight * loss, {"loss/auxiliary": loss}
