"""A bonus for new observations, which is paid only until the environment's own reward has been found.

A step earns it on its episode's first visit to a cell of the observation space, and less the more often the run has
been there: count-based exploration (Tang et al., 2017), made episodic as by Zhang et al. (2021).

A reward counts as found where the action alone does not explain it, so a constant cost or a cost of effort is none.
A task with dense rewards shows that in its first steps, and never gets a bonus.
"""

from typing import NamedTuple

import numpy as np

from tutelage.core.rollout import Rollout, transitions
from tutelage.guides.guide import Guide, GuideContext, Turn
from tutelage.guides.novelty_cells import CellCoder, Spread
from tutelage.guides.settings import NoveltySettings

FIRST_STEPS = 256
"""The transitions from which the cost of acting is worked out."""
MOST_OPTIONS = 32
SLOTS = 2**16
UNKNOWN_SCALE = 0.003
"""The mean bonus where every reward so far was 0."""
ODD = np.uint64(0x9E3779B97F4A7C15)


class NoveltyState(NamedTuple):
    first_steps: np.ndarray
    """The features of the first transitions' actions, each followed by its reward."""
    filled: np.ndarray
    costs: np.ndarray
    """The linear model from those features to the reward."""
    finds: np.ndarray
    """The rewards that it has not explained."""
    scale: np.ndarray
    spread: Spread
    episodes: np.ndarray
    """The number of each stream's episode."""
    visits: np.ndarray
    """By the hash of a cell, the episodes that have been there."""
    stamps: np.ndarray
    """A hash set of the recent pairs of an episode and a cell."""
    typical: np.ndarray
    """The running mean of the unscaled bonus."""


