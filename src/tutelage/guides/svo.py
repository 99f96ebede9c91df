"""Social value orientation: a player cares how its reward compares with its peers' (McKee et al., 2020)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.compiling import repeatable
from tutelage.core.errors import UsageError
from tutelage.core.extras import PEERS
from tutelage.core.rollout import Rollout, Step
from tutelage.core.trees import select
from tutelage.guides.guide import Guide, GuideContext, Turn
from tutelage.guides.settings import SVOSettings
from tutelage.util.spelling import option

NOTHING = 0.01
"""Smoothed rewards far below this count as none."""


class SVOState(NamedTuple):
    """Each stream's smoothed rewards, its own and its peers', and its shaped return so far."""

    own: Array
    peers: Array
    reward: Array
    """The shaped reward of its latest row."""
    total: Array


def angle_utility(reward: Array, own: Array, peers: Array, target: Array, weight: float) -> Array:
    """The reward, less the angle between how smoothed rewards are split and how the player would have them.

    Where nobody gets anything, the peers get nothing, which is the angle 0. Were it no angle at all, a bare commons
    would please everyone.
    """
    miss = abs(jnp.arctan2(peers, own + NOTHING) - target)
    return reward - weight * jnp.minimum(miss, 2 * jnp.pi - miss)


def blend_utility(own: Array, peers: Array, target: Array) -> Array:
    """The ring measure of Liebrand (1984)."""
    return jnp.cos(target) * own + jnp.sin(target) * peers


class SVO(Guide):
    reward_bound = np.inf

    def __init__(self, settings: SVOSettings, context: GuideContext) -> None:
        self._settings = settings
        specs = context.factory.specs
        if len(specs.players) < 2:
            raise UsageError(f"{option('svo')} needs an environment with several players.")
        angles = settings.svo
        role_members = specs.members(specs.players[context.players[0]])
        # The angles are of all players, or else of those in this role.
        named = next((players for players in (tuple(specs.players), role_members) if len(players) == len(angles)), None)
        if named is None and len(angles) > 1:
            example = option("roles", {"NAME.svo": [0, 45]}).replace(", ", ",")  # a shell would split it at the space
            raise UsageError(
                f"{option('svo')} has {len(angles)} angles. Give one, or one for each of {', '.join(specs.players)}; "
                f"or give a role its own, as in {example}."
            )
        chosen = [angles[named.index(player) if named else 0] for player in context.players]
        self._targets = jnp.asarray(np.resize(np.radians(chosen), context.agent.envs))
        self._shape = repeatable(self._shape_rewards)

    def initial_state(self) -> SVOState:
        return SVOState(*jnp.zeros((4, len(self._targets))))

    def annotate(self, state: SVOState, rollout: Rollout, turn: Turn) -> tuple[SVOState, Rollout, dict[str, float]]:
        state, rewards, mean_return = self._shape(state, rollout.steps._replace(observation={}))
        shaped = rollout._replace(steps=rollout.steps._replace(reward=rewards))
        return state, shaped, {"shaped_return": float(mean_return)}

    def _shape_rewards(self, start: SVOState, steps: Step) -> tuple[SVOState, Array, Array]:
        settings = self._settings

        def shape_step(before: SVOState, step: Step) -> tuple[SVOState, SVOState]:
            assert step.extras is not None
            own = before.own + (step.reward - before.own) / settings.svo_smoothing
            peers = before.peers + (step.extras[PEERS] - before.peers) / settings.svo_smoothing
            if settings.svo_rule == "angle":
                reward = angle_utility(step.reward, own, peers, self._targets, settings.svo_weight)
            else:
                # At a true ending, what smoothing would have paid out later is paid at once.
                reward = blend_utility(own, peers, self._targets) * jnp.where(step.terminal, settings.svo_smoothing, 1)
            now = SVOState(own, peers, reward, before.total + reward)
            now = select(step.valid, select(step.first, jax.tree.map(jnp.zeros_like, now), now), before)
            return now, now

        next_steps = jax.tree.map(lambda values: values[1:], steps)
        end, states = jax.lax.scan(shape_step, start, next_steps)
        rewards = jnp.concatenate([start.reward[None], states.reward]) * steps.valid
        return end, rewards, (states.total * next_steps.last).sum() / next_steps.last.sum()
