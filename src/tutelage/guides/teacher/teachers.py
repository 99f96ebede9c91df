"""What a teacher is, and the two that need no plans: a function, and a trained policy."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.core.acting import ActorMemory, Weights, stack_frames
from tutelage.core.compiling import repeatable
from tutelage.core.errors import ContractError, UsageError
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Array, Step, Tree
from tutelage.core.spaces import Space
from tutelage.core.trees import select
from tutelage.envs.extras import TEXT
from tutelage.guides.guide import StoredPolicy
from tutelage.guides.teacher import labels
from tutelage.util.code import Code, error_summary

POLICY_COPY = "teacher.safetensors"


class Advice(NamedTuple):
    memory: Tree
    labels: np.ndarray
    remark: Callable[[int, np.ndarray], str] = lambda row, action: ""
    """Gives the teacher's reason, in words, for an action in a flat row."""


class Teacher:
    """The base class of whatever labels a student's steps."""

    def initial_memory(self, streams: int) -> Tree:
        return None

    def start(self, folder: Path) -> None:
        """Takes a folder for what the run needs in order to resume."""

    def advise(self, memory: Tree, steps: Step, wanted: np.ndarray, run_steps: int) -> Advice:
        """Labels steps shaped (time, stream, ...). Only the `wanted` ones need a label."""
        raise NotImplementedError

    def totals(self, run_steps: int) -> dict[str, float]:
        return {}


class FunctionTeacher(Teacher):
    def __init__(self, code: Code, spaces: Spaces) -> None:
        self._title = f"The teacher {code.short_name}"
        self._function = code.load()
        self._spaces = spaces
        if not callable(self._function):
            raise UsageError(f"The teacher {code} is not a function of an observation.")

    def advise(self, memory: None, steps: Step, wanted: np.ndarray, run_steps: int) -> Advice:
        space = self._spaces.action
        result = labels.unlabelled(space, *wanted.shape)
        arrays = {name: values[wanted] for name, values in observation_arrays(steps).items()}
        for place, observation in zip(np.argwhere(wanted), observations(self._spaces.observation, arrays), strict=True):
            advice = call_user_code(self._function, observation, self._title)
            try:
                result[*place] = np.nan if advice is None else labels.of_advice(space, advice)
            except ContractError as error:
                raise UsageError(f"{self._title} gave advice that does not fit {space}: {error}.") from None
        return Advice(None, result)


class PolicyTeacher(Teacher):
    """A trained policy, which follows the student's episodes with its own normaliser, frames and memory."""

    def __init__(self, stored: StoredPolicy, spaces: Spaces) -> None:
        self._stored = stored
        self._space = spaces.action
        self._labels = repeatable(self._follow)

    def initial_memory(self, streams: int) -> ActorMemory:
        return self._stored.actor.initial_memory(streams)

    def start(self, folder: Path) -> None:
        self._stored.save(folder / POLICY_COPY)

    def advise(self, memory: ActorMemory, steps: Step, wanted: np.ndarray, run_steps: int) -> Advice:
        memory, result = self._labels(self._stored.weights, memory, steps, wanted)
        return Advice(memory, np.where(wanted[..., None], np.asarray(result), np.float32(np.nan)))

    def _follow(self, weights: Weights, memory: ActorMemory, steps: Step, wanted: Array) -> tuple[ActorMemory, Array]:
        policy = self._stored.actor.policy(weights)

        def advance(memory: ActorMemory, row: tuple[Step, Array]) -> tuple[ActorMemory, Array]:
            frames, step = stack_frames(memory.frames, row[0])
            agent_memory, distribution, _ = policy.predict(memory.agent, step)
            probs = distribution.probabilities()
            options = [probs[:, index, :count] for index, count in enumerate(self._space.choices)]
            entries = jnp.clip(distribution.mean, *self._space.limits)
            return select(row[1], ActorMemory(frames, agent_memory), memory), jnp.concatenate([*options, entries], -1)

        return jax.lax.scan(advance, memory, (steps, wanted))


def observation_arrays(steps: Step) -> dict[str, np.ndarray]:
    """The arrays of an observation, with the extras that hold its texts."""
    return steps.observation | {name: values for name, values in (steps.extras or {}).items() if name.startswith(TEXT)}


def observations(space: Space, arrays: Mapping[str, np.ndarray]) -> Iterator[Any]:
    """Yields each row of `observation_arrays` in the environment's own terms, as a copy that its reader may change."""
    columns: dict[str, Any] = {}
    for part in space.parts:
        values = part.to_raw(arrays[part.name])
        columns[part.name] = values.tolist() if part.kind == "Discrete" else values.astype(part.dtype)
    rows = len(arrays[space.parts[0].name])
    for name in space.texts:
        texts = arrays.get(TEXT + name, np.zeros((rows, 0), np.uint8))
        columns[name] = [text.tobytes().rstrip(b"\0").decode() for text in texts]
    return (space.assemble(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))


def call_user_code(function: Any, observation: Any, name: str) -> Any:
    try:
        return function(observation)
    except Exception as error:
        raise UsageError(f"{name} failed: {error_summary(error)}") from None
