"""The README's animation: six worlds under their scripts."""

import itertools

import numpy as np
from harness import HERE, Results
from PIL import Image, ImageOps

from tutelage.envs.film import step_frames
from tutelage.worlds import make_env
from tutelage.worlds.arm.world import Arm

SIDE, FRAMES, MILLISECONDS = 144, 72, 90


def played(env, options):
    """Frames for ever. `options` are those of the episodes, in turn."""
    for seed, option in enumerate(itertools.cycle(options), 1):
        env.reset(seed=seed, options=option)
        over = False
        while not over:
            if hasattr(env, "agents"):
                env.step({agent: env.scripts["restrained"](agent) for agent in env.agents})
                over = not env.agents
            else:
                over = any(env.step(env.scripted_action())[2:4])
            yield from step_frames(env, True)[::2]


def animate():
    names = ("TwoDoor", "Commons", "Snake", "ClothFold", "PourWater")
    films = [played(make_env(f"tutelage/{name}-v0", "rgb_array"), [None]) for name in names]
    films.append(played(Arm(), [{"task": task} for task in ("put_into", "push_left_to_right", "put_onto", "pick_up")]))
    rows = [
        np.hstack([ImageOps.pad(Image.fromarray(next(film)), (SIDE, SIDE), color=(36, 39, 46)) for film in films])
        for _ in range(FRAMES)
    ]
    palette = Image.fromarray(np.vstack(rows[::8])).quantize(128, Image.Quantize.FASTOCTREE)
    first, *rest = (Image.fromarray(row).quantize(palette=palette, dither=Image.Dither.NONE) for row in rows)
    path = HERE.parent / "docs" / "worlds.gif"
    first.save(path, save_all=True, append_images=rest, duration=MILLISECONDS, loop=0, optimize=True)
    return path.stat().st_size


if __name__ == "__main__":
    Results("animation", __doc__).measure("bytes", animate)
