"""A longer look at an environment with random actions, for `tutelage check`."""

import time
from typing import Any, NamedTuple

import numpy as np

from tutelage.envs.faults import Fault
from tutelage.envs.probe import Prober
from tutelage.envs.runners.player_slot import PlayerSlot
from tutelage.envs.workers.shared_buffer import Phase

STEPS = 3000
SECONDS = 3.0


class RandomPlay(NamedTuple):
    """What a few seconds of random actions showed."""

    steps: int
    steps_per_second: float
    returns: list[float]
    lengths: list[float]
    fault: Fault | None
    notes: list[str]


class RandomPlayProber(Prober):
    """Plays at random, and notes whatever might hinder learning."""

    def trial(self, seed: int) -> RandomPlay:
        runner = self.start(seed)
        generator = np.random.default_rng(seed)
        notes: dict[str, str] = {}
        episodes: list[dict[str, float]] = []
        rewards = set()
        steps, seconds, fault = 0, 0.0, None
        deadline = time.monotonic() + SECONDS
        try:
            while steps < STEPS and (time.monotonic() < deadline or steps < 10):
                action = runner.random_action(generator)
                return_before = runner.total
                earlier = {slot: slot.observation for slot in runner.acting()}
                decoded = runner.decode(action[None])[0]
                started = time.perf_counter()
                episode = runner.step(decoded, action)
                if steps > 0:  # the first step may compile or load something
                    seconds += time.perf_counter() - started
                steps += 1
                rewards.add(round(runner.total - return_before, 9))
                rewards.update(float(slot.record["reward"][0]) for slot in runner.slots)
                for slot in runner.acting():
                    notes = _observation_notes(slot, earlier.get(slot)) | notes
                if episode:
                    episodes.append(episode)
                    runner.reset(seed + len(episodes))
        except Exception as error:
            fault = Fault.caught(error, self.heartbeat)
        self.heartbeat.mark(0, Phase.WAITING, 0)
        if not episodes and not fault:
            notes["endless"] = f"No episode ended in {steps:,} steps. If none ever does, add a time limit."
        if rewards == {0.0}:
            notes["sparse"] = f"Random play saw no reward in {steps:,} steps, so learning may be slow to start."
        returns = [episode["return"] for episode in episodes]
        lengths = [episode["length"] for episode in episodes]
        return RandomPlay(steps, max(steps - 1, 0) / max(seconds, 1e-9), returns, lengths, fault, list(notes.values()))


def _observation_notes(slot: PlayerSlot, earlier: Any) -> dict[str, str]:
    notes = {}
    for part in slot.spaces.observation.leaves:
        name, value = part.name, part.select(slot.observation)
        array = np.asarray(value)
        if ((array < part.low - 1e-6) | (array > part.high + 1e-6)).any():
            notes[f"bounds {name}"] = f"{name} leaves the bounds of {part}. Training does not rely on them."
        if not part.discrete and array.dtype != part.dtype:
            notes[f"dtype {name}"] = f"{name} is {array.dtype}, but its space says {part.dtype}. It is converted."
        if isinstance(value, np.ndarray) and earlier is not None and value is part.select(earlier):
            note = f"{name} is the same array at every step. Tutelage copies it, but other libraries may not."
            notes[f"reuse {name}"] = note
    return notes
