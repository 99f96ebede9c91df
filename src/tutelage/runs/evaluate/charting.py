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
from tutelage.envs.scripts import RANDOM
from tutelage.envs.wrappers.instructions import INSTRUCTION
from tutelage.media import plots
from tutelage.runs.config.command_settings import ChartSettings
from tutelage.runs.evaluate.evaluation import play
from tutelage.runs.policy.policy import Policy
from tutelage.runs.policy.policy_set import LoadedPolicy
from tutelage.util.code import Code
from tutelage.worlds.world import Axis

POINTS = {1: 401, 2: 121}
MOST_ACTION_PANELS, MOST_SURFACES = 4, 3
BLENDS = 11


def chart_policy(policy: Policy, factory: EnvFactory, out: Path, title: str) -> None:
    """Each point is shown as an episode's first step, so a policy with memory is charted without any."""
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
        entries = np.reshape(part.select(decision.actions), (len(points), -1)).T
        panels |= {part.name + f"[{index}]" * (part.size > 1): values for index, values in enumerate(entries)}
    shape = [len(grid) for grid in reversed(grids)]
    shown = {name: values.reshape(shape) for name, values in list(panels.items())[: 1 + MOST_ACTION_PANELS]}
    named_grids = {axis.name: grid for axis, grid in zip(axes, grids, strict=True)}
    plots.save_figure(plots.state_chart(named_grids, shown, title), out)


def chart_blend(trained: LoadedPolicy, factory: EnvFactory, settings: ChartSettings, out: Path, title: str) -> None:
    """The two instructions' numbers are added in all proportions, in a scene that suits the first."""
    spaces, env_config = trained.agent.spaces, factory.env_config
    names = [
        part.name for part in spaces.observation.parts if part.encoder or (spaces.tasks and part.path == (INSTRUCTION,))
    ]
    if len(settings.blend) != 2 or not names:
        raise UsageError("--blend takes two instructions, for a policy that reads them.")
    firsts = []
    for sentence in settings.blend:
        told = replace(
            factory,
            env_config=replace(env_config, instruction_config=replace(env_config.instruction_config, say=sentence)),
        )
        with closing(
            told.worker_source({SOLO: PlayerGroup((SOLO,), script=Code(RANDOM))}, 1, env_config.env.name, 1)
        ) as source:
            steps = next(play(source, {}, settings.seed, 1, rows=2)).rollouts[SOLO].steps
        firsts.append(jax.tree.map(lambda rows: rows[1].repeat(BLENDS**2, 0), steps))
    grid = np.linspace(0, 1, BLENDS, dtype=np.float32)
    shares = np.stack(np.meshgrid(grid, grid)).reshape(2, -1)
    mixed = {name: np.einsum("ip,ip...->p...", shares, [its.observation[name] for its in firsts]) for name in names}
    actor, step = trained.actor(greedy=True), firsts[0]._replace(observation=firsts[0].observation | mixed)
    actions = actor(trained.weights(), actor.initial_memory(BLENDS**2), step, Keys(0, "chart")[0])[1]
    panels = {
        part.name + f"[{index}]" * (part.size > 1): values.reshape(BLENDS, BLENDS)
        for part in spaces.action.parts
        for index, values in enumerate(
            spaces.action.decode_parts(np.asarray(actions))[part.name].reshape(BLENDS**2, -1).T
        )
    }
    shown = dict(list(panels.items())[:MOST_SURFACES])
    plots.save_figure(plots.surfaces(grid, settings.blend, shown, title), out)


def _observation_axes(factory: EnvFactory) -> tuple[Axis, ...]:
    space = factory.spaces_of(SOLO).observation
    part = space.parts[0]
    if len(space.parts) > 1 or part.discrete or part.size > 2 or not np.isfinite([part.low, part.high]).all():
        raise UsageError(
            f"A chart needs a state of one or two bounded numbers, but {factory.env_config.env} shows {space}."
        )
    bounds = zip(part.low.flat, part.high.flat, strict=True)
    return tuple(Axis(f"{part.name}[{index}]", low, high) for index, (low, high) in enumerate(bounds))
