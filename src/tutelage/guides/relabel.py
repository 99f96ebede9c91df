"""Task relabelling: an episode is replayed as an attempt at any task that fits its scene, its successes more often."""

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.envs.workers.shared_buffer import EXTRA
from tutelage.envs.wrappers.instructions import INSTRUCTION, TASK_REWARDS
from tutelage.guides.guide import Guide, GuideContext
from tutelage.guides.settings import RelabellingSettings
from tutelage.replay.replay_buffer import Sample
from tutelage.replay.ring import Ring
from tutelage.util.spelling import option
from tutelage.util.text_encoder import sentence_encoder

BY_TASK = EXTRA + TASK_REWARDS


class Relabelling(Guide):
    def __init__(self, settings: RelabellingSettings, context: GuideContext) -> None:
        relabel = option("relabel")
        context.require_replay(relabel)
        instructions = context.factory.env_info.instructions
        part = next((part for part in context.spaces.observation.parts if part.path == (INSTRUCTION,)), None)
        if not (instructions and part):
            encoder = option("text_encoder")
            raise UsageError(f"{relabel} needs an environment with `instructions`, and a {encoder} for them.")
        self._name = part.name
        self._boost = settings.relabel_boost
        self._counts = np.array([len(phrasings) for phrasings in instructions.values()])
        self._starts = self._counts.cumsum() - self._counts
        values = [value for phrasings in instructions.values() for value in phrasings]
        if part.encoder:
            sentence_encoder(part.encoder[0]).prepare(values)
        self._encoded = np.zeros((len(values), *part.shape), part.stored_dtype)
        for number, value in enumerate(values):
            part.write({INSTRUCTION: value}, self._encoded[number, ...])
        self.sample_weight = self._sample_weight

    def _sample_weight(self, ring: Ring, places: np.ndarray) -> np.ndarray:
        # Preloaded steps may have no rewards by task, or fit only tasks that this run leaves out.
        rewards = ring.field(BY_TASK, places + ring.streams)
        return np.where(np.isnan(rewards).all(1), 1.0, self._task_weights(rewards).sum(1))

    def _task_weights(self, rewards: np.ndarray) -> np.ndarray:
        """Returns each task's sampling weight. They add up to 1 at a step where no task paid."""
        fits = ~np.isnan(rewards) & (self._counts > 0)
        boosts = np.where(fits, 1 + (self._boost - 1) * rewards.clip(0, 1), 0.0)
        return boosts / np.maximum(fits.sum(1, keepdims=True), 1)

    def transform(self, sample: Sample, generator: np.random.Generator) -> None:
        rows = sample.rows
        windows = np.arange(len(rows))
        rewards = rows[BY_TASK][:, sample.anchor + 1]
        cumulative = self._task_weights(rewards).cumsum(1)
        tasks = (cumulative > generator.random((len(rows), 1)) * cumulative[:, -1:]).argmax(1)
        known = cumulative[:, -1] > 0
        boosts = 1 + (self._boost - 1) * rewards[windows, tasks].clip(0, 1)
        sample.weights[known] *= (cumulative[:, -1] / boosts)[known]

        phrasings = self._starts[tasks] + generator.integers(np.maximum(self._counts[tasks], 1))
        changed = sample.own_episode() & known[:, None]
        rows[self._name][changed] = self._encoded[phrasings[np.nonzero(changed)[0]]]
        sample.forget_extras(changed)
        paid = changed & sample.has_reward()
        rows["reward"][paid] = np.nan_to_num(rows[BY_TASK][windows, :, tasks][paid])
