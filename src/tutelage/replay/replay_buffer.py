"""Experience replay: windows of stored rows, sampled uniformly or by priority."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from tutelage.core.acting import Actor, ActorMemory
from tutelage.core.errors import UsageError
from tutelage.core.extras import EnvExtra, Extras
from tutelage.core.rollout import Rollout
from tutelage.core.settings import ReplaySettings
from tutelage.core.trees import Arrays
from tutelage.envs.workers.shared_buffer import EXTRA, as_steps
from tutelage.replay.buffer import Buffer, ChunkStore
from tutelage.replay.priorities import SumTree
from tutelage.replay.ring import Ring
from tutelage.replay.rows import as_rows, mark_usable
from tutelage.util.spelling import option

# Prioritised replay, with the exponents of Schaul et al. (2016).
PRIORITY_EXPONENT = 0.6
FIRST_BETA = 0.4
SMALLEST_ERROR = 1e-4
LARGEST_CALL_BYTES = 2**27
CANDIDATES = 8
"""The candidates that are sampled for each transition that is then chosen by a guide's `sample_weight`."""


class Sample(NamedTuple):
    """Windows on their way to the agent. Guides may rewrite `rows`."""

    rows: np.ndarray
    """The rows, shaped (window, row). Those before `anchor` are context: earlier frames, and memory's burn-in."""
    frames: int
    """How many of those are earlier frames."""
    anchor: int
    places: np.ndarray
    """Where each window's anchor is in the ring."""
    ring: Ring
    weights: np.ndarray
    """How much each window counts. Guides with a `sample_weight` may scale these."""
    extras: Extras

    def own_episode(self) -> np.ndarray:
        """Returns which rows belong to the episode of their window's anchor. A window may reach into others."""
        ahead = np.arange(self.rows.shape[1]) - self.anchor
        same = (ahead <= self.ring.rows_left(self.places)[:, None]) & (ahead >= -self.rows["age"][:, self.anchor, None])
        return same | ((ahead + self.anchor < self.frames) & same[:, self.frames, None])

    def has_reward(self) -> np.ndarray:
        """Returns which rows have a reward that counts."""
        return (np.arange(self.rows.shape[1]) >= self.frames) & ~self.rows["first"]

    def forget_extras(self, where: np.ndarray) -> None:
        """Blanks what guides and the agent made of some rows, whose observation has since been rewritten."""
        for name, extra in self.extras.items():
            if not isinstance(extra, EnvExtra):
                self.rows[EXTRA + name][where] = 0


SampleWeight = Callable[[Ring, np.ndarray], np.ndarray]
"""How much more often than usual to sample the transitions at some places. Their weights undo the bias."""


class Transform(Protocol):
    """What the replay buffer needs of a guide."""

    sample_weight: SampleWeight | None

    def transform(self, sample: Sample, generator: np.random.Generator) -> None: ...


