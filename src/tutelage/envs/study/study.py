"""A short study of an environment, which finds its habits and the scale of its observations.

Two copies play the same few episodes with random actions. One that does not repeat an episode, given its seed and
actions again, either has randomness of its own or remembers the episodes before. The other copy tells which.
"""

import contextlib
import enum
import hashlib
import io
import itertools
import logging
import math
import pickle
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tutelage.core.errors import UsageError
from tutelage.core.roles import PlayerSpecs
from tutelage.envs.faults import Fault
from tutelage.envs.probe import Prober
from tutelage.envs.runners.games import RewardsDisagreeError
from tutelage.envs.runners.runner import EnvRunner
from tutelage.envs.study import attributes, plain
from tutelage.envs.study.bytecode import is_users, references_of
from tutelage.envs.study.habits import Habits
from tutelage.envs.study.pace import CallTimer, pace
from tutelage.envs.study.randomness import global_states
from tutelage.envs.study.scales import Samples
from tutelage.envs.workers.service import Service
from tutelage.envs.workers.shared_buffer import copy_dtype
from tutelage.envs.workers.worker_envs import RUNNERS
from tutelage.worlds.world import Simulation

logger = logging.getLogger(__name__)

LENGTHS = (100, 3, 0)
"""The most steps of an episode. An environment that fails is tried again with fewer."""
USUAL_SECONDS, USUAL_STEPS, MOST_SECONDS = 0.05, 12, 1.0
"""An episode's budget: the usual time once it has had the usual steps, and the most time in any case."""
OTHER_SEEDS = 2
LARGEST_DIGESTED = 2**24
LIBRARIES = ("gymnasium", "pettingzoo", "tutelage")
"""The libraries whose classes are trusted to keep only what the study sees them keep."""

Digests = dict[str, bytes]


class StudyResult(NamedTuple):
    habits: Habits = Habits()
    origins: Mapping[str, Mapping[str, np.ndarray]] = {}
    """The origins that observations are stored relative to, by role and part, for those that need one."""
    problem: str = ""
    """What makes the environment unfit to be used."""
    step_seconds: float = math.inf
    """The median time of a step, with its share of a reset."""
    busy_share: float = 1.0
    """How much of that time the process was running, and not waiting."""
    fault: Fault | None = None
    """The first fault that the study met."""


class StudiedEpisode(NamedTuple):
    seed: int
    actions: list[np.ndarray]
    checksums: list[int]
    started: Digests
    """The digests of the attributes after `reset`."""


def study(service: Service, specs: PlayerSpecs, alone: bool, name: str) -> StudyResult:
    """Studies an environment in a service that runs a `StudyProber`. With `alone`, two copies never exist at once."""
    fault = None
    for seed, length in enumerate(LENGTHS):
        found = service.attempt("study", specs, 10 * seed, length, alone)
        if not isinstance(found, Fault):
            if found.problem:
                raise UsageError(f"{name} cannot be used: {found.problem}.")
            return found._replace(fault=fault)
        fault = fault or found
        logger.warning("%s failed %s while it was studied: %s", name, found.place, found.cause)
    unknown = "It failed whenever it was studied, so whatever it keeps between episodes will not outlast a resume."
    return StudyResult(Habits(warnings=(unknown,)), fault=fault)


