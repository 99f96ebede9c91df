"""A picture of a policy's value and action over a state space of one or two dimensions."""

from pathlib import Path

import jax
import numpy as np

from tutelage.collect.environment import Environment
from tutelage.core.errors import UsageError
from tutelage.core.roles import SOLO
from tutelage.media import plots
from tutelage.runs.policy import Policy
from tutelage.worlds.world import Axis

POINTS = {1: 401, 2: 121}
MOST_ACTION_PANELS = 4


def chart_policy(policy: Policy, environment: Environment, out: Path, title: str) -> None:
    """Each point is shown as an episode's first step, so a policy with memory is charted without any."""
    world = environment.world
    axes = world.axes if world and world.axes else _observation_axes(environment)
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


def _observation_axes(environment: Environment) -> tuple[Axis, ...]:
    space = environment.spaces_of(SOLO).observation
    part = space.parts[0]
    if len(space.parts) > 1 or part.discrete or part.size > 2 or not np.isfinite([part.low, part.high]).all():
        raise UsageError(
            f"A chart needs a state of one or two bounded numbers, but {environment.recipe.env} shows {space}."
        )
    bounds = zip(part.low.flat, part.high.flat, strict=True)
    return tuple(Axis(f"{part.name}[{index}]", low, high) for index, (low, high) in enumerate(bounds))
