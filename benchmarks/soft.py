"""Cloth, rope and water: baselines and learnt scores on held-out starts, and the gallery."""

import re
import shutil
from statistics import fmean

import numpy as np
from harness import HERE, RUNS, Results, table
from PIL import Image

import tutelage
from tutelage.media.video import tiled
from tutelage.worlds import WORLDS, make_env

TASKS = [name[9:-3] for name, listing in WORLDS.items() if listing.entry_point.startswith("soft.")]
SEEDS = {"SAC, RopeFlatten": [0]}  # it takes over ten minutes; the others have three
PIXELS = {"env_args": {"observation": "pixels"}, "action_repeat": 3}
SEARCH = {"horizon": 8, "candidates": 128, "elites": 12}
CASES = {
    "SAC, PassWater": ("sac", {"steps": 20_000}),
    "SAC, RopeFlatten": (
        "sac",
        {"steps": 4_000_000, "action_repeat": 3, "updates_per_step": 0.12, "envs": 32, "gamma": 0.9, "n_step": 2},
    ),
    "SAC, ClothDrop": ("sac", {"steps": 110_000}),
    "SAC with CURL from pixels, ClothDrop": ("sac", {"steps": 15_000, "curl": True, "updates_per_step": 0.2, **PIXELS}),
    "PlaNet from pixels, ClothDrop": ("planet", {"steps": 15_000, **SEARCH, **PIXELS}),
    "Dreamer from pixels, ClothDrop": ("dreamer", {"steps": 15_000, **PIXELS}),
}
# The share of the scripted episode after which the gallery shows each task.
MOMENTS = {"PourWater": 0.62, "PourWaterAmount": 0.7, "RopeFlatten": 0.12, "RopeConfiguration": 0.9}
MOMENTS |= {"ClothFlatten": 0.5, "ClothFoldCrumpled": 0.02, "ClothDrop": 0.5, "RigidClothDrop": 0.47}


def scored(policy, **options):
    return round(tutelage.evaluate(policy, episodes=100, **options).info["normalized_performance"], 3)


def let_go(observation):
    return np.array([0, 0, 0, -1] * 2, np.float32)


def trained(name, seed):
    (agent, settings), out = CASES[name], RUNS / re.sub(r"\W+", "-", f"{name} {seed}")
    env = f"tutelage/{name.partition(', ')[2]}-v0"
    run = tutelage.train(agent, env, seed=seed, out=out, progress=False, eval_every=0, **settings)
    result = {"performance": scored(run), "steps": run.steps, "seconds": round(run.seconds)}
    if seed:  # the first seed's run stays, for its pictures
        shutil.rmtree(out)
    return result


def gallery():
    frames = []
    for name in TASKS:
        env = make_env(f"tutelage/{name}-v0", "rgb_array")
        env.reset(seed=1)
        for _ in range(round(MOMENTS.get(name, 0.3) * env.world.max_steps)):
            env.step(env.scripted_action())
        frames.append(np.asarray(Image.fromarray(env.render()).resize((320, 320), Image.Resampling.LANCZOS)))
    Image.fromarray(tiled(frames, TASKS, columns=5)).save(HERE.parent / "docs" / "soft.jpg", quality=88)
    return len(frames)


if __name__ == "__main__":
    results = Results("soft", __doc__)
    baselines = [
        [
            task,
            *(
                results.measure(f"{name} {task}", scored, name, env=f"tutelage/{task}-v0")
                for name in ("random", "scripted")
            ),
        ]
        for task in TASKS
    ]
    table(["Task", "Random", "Scripted"], baselines)
    table(["Letting go at once"], [[results.measure("letting go", scored, let_go, env="tutelage/ClothDrop-v0")]])
    runs = {
        name: [results.measure(f"{name} seed {seed}", trained, name, seed) for seed in SEEDS.get(name, range(3))]
        for name in CASES
    }
    rows = [
        [name, seeds[0]["steps"], f"{fmean(run['performance'] for run in seeds):.2f}"]
        + [[run[key] for run in seeds] for key in ("performance", "seconds")]
        for name, seeds in runs.items()
        if all(seeds)
    ]
    table(["", "Steps", "Performance", "By seed", "Seconds"], rows)
    results.measure("gallery", gallery)
