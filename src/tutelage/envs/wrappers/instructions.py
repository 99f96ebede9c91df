"""Choosing what an environment is asked to do, and how that is put.

An environment with tasks has `instructions`, the sentences for each task's name. Its observation has the key
`instruction`, `reset` takes the option `task`, and every info has `task` and `task_rewards`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from tutelage.core.errors import ContractError, UsageError, suggestion
from tutelage.core.spaces import is_text
from tutelage.envs.runners.player_slot import SUCCESS_KEYS, attribute, five_values, observation_and_info
from tutelage.util.spelling import option
from tutelage.util.text_encoder import DEFAULT_ENCODER, NO_ENCODER, TASK_CODE, sentence_encoder, similarity

INSTRUCTION, TASK, TASK_REWARDS = "instruction", "task", "task_rewards"
LEAST_LIKENESS = 0.52
"""A sentence names a task if it is this like one of its phrasings, where 1 is the sentence's likeness to itself."""


@dataclass(frozen=True)
class InstructionConfig:
    """Which tasks are asked for, and how their instructions reach the agent."""

    encoder: str = DEFAULT_ENCODER
    tasks: tuple[str, ...] = ()
    say: str = ""
    shuffle: bool = False

    @property
    def needs_tasks(self) -> bool:
        return bool(self.tasks or self.shuffle or self.encoder == TASK_CODE)

    def wrap(self, env: Any) -> Any:
        if instructions_of(env):
            return Instructed(env, self)
        if self.needs_tasks:
            settings = f"{option('tasks')}, {option('shuffle_instructions')} and {option('text_encoder', TASK_CODE)}"
            raise UsageError(f"{settings} need an environment that lists its tasks as `instructions`.")
        return FixedInstruction(env, self.say) if self.say else env


def instructions_of(env: Any) -> dict[str, Sequence[Any]] | None:
    if not (isinstance(env, gymnasium.Env) and isinstance(env.observation_space, gymnasium.spaces.Dict)):
        return None
    listed = attribute(env, "instructions")
    return dict(listed) if isinstance(listed, Mapping) and INSTRUCTION in env.observation_space.spaces else None


def task_rewards(info: Mapping) -> Mapping[str, Any]:
    if not isinstance(info.get(TASK_REWARDS), Mapping) or info.get(TASK) not in info[TASK_REWARDS]:
        raise ContractError(
            f"with `instructions`, each info needs `{TASK}`, the episode's, and `{TASK_REWARDS}`, a dict of the reward "
            "for that task and any other that fits the scene"
        )
    return info[TASK_REWARDS]


def plain_name(name: str) -> str:
    """Returns the form in which names of tasks and labels are compared."""
    return "_".join(name.casefold().replace("-", " ").replace("_", " ").split())


class Instructed(gymnasium.Wrapper):
    """Chooses each episode's task and instruction. `instructions` has every task, but is empty for those left out."""

    def __init__(self, env: gymnasium.Env, config: InstructionConfig) -> None:
        super().__init__(env)
        self._config = config
        self._sentences = instructions_of(env) or {}
        if not all(isinstance(texts, list | tuple) and texts for texts in self._sentences.values()):
            raise ContractError("`instructions` must give each task a list of one or more sentences")
        self._names = {plain_name(task): task for task in self._sentences}
        self._reads = config.encoder not in (NO_ENCODER, TASK_CODE)
        if self._reads and is_text(env.observation_space[INSTRUCTION]):  # type: ignore[index]
            sentence_encoder(config.encoder).prepare([text for texts in self._sentences.values() for text in texts])
        self._tasks = [self._named(task) for task in config.tasks]
        self.names_no_task = False
        """Whether the sentence to say is like no task's, so that nothing is paid and nothing is a success."""
        if config.say:
            self._tasks = [self._meant(config.say)]
        self._values: Mapping[str, Sequence[Any]] = self._sentences
        if config.encoder == TASK_CODE:
            codes = np.eye(len(self._sentences), dtype=np.float32)
            self._values = {task: [code] for task, code in zip(self._sentences, codes, strict=True)}
            parts = {**env.observation_space.spaces, INSTRUCTION: gymnasium.spaces.Box(0, 1, (len(codes),))}  # type: ignore[attr-defined]
            self.observation_space = gymnasium.spaces.Dict(parts)
        asked = self._tasks or self._values
        self.instructions = {task: values if task in asked else [] for task, values in self._values.items()}
        self._generator = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        generator = self._generator = self._generator if seed is None else np.random.default_rng([seed, 1])
        if self._tasks:
            options = {TASK: self._tasks[generator.integers(len(self._tasks))], **(options or {})}
        observation, info = observation_and_info(self.env.reset(seed=seed, options=options))
        fitting = list(task_rewards(info))
        task = info[TASK]
        if options and options.get(TASK, task) != task:
            raise ContractError(f"reset was given the option task={options[TASK]!r}, but started {task!r}")
        self._given = None
        if self._config.shuffle:
            others = [other for other in fitting if other != task]
            others = others or [other for other in self._values if other != task] or [task]
            values = self._values[others[generator.integers(len(others))]]
            self._given = values[int(generator.integers(len(values)))]
        elif self._config.encoder == TASK_CODE:
            self._given = self._values[task][0]
        elif self._config.say:
            self._given = self._config.say
        return self._shown(observation), _without_success(info) if self.names_no_task else dict(info)

    def step(self, action: Any) -> tuple:
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        if self.names_no_task:
            reward, info = 0.0, _without_success(info)
        return self._shown(observation), reward, terminated, truncated, info

    def _shown(self, observation: Any) -> Any:
        return observation if self._given is None else {**observation, INSTRUCTION: self._given}

    def _named(self, name: str) -> str:
        if plain_name(name) not in self._names:
            hint = suggestion(name, self._sentences) or f" The tasks are {', '.join(self._sentences)}."
            raise UsageError(f"There is no task {name}.{hint}")
        return self._names[plain_name(name)]

    def _meant(self, sentence: str) -> str:
        """Returns the task whose scene is set and whose success is tested. The policy is told only the sentence."""
        tasks = self._tasks or list(self._sentences)
        if exact := [task for task in tasks if sentence in self._sentences[task]]:
            return exact[0]
        if not self._reads:
            return self._named(sentence)
        encode = sentence_encoder(self._config.encoder).encode
        said = encode(sentence)
        likenesses = {}
        for task, phrasings in self._sentences.items():
            likenesses[task] = similarity(said, np.stack([encode(phrasing) for phrasing in phrasings])).max()
        self.names_no_task = bool(max(likenesses.values()) < LEAST_LIKENESS * similarity(said, said[None])[0])
        return max(tasks, key=lambda task: likenesses[task])


def _without_success(info: Mapping) -> dict:
    return {key: value for key, value in info.items() if key not in SUCCESS_KEYS}


class FixedInstruction(gymnasium.ObservationWrapper):
    """Puts one sentence in place of the observation's text."""

    def __init__(self, env: Any, sentence: str) -> None:
        space = env.observation_space
        parts = space.spaces if isinstance(space, gymnasium.spaces.Dict) else {}
        self._sentence = sentence
        self._keys = [key for key, part in parts.items() if is_text(part)]
        if not (self._keys or is_text(space)):
            raise UsageError(f"{option('say')} needs an environment with one player, and text in its observation.")
        super().__init__(env)

    def observation(self, observation: Any) -> Any:
        return {**observation, **dict.fromkeys(self._keys, self._sentence)} if self._keys else self._sentence
