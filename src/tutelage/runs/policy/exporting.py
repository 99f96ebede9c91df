"""A policy as one ONNX file, which takes observations and gives actions in the environment's own terms."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tutelage.core.acting import stack_frames
from tutelage.core.errors import UsageError, needing
from tutelage.core.keys import Keys
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Step
from tutelage.core.settings import checked
from tutelage.core.spaces import Part
from tutelage.core.trees import select
from tutelage.runs.config.command_settings import ExportSettings
from tutelage.runs.policy import policy_file
from tutelage.runs.policy.policy import Policy
from tutelage.runs.policy.policy_set import LoadedPolicy
from tutelage.util.code import Code
from tutelage.util.files import require_output, write_atomically
from tutelage.util.jax_setup.backend import running_on
from tutelage.util.spelling import option

MASK, MEMORY, NEXT_MEMORY, SOUND, NOISE = "mask", "memory", "next_memory", "sound", "uniform_noise"
STREAMS, STEPS = 32, 6
TOLERANCE, MOST_DIFFERING = 1e-3, 3
"""How far actions may differ, and how many streams may go further: rounding can tip a choice between near equals."""


def export(run: Path | str, *, live: Iterable[Code] = (), **options: Any) -> Path:
    """Writes a run's or a policy file's policy as ONNX. Takes the options of `tutelage export`."""
    settings = checked(ExportSettings, options)
    with needing("onnx", "tutelage export"):
        from tutelage.onnx.model import InexpressibleError, as_onnx, makes_choices, run_onnx, with_random_input
    source = policy_file.locate(run, settings.best, settings.at)
    stem = f"policy-{int(source.stem)}" if source.stem.isdecimal() else source.stem
    name = f"{stem}-{settings.player}.onnx" if settings.player else f"{stem}.onnx"
    out = settings.out or (Path(run) if Path(run).expanduser().is_dir() else Path(run).parent) / name
    require_output(out, option("out"), [".onnx"])
    with running_on("cpu"):
        policies = policy_file.read(source, settings.trust, live)
        trained = policies.of(settings.player or None)
        if trained.agent.spaces.text_encoder:
            encoder = option("text_encoder", "code")
            raise UsageError(f"A policy that reads text cannot be exported. One trained with {encoder} can.")
        samples = settings.sample if "sample" in settings.model_fields_set else policies.samples
        if samples and not trained.samples_choices:
            raise UsageError(
                f"{option('sample', True)} needs a stochastic policy with discrete actions, as ppo can have."
            )
        graph = ExportedPolicy(trained, samples)
        metadata = {"action_repeat": str(policies.action_repeat), "spaces": json.dumps(graph.spaces.description)}
        try:
            model = as_onnx(graph, graph.example(np.random.default_rng(0)), graph.outputs, metadata, graph.origins)
        except InexpressibleError as error:
            raise UsageError(f"{trained.code} cannot be exported: there is no ONNX rule for its {error}.") from None
        policy = Policy(policies, player=settings.player or None)
        if not graph.agrees(partial(run_onnx, model), policy, makes_choices(model)):
            raise UsageError(
                f"{trained.code} cannot be exported: the model does not act as the policy does. "
                "That is to be expected of an agent whose greedy action is still random."
            )
    write_atomically(out.expanduser(), with_random_input(model, NOISE) if samples else model)
    return out


class ExportedPolicy:
    """A policy as a function of arrays. Its memory is one float32 vector, whose first entry is 0 at a reset."""

    def __init__(self, trained: LoadedPolicy, samples: bool = False) -> None:
        self._samples = samples
        self.spaces: Spaces = trained.agent.spaces
        self._actor = trained.actor(greedy=True)
        self._weights = trained.weights()
        self._start = self._actor.initial_memory(1)
        self._remembers = trained.agent.settings.looks_back
        self._takes_mask = self.spaces.mask in ("info", "method")
        self.outputs = {part.name: part.dtype for part in self.spaces.action.parts}
        self.origins = {part.name: part.origin for part in self.spaces.observation.leaves if part.origin is not None}
        self.outputs[SOUND] = np.dtype(bool)
        if self._remembers:
            self.outputs[NEXT_MEMORY] = np.dtype(np.float32)

    def __call__(self, *inputs: Array) -> list[Array]:
        if self._samples:
            inputs, uniforms = inputs[:-1], inputs[-1]
        parts = self.spaces.observation.leaves
        observation = {part.name: x[None].astype(part.stored_dtype) for part, x in zip(parts, inputs, strict=False)}
        observation = self.spaces.observation.by_part(observation, jnp)
        mask = inputs[len(parts)][None] if self._takes_mask else None
        if self.spaces.mask == "observation":
            flags = [observation[part.name].reshape(1, -1) != 0 for part in self.spaces.mask_parts]
            mask = jnp.concatenate(flags, -1)
        first = jnp.ones(1, bool)
        memory = self._start
        if self._remembers:
            leaves, structure = jax.tree.flatten(self._start)
            started, *pieces = jnp.split(inputs[-1], np.cumsum([1, *(leaf.size for leaf in leaves)])[:-1])
            kept = [x.reshape(leaf.shape).astype(leaf.dtype) for x, leaf in zip(pieces, leaves, strict=True)]
            first = started == 0
            memory = select(first, self._start, jax.tree.unflatten(structure, kept))
        no = jnp.zeros(1, bool)
        step = Step(observation, jnp.zeros(1), first, no, no, ~no, mask)
        before = memory
        memory, action = self._actor(self._weights, before, step, Keys(0, "act")[0])
        if self._samples:
            seen = stack_frames(before.frames, step)[1]
            distribution = self._actor.policy(self._weights).predict(before.agent, seen).distribution
            action = distribution.perturbed(-jnp.log(-jnp.log(jnp.clip(uniforms, 1e-9, 1 - 1e-7))), jnp.zeros(0))
        outputs = [x[0] for x in self.spaces.action.decode_parts(action, jnp).values()]
        flat = [jnp.ones(1), *(leaf.ravel().astype(jnp.float32) for leaf in jax.tree.leaves(memory))]
        outputs.append(self._is_sound(inputs, mask))
        return [*outputs, jnp.concatenate(flat)] if self._remembers else outputs

    def _is_sound(self, inputs: Sequence[Array], mask: Array | None) -> Array:
        """Whether `Policy.act` would take these inputs, since an ONNX model cannot raise an error."""
        holds = [(abs(x) < np.inf).all() for x in inputs if x.dtype.kind == "f"]
        for part, x in zip(self.spaces.observation.leaves, inputs, strict=False):
            if part.discrete:
                holds.append(((x >= part.low.astype(np.int32)) & (x <= part.high.astype(np.int32))).all())
        if mask is not None:
            holds += [options.any() for options in jnp.split(mask[0], np.cumsum(self.spaces.action.choices)[:-1])]
        return jnp.stack(holds).all() if holds else jnp.bool(True)

    def example(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Returns a batch of random inputs."""
        inputs = {part.name: _sample(part, generator).astype(part.dtype) for part in self.spaces.observation.leaves}
        choices = self.spaces.action.choices
        if self.spaces.mask:
            allowed = [np.eye(count, dtype=bool)[generator.integers(count, size=STREAMS)] for count in choices]
            mask = np.hstack(allowed) | (generator.random((STREAMS, sum(choices))) < 0.5)
            if self._takes_mask:
                inputs[MASK] = mask
            for name in (part.name for part in self.spaces.mask_parts):
                own, mask = np.split(mask, [inputs[name][0].size], 1)
                inputs[name] = own.reshape(inputs[name].shape).astype(inputs[name].dtype)
        size = 1 + sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self._start))
        if self._remembers:
            inputs[MEMORY] = np.zeros((STREAMS, size), np.float32)
        if self._samples:  # with equal noise for every option, the sample is the likeliest action
            inputs[NOISE] = np.full((STREAMS, len(choices), max(choices)), 0.5, np.float32)
        return inputs

    def agrees(self, model: Callable[[dict], list[np.ndarray]], policy: Policy, chooses: bool) -> bool:
        """Whether the model acts like the policy as users load it, over some steps of random observations."""
        generator = np.random.default_rng(1)
        memory = remembered = None
        differing = np.zeros(STREAMS, bool)
        for _ in range(STEPS):
            inputs = self.example(generator) | ({} if remembered is None else {MEMORY: remembered})
            outputs = dict(zip(self.outputs, model(inputs), strict=True))
            observations = self.spaces.observation.assemble(inputs)
            decision = policy.act_batch(observations, memory, sample=False, mask=inputs.get(MASK))
            memory, remembered = decision.memory, outputs.get(NEXT_MEMORY)
            for part in self.spaces.action.parts:
                radius = self.spaces.action.scales[part.name][1]
                wrong = ~(abs(outputs[part.name].astype(float) - part.select(decision.actions)) <= TOLERANCE * radius)
                differing |= wrong.reshape(STREAMS, -1).any(1)
        return differing.sum() <= (MOST_DIFFERING if chooses else 0)


def _sample(part: Part, generator: np.random.Generator) -> np.ndarray:
    """Returns random observations within the bounds, and at several scales where those are far apart."""
    shape = (STREAMS, *part.shape)
    noise = np.geomspace(0.01, 10, STREAMS).reshape(-1, *[1] * len(part.shape)) * generator.standard_normal(shape)
    if part.origin is not None:
        return part.origin + noise
    if part.dtype.kind != "f":
        low, high = part.low.clip(-1000), part.high.clip(max=part.low.clip(-1000) + 2000)
        return generator.integers(low, high, shape, endpoint=True)
    is_near = part.high - part.low < 1e4
    evenly = generator.uniform(np.where(is_near, part.low, 0), np.where(is_near, part.high, 0), shape)
    return np.where(is_near, evenly, noise.clip(part.low, part.high))
