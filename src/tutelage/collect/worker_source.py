"""Collecting from Gymnasium and PettingZoo environments."""

import logging
from collections.abc import Mapping

import numpy as np

from tutelage.collect.action_log import LONGEST_EPISODE, ActionLog
from tutelage.collect.pool import Pool
from tutelage.collect.source import Collected, PolicyMapping, Seeds, as_columns
from tutelage.collect.stepping import step_rows
from tutelage.collect.streams import ActingRow, Streams, TurnStreams
from tutelage.core.acting import Actor, Weights
from tutelage.core.keys import for_group
from tutelage.core.rollout import Array
from tutelage.core.trees import Arrays, from_arrays, prefixed, to_arrays, under
from tutelage.envs.study import attributes
from tutelage.envs.workers.shared_buffer import copy_dtype
from tutelage.util import interrupts

logger = logging.getLogger(__name__)


class WorkerSource:
    """The source for an ordinary environment: workers step the copies, and the parent acts on all at once."""

    def __init__(self, pool: Pool, policy_mapping: PolicyMapping, has_gaps: bool) -> None:
        self.pool = pool
        specs = self._specs = pool.worker_config.specs
        self._dtype = copy_dtype(specs)
        kind = TurnStreams if has_gaps else Streams
        groups = {name: group for name, group in policy_mapping.items() if group.actor or not specs.is_game}
        self.streams = {name: kind(specs, group, pool.copies) for name, group in groups.items()}
        # A user's agent or a teacher might let one stream's observation bear on another's action.
        actors = [streams.actor for streams in self.streams.values() if streams.actor]
        self._in_lockstep = not all(isinstance(actor, Actor) and actor.identity for actor in actors)
        self.start(Seeds(0))

    @property
    def latest(self) -> np.ndarray:
        """Each copy's latest record."""
        return self._latest.view(self._dtype)[:, 0]

    def start(self, seeds: Seeds) -> None:
        copies = self.pool.copies
        self._seeds = seeds
        self._playing = np.arange(copies)
        self._kept: dict[int, attributes.Kept] = {}
        self._action_log = ActionLog(copies, self._specs.action_size)
        self._memory = {name: streams.initial_memory() for name, streams in self.streams.items()}
        # Starting from a row of padding makes the first reset no different from one after a fault.
        self._latest = np.zeros((copies, self._dtype.itemsize), np.uint8)
        self.pool.assign(seeds, self._playing)

    def collect(self, weights: Mapping[str, Weights], keys: Array) -> Collected:
        raw = np.zeros((len(keys) + 1, *self._latest.shape), np.uint8)
        raw[0] = self._latest
        records = raw.view(self._dtype)[..., 0]
        actions = np.zeros((len(keys), self.pool.copies, self._specs.action_size), np.float32)
        memory = dict(self._memory)
        restarts = self.pool.restarts
        acting = []
        for number, (name, streams) in enumerate(self.streams.items()):
            if streams.actor:
                streams.begin_rollout(len(keys))
                acting.append((name, streams, for_group(keys, number)))

        def act(row: int, copies: np.ndarray | None) -> None:
            for name, streams, own_keys in acting:
                step = ActingRow(row, records[row], own_keys[row], actions[row], copies)
                memory[name] = streams.act(weights.get(name), memory[name], step)

        with interrupts.allowed():
            episodes, seconds = step_rows(self.pool, act, actions, raw[1:], self._in_lockstep)

        rollouts = {}
        for name, streams in self.streams.items():
            rollouts[name], memory[name] = streams.rollout(records, actions, self._memory[name], memory[name])
        calls = int(records["calls"][1:].sum())
        self._uncommitted = raw, actions, memory
        return Collected(rollouts, as_columns(episodes), calls, self.pool.restarts - restarts, seconds)

    def commit(self) -> None:
        raw, actions, self._memory = self._uncommitted
        self._latest = raw[-1].copy()
        self._playing = self.pool.playing.copy()
        self._kept = dict(self.pool.kept)
        if not self.pool.worker_config.is_vector:
            self._action_log.add(actions, raw[1:].view(self._dtype)[..., 0])

    def snapshot(self) -> Arrays:
        arrays: Arrays = {"latest": self._latest, "playing": self._playing, "kept": attributes.as_bytes(self._kept)}
        return arrays | prefixed("memory", to_arrays(self._memory)) | prefixed("journal", self._action_log.snapshot())

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._latest, self._playing = snapshot["latest"], snapshot["playing"].copy()
        self._memory = from_arrays(self._memory, under("memory", snapshot))
        self._action_log.restore(under("journal", snapshot))
        too_long = self._action_log.too_long()
        playing = self._playing.copy()
        playing[slice(None) if self.pool.worker_config.is_vector else too_long] += self.pool.copies
        self.pool.assign(self._seeds, playing)
        self._kept = attributes.from_bytes(snapshot["kept"]) if "kept" in snapshot else {}
        self._warn_of_lost_attributes("kept" in snapshot)
        with interrupts.allowed():
            self.pool.restore(self._kept)
            lost = self.pool.replay_actions(self._action_log.episodes())
        lost |= dict.fromkeys(too_long, f"its episode was longer than the {LONGEST_EPISODE:,} steps that are kept")
        if lost:
            logger.warning(
                "The environment did not repeat itself, so the run will differ from an unbroken one. "
                "Copies that start a new episode: %s. For copy %d, %s.",
                ", ".join(map(str, sorted(lost))),
                *min(lost.items()),
            )

    def close(self) -> None:
        self.pool.close()

    def _warn_of_lost_attributes(self, were_kept: bool) -> None:
        lost = {name for kept in self._kept.values() for name in kept.lost}
        if not were_kept:  # format 1 kept no attributes
            lost |= self.pool.worker_config.habits.carried
        if lost:
            logger.warning(
                "The checkpoint does not hold the environment's %s, which thus starts anew. To keep what is large or "
                "not plain, give it the methods state_dict() and load_state_dict(state).",
                ", ".join(sorted({name.rpartition(".")[2] for name in lost})),
            )
