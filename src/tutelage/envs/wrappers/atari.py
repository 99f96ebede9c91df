"""Atari games with the standard preprocessing."""

import re
import struct
import zlib
from typing import Any, cast

import gymnasium
import numpy as np
from PIL import Image

ATARI_SIZE, ATARI_REPEAT, ATARI_IDLE_START = (84, 84), 4, 30
ATARI_PRESET = {"frame_stack": 4, "clip_rewards": True}
ATARI_DECIDES = ("frameskip", "obs_type", "continuous", "sound_obs")
ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
OLDER_ID = re.compile(r"[A-Za-z]+-v[04]")
"""The form of Pong-v4 and PongNoFrameskip-v4."""
STALLED_STEPS = 450  # 30 seconds of the game


class Atari(gymnasium.Wrapper):
    """The preprocessing of Mnih et al. (2015), around a game that has just been made.

    A step is four frames, of which it shows the brighter of the last two, in grey. An episode is a whole game,
    starts after up to 30 no-op frames, and pays the game's own score. It is cut short if the game stalls, as Breakout
    does until the player fires: that is, if for a long time it neither pays nor shows anything new.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._game = cast(Any, env.unwrapped)
        ale = self._game.ale
        legal = ale.getLegalActionSet()
        self._noop = legal[0]
        has_full_set = env.action_space == gymnasium.spaces.Discrete(len(legal))
        self._actions = legal if has_full_set else ale.getMinimalActionSet()
        # `step` goes past Gymnasium's TimeLimit, so that limit is kept here.
        self._step_limit = env.spec.max_episode_steps if env.spec else None
        limits = (self._step_limit, ale.getInt("max_num_frames_per_episode") // ATARI_REPEAT)
        self._max_episode_steps = min(filter(None, limits), default=None)
        self._loaded = _LoadedGame(ale)
        self._screens = np.zeros((2, *ale.getScreenDims()), np.uint8)
        self._seen: set[int] = set()
        self._steps = self._last_novel_step = 0
        self.observation_space = gymnasium.spaces.Box(0, 255, ATARI_SIZE, np.uint8)
        self.metadata = {**env.metadata, "render_fps": 60 / ATARI_REPEAT}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None and self._loaded.can_restore:
            _, emulator_seed = self._game.seed_game(seed)
            self._loaded.restore(int(emulator_seed))
            seed = None  # given one, the game would load its ROM again
        self.env.reset(seed=seed, options=options)
        for _ in range(self._game.np_random.integers(1, ATARI_IDLE_START + 1)):
            self._game.ale.act(self._noop)
        self._screens[:] = self._game.ale.getScreenGrayscale()
        self._seen.clear()
        self._steps = self._last_novel_step = 0
        return self._image(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Drives the emulator directly, because the environment's own step would draw all four frames."""
        ale = self._game.ale
        reward = 0.0
        for left in reversed(range(ATARI_REPEAT)):
            reward += ale.act(self._actions[action])
            if left < len(self._screens):
                ale.getScreenGrayscale(self._screens[left])
        self._steps += 1
        screen = zlib.crc32(self._screens[0])
        if reward or screen not in self._seen:
            self._seen.add(screen)
            self._last_novel_step = self._steps
        stalled = self._steps - self._last_novel_step >= STALLED_STEPS
        truncated = ale.game_truncated() or stalled or self._steps == self._step_limit
        return self._image(), reward, ale.game_over(with_truncation=False), truncated, {"lives": ale.lives()}

    def _image(self) -> np.ndarray:
        brighter = Image.fromarray(np.maximum(*self._screens))
        return np.asarray(brighter.resize(ATARI_SIZE, Image.Resampling.BOX))


class _LoadedGame:
    """The emulator's state just after loading, which can be restored with any seed for its sticky actions.

    ALE takes a seed only by loading the ROM, which is ten times as slow as a reset. The seed goes nowhere but into a
    Mersenne Twister, and a saved state holds that as text, so writing other text there has the same effect.
    """

    _LENGTH = struct.Struct("<i")
    _WHOLE_LENGTH_AT = 24
    _TRAILER = 8

    def __init__(self, ale: Any) -> None:
        self._ale = ale
        state = ale.cloneState(include_rng=True)
        self._kind, self._saved = type(state), state.serialize()
        self._twister = _twister_text(ale.getInt("random_seed") % 2**32)
        self._twister_at = self._saved.find(self._twister)
        whole = len(self._saved) - self._WHOLE_LENGTH_AT - self._LENGTH.size - self._TRAILER
        self.can_restore = self._twister_at > 0 and self._length_at(self._WHOLE_LENGTH_AT) == whole
        """Whether this version of ALE saves its state in the expected form."""

    def restore(self, seed: int) -> None:
        twister, saved = _twister_text(seed), bytearray(self._saved)
        saved[self._twister_at : self._twister_at + len(self._twister)] = twister
        for place in (self._WHOLE_LENGTH_AT, self._twister_at - self._LENGTH.size):
            self._LENGTH.pack_into(saved, place, self._length_at(place) + len(twister) - len(self._twister))
        self._ale.restoreState(self._kind(bytes(saved)))

    def _length_at(self, place: int) -> int:
        return self._LENGTH.unpack_from(self._saved, place)[0]


def _twister_text(seed: int) -> bytes:
    """Returns the words of C++'s mt19937 when it has just been seeded, which NumPy's older generator shares."""
    words = cast(Any, np.random.RandomState(seed).get_state())[1]
    return " ".join(map(str, words.tolist())).encode()