class ReplayBuffer(Buffer):
    """The replay buffer of off-policy agents, which gives stacks of minibatches at the replay ratio."""

    settings: ReplaySettings
    stacks = True

    def __init__(self, actor: Actor, extras: Extras, seed: int, guides: Sequence[Transform] = ()) -> None:
        super().__init__(actor, extras)
        settings = self.settings
        self._seed = seed
        self._guides = guides
        self._sample_weights = [guide.sample_weight for guide in guides if guide.sample_weight]
        self._weighted = settings.prioritized or bool(self._sample_weights)
        self._frames = settings.frame_stack - 1
        burn_in, length, ahead = settings.window
        self._offsets = np.arange(-self._frames - burn_in, length + ahead)
        self._anchor = self._frames + burn_in
        self._windows = max(settings.batch_size // length, 1)
        if settings.replay_size < settings.envs * (settings.rollout_steps + 1):
            size = option("replay_size", settings.replay_size)
            raise UsageError(f"{size} cannot hold one rollout of all the {option('envs')}.")

        fitting = LARGEST_CALL_BYTES // (self._windows * len(self._offsets) * self._dtype.itemsize)
        each_turn = settings.updates_per_step * settings.envs * settings.rollout_steps
        self._updates_per_call = max(min(int(each_turn), fitting), 1)
        self._transitions = self._calls = 0
        self._owed = 0.0
        self._top_priority = 1.0
        self._sampled_places = np.zeros(0, np.int64)

    @functools.cached_property
    def ring(self) -> Ring:
        """The stored rows. It is made on first use, which comes after the check that it fits."""
        return Ring(self._dtype, self.settings.replay_size, self.settings.envs, len(self._offsets))

    @functools.cached_property
    def _tree(self) -> SumTree | None:
        return SumTree(len(self.ring.flat)) if self.settings.prioritized else None

    def example(self) -> Rollout:
        one = self._shapes(len(self._offsets) - self._frames - 1, self._windows)
        weights = jax.ShapeDtypeStruct((self._windows,), np.float32) if self._weighted else None
        one = one._replace(memory=ActorMemory(one.memory.frames, None), weights=weights)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((self._updates_per_call, *x.shape), x.dtype), one)

    def memory_needs(self, steps: int) -> dict[str, int]:
        row_bytes = self._dtype.itemsize + (9 if self.settings.prioritized else 0)
        purpose = f"replay (lower {option('replay_size')})"
        return super().memory_needs(steps) | {purpose: self.settings.replay_size * row_bytes}

    def add(self, rollout: Rollout, steps: int) -> None:
        if self._owed >= self._updates_per_call:  # there was nothing to sample for these
            self._owed %= self._updates_per_call
        self._store(as_rows(rollout, self._dtype))
        if self._transitions >= max(self.settings.warmup_steps, 1):
            self._owed += steps * self.settings.updates_per_step

    def due(self, progress: float) -> Rollout | None:
        return self._sample(progress) if self._owed >= self._updates_per_call else None

    def learnt(self, errors: np.ndarray | None) -> None:
        self._owed -= self._updates_per_call
        self._calls += 1
        if self._tree and errors is not None:
            priorities = ((np.asarray(errors).ravel() + SMALLEST_ERROR) ** PRIORITY_EXPONENT).astype(np.float32)
            self._tree.set(self._sampled_places, priorities)
            # New rows get a priority as high as the recent highest. The highest ever would soon drown the rest.
            self._top_priority = max(0.99 * self._top_priority, float(priorities.max()))

    def preload(self, rows: np.ndarray) -> None:
        """Deals one long stream of rows out to the ring's streams, each piece with the context that it needs.

        Wherever one row does not follow from the valid row before it, it must be marked `first`.
        """
        streams = self.settings.envs
        given = rows[rows["valid"]]
        if len(given) > self.settings.replay_size:
            preload, size = option("preload"), option("replay_size")
            raise UsageError(f"{preload} has {len(given):,} rows, which is more than {size} holds.")
        rows = np.zeros(len(given), self._dtype)
        for name, extra in self.extras.items():
            rows[EXTRA + name] = extra.missing
        rows[list(given.dtype.names)] = given
        share = -(-len(rows) // streams)
        pieces = np.zeros((self._frames + share + 2, streams), self._dtype)
        for stream in range(streams):
            start = stream * share
            context = min(self._frames, start)
            piece = rows[start - context : start + share + 1]
            pieces[self._frames - context :][: len(piece), stream] = piece
        pieces["valid"][: self._frames] = False
        mark_usable(pieces)
        self._store(pieces)

    def snapshot(self, chunks: ChunkStore) -> Arrays:
        counts = {"transitions": self._transitions, "draws": self._calls, "owed": self._owed, "top": self._top_priority}
        arrays = {name: np.array(count) for name, count in counts.items()} | self.ring.snapshot(chunks)
        if self._tree:
            arrays["priorities"] = self._tree.leaves[: (self.ring.head + 1) * self.ring.streams].astype(np.float32)
        return arrays

    def restore(self, snapshot: Mapping[str, np.ndarray], chunks: ChunkStore) -> None:
        self._transitions, self._calls = int(snapshot["transitions"]), int(snapshot["draws"])
        self._owed, self._top_priority = float(snapshot["owed"]), float(snapshot["top"])
        self.ring.restore(snapshot, chunks)
        if self._tree:
            usable = np.flatnonzero(self.ring.flat["usable"][: len(snapshot["priorities"])])
            self._tree.set(usable, snapshot["priorities"][usable])

    def _store(self, rows: np.ndarray) -> None:
        times = self.ring.append(rows)
        self._transitions += int(np.count_nonzero(rows["usable"]))
        if self._tree:
            places = (times[:, None] * self.ring.streams + np.arange(self.ring.streams)).ravel()
            self._tree.set(places, self.ring.field("usable", places) * np.float32(self._top_priority))

    def _sample(self, progress: float) -> Rollout | None:
        generator = np.random.default_rng([self._seed, self._calls])
        shape = (self._updates_per_call, self._windows)
        places, weights = self._weighted_places(generator, shape[0] * shape[1])
        self._sampled_places = places
        if not len(places):
            return None
        if self._tree:
            beta = FIRST_BETA + (1 - FIRST_BETA) * min(progress, 1.0)
            weights *= self._tree.leaves[places] ** -beta

        wanted = places[:, None] + self._offsets * self.ring.streams
        if self._frames:  # an episode's first frame stands in for those before it
            start = wanted[:, self._frames, None]
            back = np.minimum(np.arange(self._frames, 0, -1), self.ring.field("age", start))
            wanted[:, : self._frames] = start - back * self.ring.streams
        rows = self.ring.take(wanted)
        sample = Sample(rows, self._frames, self._anchor, places, self.ring, weights, self.extras)
        for guide in self._guides:
            guide.transform(sample, generator)

        rows = rows.reshape(*shape, -1)
        parts = self.spaces.observation.parts if self._frames else []
        frames = {part.name: rows[part.name][:, :, : self._frames] for part in parts}
        windows = rows[:, :, self._frames :].swapaxes(1, 2)
        weights = weights.reshape(shape)
        shares = (weights / weights.mean(1, keepdims=True)).astype(np.float32) if self._weighted else None
        return Rollout(as_steps(windows, self.spaces), windows["action"][:, :-1], ActorMemory(frames, None), shares)

    def _weighted_places(self, generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns sampled places, with the importance weights that undo the bias of the guides' `sample_weight`."""
        places = self._sample_places(generator, count * (CANDIDATES if self._sample_weights else 1))
        if not self._sample_weights:
            return places, np.ones(len(places))
        odds = np.prod([sample_weight(self.ring, places) for sample_weight in self._sample_weights], 0, np.float64)
        chosen = generator.choice(len(places), count, p=odds / odds.sum()) if odds.any() else np.zeros(0, int)
        return places[chosen], 1 / odds[chosen]

    def _sample_places(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Returns places at which transitions start, or none if the ring holds none."""
        ring = self.ring
        places = np.zeros(0, np.int64)
        for _ in range(100):
            if self._tree:
                sampled = self._tree.find(generator.random(count))
            else:
                sampled = generator.integers(ring.oldest * ring.streams, ring.head * ring.streams, 2 * count)
            places = np.concatenate([places, sampled[ring.field("usable", sampled)]])
            if len(places) >= count:
                break
        return np.resize(places, count) % len(ring.flat) if len(places) else places
