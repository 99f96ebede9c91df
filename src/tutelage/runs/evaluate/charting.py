"""Pictures of a policy: over a state space of one or two dimensions, or over a mixture of two instructions."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from tutelage.collect.factory import EnvFactory
from tutelage.collect.source import PlayerGroup
from tutelage.core.errors import UsageError
from tutelage.core.keys import Keys
from tutelage.core.roles import SOLO
from tutelage.core.spaces import Part
from tutelage.envs.scripts import RANDOM
from tutelage.envs.wrappers.instructions import INSTRUCTION
from tutelage.media import plots
from tutelage.runs.config.command_settings import ChartSettings
from tutelage.runs.evaluate.evaluation import play
from tutelage.runs.policy.policy import Policy
from tutelage.runs.policy.policy_set import LoadedPolicy
from tutelage.util.code import Code
from tutelage.util.spelling import option
from tutelage.worlds.world import Axis

POINTS = {1: 401, 2: 121}
MOST_ACTION_PANELS, MOST_SURFACES = 4, 3
BLENDS = 11


def chart_policy(policy: Policy, factory: EnvFactory, out: Path, title: str) -> None:
    """Charts the value and the action over a grid of states. Each is an episode's first step, so there is no memory."""
    world = factory.world
    axes = world.axes if world and world.axes else _observation_axes(factory)
    grids = [np.linspace(axis.low, axis.high, POINTS[len(axes)], dtype=np.float32) for axis in axes]
    points = np.stack(np.meshgrid(*grids), -1).reshape(-1, len(axes))
    if world and world.axes:
        observations = jax.device_get(jax.jit(jax.vmap(lambda point: world.observe(world.state_at(point))))(points))
    else:
        part = policy.spaces.observation.parts[0]
        observations = policy.spaces.observation.assemble({part.name: points.reshape(-1, *part.shape)})
    everything = np.ones((len(points), sum(policy.spaces.action.choices)), bool)
    decision = policy.act_batch(observations, mask=everything if policy.spaces.mask else None)

    panels = {"value": decision.values} if np.isfinite(decision.values).all() else {}
    for part in policy.spaces.action.parts:
        panels |= _panels(part, part.select(decision.actions))
    shape = [len(grid) for grid in reversed(grids)]
    shown = {name: values.reshape(shape) for name, values in list(panels.items())[: 1 + MOST_ACTION_PANELS]}
    named_grids = {axis.name: grid for axis, grid in zip(axes, grids, strict=True)}
    plots.save_figure(plots.state_chart(named_grids, shown, title), out)


def chart_blend(trained: LoadedPolicy, factory: EnvFactory, settings: ChartSettings, out: Path, title: str) -> None:
    """Charts the action as two instructions' embeddings are mixed, in a scene that suits the first."""
    spaces = trained.agent.spaces
    parts = spaces.observation.parts
    names = [part.name for part in parts if part.encoder or (spaces.tasks and part.path == (INSTRUCTION,))]
    if len(settings.blend) != 2 or not names:
        raise UsageError(f"{option('blend')} takes two instructions, for a policy that reads them.")
    at_random = {SOLO: PlayerGroup((SOLO,), script=Code(RANDOM))}
    firsts = []
    for sentence in settings.blend:
        instruction_config = replace(factory.env_config.instruction_config, say=sentence)
        told = replace(factory, env_config=replace(factory.env_config, instruction_config=instruction_config))
        with closing(told.worker_source(at_random, 1, factory.env_config.env.name, 1)) as source:
            steps = next(play(source, {}, settings.seed, 1, rows=2)).rollouts[SOLO].steps
        firsts.append(jax.tree.map(lambda rows: rows[1].repeat(BLENDS**2, 0), steps))
    grid = np.linspace(0, 1, BLENDS, dtype=np.float32)
    shares = np.stack(np.meshgrid(grid, grid)).reshape(2, -1)
    mixed = {name: np.einsum("ip,ip...->p...", shares, [step.observation[name] for step in firsts]) for name in names}
    step = firsts[0]._replace(observation=firsts[0].observation | mixed)
    actor = trained.actor(greedy=True)
    _, actions = actor(trained.weights(), actor.initial_memory(BLENDS**2), step, Keys(0, "chart")[0])
    decoded = spaces.action.decode_parts(np.asarray(actions))
    panels = [panel for part in spaces.action.parts for panel in _panels(part, decoded[part.name]).items()]
    shown = {name: values.reshape(BLENDS, BLENDS) for name, values in panels[:MOST_SURFACES]}
    plots.save_figure(plots.surfaces(grid, settings.blend, shown, title), out)


def _panels(part: Part, actions: np.ndarray) -> dict[str, np.ndarray]:
    """Returns each entry of a batch of one part of the action, under the title of its panel."""
    entries = np.reshape(actions, (len(actions), -1)).T
    return {f"{part.name}[{index}]" if part.size > 1 else part.name: values for index, values in enumerate(entries)}


def _observation_axes(factory: EnvFactory) -> tuple[Axis, ...]:
    space = factory.spaces_of(SOLO).observation
    part = space.parts[0]
    if len(space.parts) > 1 or part.discrete or part.size > 2 or not np.isfinite([part.low, part.high]).all():
        env = factory.env_config.env
        raise UsageError(f"A chart needs a state of one or two bounded numbers, but {env} shows {space}.")
    bounds = zip(part.low.flat, part.high.flat, strict=True)
    return tuple(Axis(f"{part.name}[{index}]", low, high) for index, (low, high) in enumerate(bounds))
