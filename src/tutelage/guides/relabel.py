"""An episode is an attempt at every task that fits its scene, and its rare successes are replayed more often."""

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.envs.workers.shared_buffer import EXTRA
from tutelage.envs.wrappers.instructions import INSTRUCTION, TASK_REWARDS
from tutelage.guides.guide import Guide, GuideContext
from tutelage.guides.settings import RelabellingSettings
from tutelage.replay.replay_buffer import Sample
from tutelage.replay.ring import Ring
from tutelage.util.text_encoder import sentence_encoder

BY_TASK = EXTRA + TASK_REWARDS


class Relabelling(Guide):
    def __init__(self, settings: RelabellingSettings, context: GuideContext) -> None:
        context.require_replay("--relabel")
        instructions = context.factory.env_info.instructions
        part = next((its for its in context.spaces.observation.parts if its.path == (INSTRUCTION,)), None)
        if not (instructions and part):
            raise UsageError("--relabel needs an environment with `instructions`, and a --text-encoder for them.")
        self._name, self._boost = part.name, settings.relabel_boost
        self._counts = np.array([len(values) for values in instructions.values()])
        self._starts = self._counts.cumsum() - self._counts
        values = [value for its in instructions.values() for value in its]
        if part.encoder:
            sentence_encoder(part.encoder[0]).prepare(values)
        self._table = np.zeros((len(values), *part.shape), part.stored_dtype)
        for number, value in enumerate(values):
            part.write({INSTRUCTION: value}, self._table[number, ...])
        self.sample_weight = self._sample_weight

    def _sample_weight(self, ring: Ring, places: np.ndarray) -> np.ndarray:
        """Preloaded steps may have no rewards by task, or fit only tasks that this run leaves out."""
        rewards = ring.field(BY_TASK, places + ring.streams)
        return np.where(np.isnan(rewards).all(1), 1.0, self._chances(rewards).sum(1))

    def _chances(self, rewards: np.ndarray) -> np.ndarray:
        """For each task, such that a step at which none paid has 1 in all."""
        fits = ~np.isnan(rewards) & (self._counts > 0)
        boosts = np.where(fits, 1 + (self._boost - 1) * rewards.clip(0, 1), 0.0)
        return boosts / np.maximum(fits.sum(1, keepdims=True), 1)

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        rows, windows = sample.rows, np.arange(len(sample.rows))
        rewards = rows[BY_TASK][:, sample.anchor + 1]
        sums = self._chances(rewards).cumsum(1)
        tasks = (sums > generator.random((len(rows), 1)) * sums[:, -1:]).argmax(1)
        known = sums[:, -1] > 0
        boosts = 1 + (self._boost - 1) * rewards[windows, tasks].clip(0, 1)
        sample.weights[known] *= (sums[:, -1] / boosts)[known]

        phrased = self._starts[tasks] + generator.integers(np.maximum(self._counts[tasks], 1))
        changed = sample.own_episode() & known[:, None]
        rows[self._name][changed] = self._table[phrased[np.nonzero(changed)[0]]]
        sample.forget_extras(changed)
        paid = changed & sample.paid()
        rows["reward"][paid] = np.nan_to_num(rows[BY_TASK][windows, :, tasks][paid])
