"""Steps a second of compiled worlds under random actions, and what teaching costs. Use a quiet machine."""

import tempfile
import time
from statistics import median

import gymnasium
import jax
import minigrid  # noqa: F401  (it registers its environments)
import numpy as np
from harness import Results, table

import tutelage
from tutelage.collect.world_steps import WorldSteps, world_specs
from tutelage.worlds import world_class

DOORS = ("DoorKey", "ColoredDoorKey", "LavaDoorKey", "TwoDoor")


def world_speed(name, copies=64, rows=256, **arguments):
    """With resets, and with every observation written out."""
    world = world_class(f"tutelage/{name}-v0")(**arguments)
    specs = world_specs(world)
    steps, generator = WorldSteps(world, specs), np.random.default_rng(0)
    actions = {
        role: generator.integers(specs.spaces[role].action.choices, size=blank.shape).astype(np.float32)
        for role, blank in steps.no_actions(rows, copies).items()
    }

    def advance(carry, row):
        running = carry[1].valid & ~carry[1].last
        *carry, calls, _ = steps.advance(carry[0], *row, running, ~running)
        return tuple(carry), (carry[1].observation, calls)

    rollout, carry, rates = jax.jit(lambda carry, rows: jax.lax.scan(advance, carry, rows)), steps.blank(copies), []
    for _ in range(6):
        seeds, started = generator.integers(2**31, size=(rows, copies), dtype=np.uint32), time.perf_counter()
        carry, (_, calls) = jax.block_until_ready(rollout(carry, (actions, seeds)))
        rates.append(int(calls.sum()) / (time.perf_counter() - started))
    return round(median(rates[1:]))


def minigrid_speed(size):
    """Its own DoorKey with our view and time limit, unwrapped, and without the work of keeping a map."""
    env = gymnasium.make("MiniGrid-DoorKey-8x8-v0", size=size, agent_view_size=3, max_steps=150).unwrapped
    env.reset(seed=0)
    actions, started = np.random.default_rng(0).integers(7, size=30_000).tolist(), time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return round(len(actions) / (time.perf_counter() - started))


def training_speed(name, teacher):
    """While the teacher labels every step."""
    with tempfile.TemporaryDirectory() as out:
        settings = {"steps": 60_000, "teacher_steps": 10**6, "log_every": 5000, "eval_every": 0}
        run = tutelage.train("ppo", f"tutelage/{name}-v0", teacher=teacher, out=out, progress=False, **settings)
        return round(median(row["time/steps_per_second"] for row in run.metrics[1:]))


if __name__ == "__main__":
    results, rows = Results("worlds", __doc__), []
    for name in DOORS:
        size = 20 if name == "TwoDoor" else 10
        ours, peer = results.measure(name, world_speed, name), results.measure(f"minigrid {size}", minigrid_speed, size)
        alone, taught = (
            results.measure(f"{name} {who or 'alone'}", training_speed, name, who) for who in ("", "planner")
        )
        if ours and peer and alone and taught:
            rows.append(
                [
                    name,
                    f"{ours:,}",
                    f"{peer:,}",
                    f"{ours / peer:.0f}x",
                    f"{alone:,}",
                    f"{taught:,}",
                    f"{1 - taught / alone:.0%}",
                ]
            )
    table(["World", "Steps/s", "minigrid", "Ratio", "PPO alone", "PPO taught", "Cost"], rows)
    harvesters = {"default": 4, "original": 4, "melting_pot": 7}
    speeds = {name: results.measure(f"Commons {name}", world_speed, "Commons", rules=name) for name in harvesters}
    table(
        ["Commons", "Player-steps/s"],
        [[name, f"{speed * harvesters[name]:,}"] for name, speed in speeds.items() if speed],
    )
    arenas = {
        "8 bots": {},
        "80 bots": {"bots": 80, "food": 1600, "radius": 2846},
        "8 bots, sensors": {"observation": "sensors"},
    }
    speeds = {
        name: results.measure(f"Snake {name}", world_speed, "Snake", 32, 32, **its) for name, its in arenas.items()
    }
    table(["Snake", "Steps/s"], speeds.items())