class StudyProber(Prober):
    """Carries out the study inside a worker."""

    def study(self, specs: PlayerSpecs, seed: int, length: int, alone: bool) -> StudyResult:
        if self.env is not None and isinstance(self.env.unwrapped, Simulation) and not self.env_config.wrappers:
            return StudyResult()
        self.close()
        self._step_timer, self._reset_timer = CallTimer(), CallTimer()
        self._specs, self._seed, self._length, self._alone = specs, seed, length, alone
        try:
            found = self._study(Habits())
            if found.habits.generators:
                found = self._study(Habits(found.habits.generators))
            if found.habits.walks or not found.habits.repeats:
                seeded = self._study(Habits(found.habits.generators, reseeded=True))
                if (seeded.habits.repeats, not seeded.habits.walks) > (found.habits.repeats, not found.habits.walks):
                    return seeded
        except (RewardsDisagreeError, UnfitError) as error:
            return StudyResult(problem=str(error))
        return found

    def _study(self, remedies: Habits) -> StudyResult:
        """Returns the habits that are left to find when copies are run with these remedies."""
        samples = Samples(self._specs)
        states_before = global_states()
        with self._runner(remedies) as runner:
            first = self._play(runner, self._seed, samples)
            env = runner.env.unwrapped
            references = references_of(map(type, attributes.holders_in(runner.env).values()))
            variables = _variable_digests(references.variables)
            ended = _attribute_digests(runner.env)

            again = self._replay(runner, first)
            others = [self._play(runner, self._seed + 1 + number, samples) for number in range(OTHER_SEEDS)]
            last = self._replay(runner, first)
            follows_seed = first.checksums == again.checksums == last.checksums
            changed_variables = _differing(variables, _variable_digests(references.variables))
            holders, state = attributes.holders_in(runner.env), _attribute_values(runner.env)
            disturbed = follows_seed and not self._alone and self._is_disturbed(runner, first, remedies)

        with self._runner(remedies) as twin:
            twin_first = self._replay(twin, first)
            per_instance = _differing(first.started, twin_first.started)
            per_instance |= _differing(ended, _attribute_digests(twin.env))
            is_one_object = twin.env.unwrapped is env
            twin.reset(self._seed)
            twin.reset(self._seed)
            moving_call: Any = "reset" if self._replay(twin, first).checksums != again.checksums else "step"

        per_instance = {name for name in per_instance if not (is_one_object or name.endswith(attributes.STATE_DICT))}
        carried = (_differing(first.started, again.started) | _differing(first.started, last.started)) - per_instance
        moved = _differing(first.started, ended).union(*(_differing(first.started, other.started) for other in others))
        repeats = twin_first.checksums == first.checksums
        walks = not follows_seed and bool(repeats or carried or changed_variables)
        shared = is_one_object or disturbed or (walks and bool(changed_variables))
        watched = [path for path, holder in holders.items() if _is_watched(path, holder, carried)]
        unsaved = _unsaved(state, carried, holders) | changed_variables
        if walks:  # how far an iterator has got cannot always be seen
            unsaved |= _unsaved(state, {name for name, value in state.items() if isinstance(value, Iterator)}, holders)
        if walks and not (carried or unsaved):
            unsaved = {"something other than plain attributes"}
        drawn = {name for name, now in global_states().items() if states_before.get(name, now) != now}
        habits = remedies._replace(
            generators=tuple(sorted({*remedies.generators, *references.generators, *drawn})),
            walks=moving_call if walks else "",
            shared=shared,
            repeats=repeats or (walks and shared),
            holders=tuple(watched),
            per_episode=frozenset(moved - carried),
            per_instance=frozenset(per_instance),
            carried=frozenset(name for name in carried if _is_plain(state.get(name))),
            unsaved=() if any(map(attributes.saves_itself, holders.values())) else tuple(sorted(unsaved)),
            warnings=tuple(samples.warnings() if is_users(type(env)) else ()),
        )
        return StudyResult(habits, samples.origins(), samples.problem(), *pace(self._step_timer, self._reset_timer))

    @contextlib.contextmanager
    def _runner(self, habits: Habits) -> Iterator[EnvRunner]:
        record = np.zeros(1, copy_dtype(self._specs))
        runner = RUNNERS[self._specs.kind](0, self.env_config, self._specs, record, self.heartbeat, np.inf, habits)
        try:
            yield runner
        finally:
            beat = self.heartbeat.read()  # which says where any fault came from
            runner.close()
            self.heartbeat.mark(*beat)

    def _play(self, runner: EnvRunner, seed: int, samples: Samples) -> StudiedEpisode:
        with self._reset_timer if runner.env else contextlib.nullcontext():
            runner.reset(seed)
        episode = StudiedEpisode(seed, [], [runner.checksum], _attribute_digests(runner.env))
        generator = np.random.default_rng(seed)
        started = time.monotonic()
        samples.add(runner)
        while runner.running and (steps := len(episode.actions)) < self._length:
            if steps > 1 and time.monotonic() - started > (USUAL_SECONDS if steps >= USUAL_STEPS else MOST_SECONDS):
                break
            episode.actions.append(runner.random_action(generator))
            with self._step_timer:
                runner.take(episode.actions[-1])
            episode.checksums.append(runner.checksum)
            samples.add(runner)
        return episode

    def _replay(self, runner: EnvRunner, episode: StudiedEpisode, beside: EnvRunner | None = None) -> StudiedEpisode:
        """Takes an episode's seed and actions again, for as long as they are allowed. A copy `beside` it plays too."""
        runner.reset(episode.seed)
        replayed = episode._replace(checksums=[runner.checksum], started=_attribute_digests(runner.env))
        generator = np.random.default_rng(episode.seed + 1)
        for step, action in enumerate(episode.actions):
            if beside:
                if step == 0 or not beside.running:
                    beside.reset(episode.seed + 1 + step)
                beside.take(beside.random_action(generator))
            if not (runner.running and runner.allows(action)):
                break
            runner.take(action)
            replayed.checksums.append(runner.checksum)
        return replayed

    def _is_disturbed(self, runner: EnvRunner, episode: StudiedEpisode, habits: Habits) -> bool:
        with self._runner(habits) as other:
            try:
                other.reset(episode.seed + 1)
            except Exception:  # there can be only one, which training says if it needs more
                return False
            try:
                return self._replay(runner, episode, beside=other).checksums != episode.checksums
            except Exception:  # unless the episode fails by itself too, which is then raised here
                self._replay(runner, episode)
                return True


