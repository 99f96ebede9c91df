"""The particle worlds' speed and memory on one core, and a cloth beside MuJoCo's. Pin it: taskset -c 0."""

import time
from statistics import median

import jax
import mujoco
import numpy as np
from harness import Results, table

from tutelage.worlds import world_class

MATERIALS = {"cloth": ("ClothFold", 16, 52), "rope": ("RopeFlatten", 41, 410), "water": ("PassWater", 256, 2560)}
COPIES, STEPS = 8, 12
FLEX = """
<mujoco>
  <option timestep="{timestep}" solver="CG" tolerance="1e-6" integrator="implicitfast"/>
  <worldbody>
    <geom type="plane" size="2 2 0.1"/>
    <flexcomp name="cloth" type="grid" dim="2" count="16 16 1" spacing="0.035 0.035 0.035" pos="0 0 0.4"
              euler="0 75 0" radius="0.01" mass="0.5">
      <edge equality="true"/>
      <contact selfcollide="auto" friction="0.75"/>
    </flexcomp>
  </worldbody>
</mujoco>
"""


def cost(name, **arguments):
    """Of a scripted step and its observation, for each copy."""
    world = world_class(f"tutelage/{name}-v0")(variations=10, **arguments)

    def advance(scene):
        scene, outcome = world.step(scene, world.scripted(scene), jax.random.key(0))
        return scene, outcome, world.observe(scene)

    scenes, seconds = jax.device_put(jax.tree.map(lambda x: x[:COPIES], world.starts)), []
    step = jax.jit(jax.vmap(advance)).lower(scenes).compile()
    for _ in range(STEPS):
        started = time.perf_counter()
        scenes = jax.block_until_ready(step(scenes))[0]
        seconds.append(time.perf_counter() - started)
    memory = step.memory_analysis()
    size = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    particles = scenes.particles.places.shape[-1]
    return {
        "particles": particles,
        "ms": round(1000 * median(seconds) / COPIES, 3),
        "kilobytes": size // COPIES // 1000,
    }


def flex_cost(timestep):
    """Milliseconds for 0.08 s, while a cloth falls edge first and folds on the floor."""
    model = mujoco.MjModel.from_xml_string(FLEX.format(timestep=timestep))
    data, seconds = mujoco.MjData(model), []
    for _ in range(STEPS):
        started = time.perf_counter()
        mujoco.mj_step(model, data, nstep=round(0.08 / timestep))
        seconds.append(time.perf_counter() - started)
    assert np.isclose(data.time, 0.08 * STEPS), "it blew up and started again"
    return round(1000 * median(seconds), 2)


if __name__ == "__main__":
    results, rows = Results("soft_speed", __doc__), []
    for material, (name, *resolutions) in MATERIALS.items():
        small, large = (results.measure(f"{material} {size}", cost, name, resolution=size) for size in resolutions)
        pixels = results.measure(f"{material} pixels", cost, name, observation="pixels")
        if small and large and pixels:
            speeds = [round(1000 / result["ms"]) for result in (small, pixels, large)]
            rows.append(
                [material, *speeds, *(f"{large[key] / small[key]:.1f}x" for key in ("particles", "ms", "kilobytes"))]
            )
    table(["", "Steps/s", "With pixels", "Large", "Particles", "Time", "Memory"], rows)
    table(
        ["MuJoCo's time step", "ms"],
        [[dt, results.measure(f"mujoco {dt}", flex_cost, dt)] for dt in (0.002, 0.005, 0.01)],
    )