class Novelty(Guide):
    def __init__(self, settings: NoveltySettings, context: GuideContext) -> None:
        self._settings = settings
        self._actions = context.spaces.action
        self._streams = context.agent.envs
        self._schedule_steps = context.schedule_steps
        self._coder = CellCoder(context.spaces.observation)

    def initial_state(self) -> NoveltyState:
        features = self._features(np.zeros((1, self._actions.size))).shape[1]
        return NoveltyState(
            first_steps=np.zeros((FIRST_STEPS, features + 1)),
            filled=np.array(0),
            costs=np.zeros(features),
            finds=np.array(0),
            scale=np.array(0.0),
            spread=self._coder.initial_spread(),
            episodes=np.zeros(self._streams, np.uint64),
            visits=np.zeros(SLOTS, np.uint16),
            stamps=np.zeros(SLOTS, np.uint16),
            typical=np.array(0.0),
        )

    def annotate(
        self, state: NoveltyState, rollout: Rollout, turn: Turn
    ) -> tuple[NoveltyState, Rollout, dict[str, float]]:
        enough = self._settings.novelty_finds
        if state.finds >= enough:
            return state, rollout, {}
        steps = rollout.steps
        reward, terminal, valid = map(np.asarray, transitions(steps))
        features = self._features(np.asarray(rollout.actions)[valid])
        if state.filled < FIRST_STEPS:
            state = self._with_costs(state, features, reward[valid])
            if state.filled < FIRST_STEPS or state.finds >= enough:
                return state, rollout, {}
        expected = features @ state.costs
        # An ending that stops a running cost is a reward too.
        found = _differs(reward[valid], expected) | (terminal[valid] & (expected < -1e-9))
        state = state._replace(finds=state.finds + found.sum())
        if found.any() and not state.costs.any():
            state = state._replace(scale=np.minimum(state.scale, UNKNOWN_SCALE * abs(reward[valid]).max()))

        state, bonus = self._bonus(state, rollout)
        time_left = np.clip(4 * (1 - turn.steps / self._schedule_steps), 0, 1)
        weight = self._settings.novelty_weight * time_left * max(1 - state.finds / enough, 0)
        rewards = np.array(steps.reward)
        rewards[1:] += weight * state.scale * bonus * (valid & ~terminal)
        metrics = {"novelty/weight": float(weight), "novelty/finds": float(state.finds)}
        return state, rollout._replace(steps=steps._replace(reward=rewards)), metrics

    def _features(self, actions: np.ndarray) -> np.ndarray:
        """Returns what a cost of acting may depend on: a constant, the size of the push, and the options chosen."""
        choices = self._actions.choices
        entries = np.clip(actions[:, len(choices) :].astype(np.float64), *self._actions.limits)
        columns = [np.ones((len(actions), 1)), np.stack([(entries**2).sum(1), abs(entries).sum(1)], 1)]
        if self._actions.options <= MOST_OPTIONS:
            columns += [actions[:, index, None] == np.arange(1, count) for index, count in enumerate(choices)]
        return np.concatenate(columns, 1)

    def _with_costs(self, state: NoveltyState, features: np.ndarray, rewards: np.ndarray) -> NoveltyState:
        """Adds to the first transitions. Once there are enough, it fits their costs and the size of the bonus."""
        rows = np.column_stack([features, rewards])[: FIRST_STEPS - state.filled]
        state.first_steps[state.filled : state.filled + len(rows)] = rows
        state = state._replace(filled=state.filled + len(rows))
        if state.filled < FIRST_STEPS:
            return state
        features, rewards = state.first_steps[:, :-1], state.first_steps[:, -1]
        usual = np.arange(FIRST_STEPS)
        for _ in range(4):  # a lucky find is not to bend the fit
            costs = np.linalg.lstsq(features[usual], rewards[usual])[0]
            usual = np.argsort(abs(rewards - features @ costs), stable=True)[: FIRST_STEPS * 9 // 10]
        expected = features @ costs
        pays_to_survive = expected.mean() > 0
        if pays_to_survive or _differs(rewards, expected)[usual].any():
            return state._replace(finds=np.array(self._settings.novelty_finds))
        # It must outweigh a cost of effort, which teaches an agent to keep still. A constant cost teaches nothing.
        scale = expected.std() + 0.1 * abs(expected.mean())
        return state._replace(costs=costs, scale=np.array(scale or UNKNOWN_SCALE))

    def _bonus(self, state: NoveltyState, rollout: Rollout) -> tuple[NoveltyState, np.ndarray]:
        """Returns the state with a rollout's visits counted, and its new rows' bonuses, whose mean is about 1."""
        steps = rollout.steps
        first, valid = np.asarray(steps.first)[1:], np.asarray(steps.valid)[1:]
        observation = {name: np.asarray(values)[1:][valid] for name, values in steps.observation.items()}
        spread, cells = self._coder(state.spread, observation)
        episodes = state.episodes + first.cumsum(0, np.uint64)
        unique_episodes = episodes * np.uint64(self._streams) + np.arange(self._streams, dtype=np.uint64)
        pairs = _mixed(cells + _mixed(unique_episodes[valid]))
        slots, stamps = pairs % SLOTS, (pairs >> 32).astype(np.uint16)

        is_new = np.zeros(len(pairs), bool)
        is_new[np.unique(pairs, return_index=True)[1]] = True
        is_new &= state.stamps[slots] != stamps
        state.stamps[slots] = stamps
        places = _mixed(cells) % SLOTS
        visited, counts = np.unique(places[is_new], return_counts=True)
        state.visits[visited] = np.minimum(state.visits[visited] + counts, np.iinfo(np.uint16).max)

        bonus = np.zeros(valid.shape)
        bonus[valid] = is_new / np.sqrt(np.maximum(state.visits[places], 1.0)) * ~first[valid]
        rate = min(len(pairs) / 2000, 1.0) if state.typical else 1.0
        typical = state.typical + rate * (bonus.sum() / max(len(pairs), 1) - state.typical)
        state = state._replace(spread=spread, episodes=episodes[-1], typical=typical)
        return state, bonus / max(typical, 0.01)


def _differs(rewards: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return abs(rewards - expected) > 1e-4 * max(abs(expected).max(initial=0), 1e-30)


def _mixed(hashes: np.ndarray) -> np.ndarray:
    product = (hashes ^ hashes >> 29) * ODD
    return product ^ product >> 32