class UnfitError(UsageError):
    """The environment cannot be used at all."""


def _is_watched(path: str, holder: Any, carried: set[str]) -> bool:
    if any(name.rpartition(".")[0] == path for name in carried):
        return True
    if isinstance(holder, attributes.ENVS):
        return type(holder).__module__.partition(".")[0] not in LIBRARIES
    return is_users(type(holder))


def _unsaved(state: Mapping[str, Any], carried: set[str], holders: Mapping[str, Any]) -> set[str]:
    """Returns the attributes that outlast an episode but cannot be kept."""
    for name, value in state.items():
        if name.endswith(attributes.STATE_DICT):
            try:
                plain.encoded(value)
            except plain.NotPlainError as error:
                raise UnfitError(f"state_dict must return numbers, text, arrays and containers, but {error}") from None
    unsaved = [name.rpartition(".") for name in carried if not _is_plain(state.get(name))]
    return {f"{type(holders.get(path)).__name__}.{name}" for path, _, name in unsaved}


def _is_plain(value: Any) -> bool:
    try:
        plain.encoded(value)
    except plain.NotPlainError:
        return False
    return len(pickle.dumps(value)) <= attributes.LARGEST_CARRIED


def _attribute_values(env: Any) -> dict[str, Any]:
    """Returns the plain attributes of all objects in an environment, and the others of the user's own objects."""
    values: dict[str, Any] = {}
    for path, holder in attributes.holders_in(env).items():
        counts = _may_be_state if is_users(type(holder)) else _looks_plain
        for name, value in attributes.state_of(holder).items():
            if counts(value) or name == attributes.STATE_DICT:
                values[f"{path}.{name}"] = value
    return values


def _may_be_state(value: Any) -> bool:
    return value is not None and isinstance(value, (*plain.TYPES, Iterator, enum.Enum))


def _looks_plain(value: Any) -> bool:
    if not isinstance(value, plain.CONTAINERS):
        return value is not None and isinstance(value, plain.TYPES)
    items = value.values() if isinstance(value, dict) else value
    return all(isinstance(item, plain.TYPES) for item in itertools.islice(items, 3))


def _attribute_digests(env: Any) -> Digests:
    return _digests(_attribute_values(env))


def _variable_digests(variables: Mapping[str, tuple[Any, str]]) -> Digests:
    values = {name: namespace.get(key) for name, (namespace, key) in variables.items() if not key.startswith("__")}
    return _digests({name: value for name, value in values.items() if _may_be_state(value)})


def _digests(values: Mapping[str, Any]) -> Digests:
    digests = {}
    for name, value in values.items():
        if getattr(value, "nbytes", 0) <= LARGEST_DIGESTED:
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # much cannot be pickled
                content = io.BytesIO()
                pickler = pickle.Pickler(content)
                pickler.fast = True  # or equal values could differ in which of their items are the same object
                pickler.dump(value)
                digests[name] = hashlib.sha1(content.getbuffer(), usedforsecurity=False).digest()
    return digests


def _differing(one: Digests, other: Digests) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}
