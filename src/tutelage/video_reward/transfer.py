"""A small CycleGAN (Zhu et al., 2017) that redraws frames in another look, learnt from unpaired frames."""

from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from PIL import Image

from tutelage.media.video import tiled
from tutelage.nets.layers import Dense
from tutelage.util.files import replacing
from tutelage.video_reward.clips import clips_in, read_clips
from tutelage.video_reward.fitting import check_output, fitted, schedule, write_model
from tutelage.video_reward.lookalikes import lookalikes
from tutelage.video_reward.settings import TransferSettings

TILE, WIDTH = 4, 16
MOST_CLIPS, FRAMES, SHOWN = 1000, 4, 6


class Painter(eqx.Module):
    """Recolours each pixel by its colour, its place and the tiles around it, and so cannot move anything."""

    colour: Dense
    tile: Dense
    context: Dense
    texture: Array
    hidden: Dense
    paint: Dense

    def __init__(self, side: int, key: Array) -> None:
        keys = jax.random.split(key, 5)
        self.colour, self.tile = Dense(3, WIDTH, keys[0], 4.0), Dense(TILE**2 * 3, WIDTH, keys[1])
        self.context = Dense(9 * WIDTH, WIDTH, keys[4], 0.3)
        self.texture = jnp.zeros((side, side, WIDTH))
        self.hidden, self.paint = Dense(WIDTH, WIDTH, keys[2]), Dense(WIDTH, 3, keys[3], 0.1)

    def __call__(self, frames: Array) -> Array:
        """Colours run from -1 to 1."""
        tiles = jnp.pad(jax.nn.relu(self.tile(_folded(frames, TILE))), [(0, 0), (1, 1), (1, 1), (0, 0)])
        side = frames.shape[1] // TILE
        windows = [tiles[:, row : row + side, column : column + side] for row in range(3) for column in range(3)]
        around = self.context(jnp.concatenate(windows, -1)).repeat(TILE, 1).repeat(TILE, 2)
        x = jax.nn.relu(self.colour(frames) + around + self.texture)
        return self.paint(jax.nn.relu(self.hidden(x)))


class Discriminator(eqx.Module):
    """Judges patches of three sizes, knowing where each is."""

    layers: list[Dense]
    places: list[Array]
    verdicts: list[Dense]

    def __init__(self, side: int, key: Array) -> None:
        widths, keys = [3, WIDTH, 2 * WIDTH, 4 * WIDTH], jax.random.split(key, (2, 3))
        self.layers = [Dense(4 * widths[level], widths[level + 1], keys[0, level]) for level in range(3)]
        self.places = [jnp.zeros((side >> level, side >> level, widths[level])) for level in (1, 2, 3)]
        self.verdicts = [Dense(widths[level + 1], 1, keys[1, level], 0.1) for level in range(3)]

    def doubt(self, frames: Array, target: float) -> Array:
        """The least-squares loss (Mao et al., 2017)."""
        x, total = frames, jnp.zeros(())
        for layer, place, verdict in zip(self.layers, self.places, self.verdicts, strict=True):
            x = jax.nn.leaky_relu(layer(_folded(x, 2)) + place, 0.2)
            total += ((verdict(x) - target) ** 2).mean()
        return total


def train_transfer(source: Path, target: Path, settings: TransferSettings, progress: bool) -> Path:
    """Returns the model's file. A sheet of examples goes beside it."""
    out, generator = check_output(settings.out), np.random.default_rng(settings.seed)
    looks = []
    for paths in [clips_in(source), clips_in(target)]:
        some = [paths[number] for number in generator.permutation(len(paths))[:MOST_CLIPS]]
        looks.append(np.concatenate(read_clips(some, FRAMES, settings.size, progress)))
    redrawn = partial(_redrawn, _fit(looks, settings, progress))
    ours, theirs = (generator.choice(frames, SHOWN) for frames in looks)
    write_model(out, redrawn, ours, "redrawn", {})
    captions = np.repeat(["source", "redrawn", "target, unpaired"], SHOWN).tolist()
    sheet = out.with_suffix(".png")
    with replacing(sheet) as unfinished:
        Image.fromarray(tiled([*ours, *np.asarray(redrawn(ours)), *theirs], captions, columns=SHOWN)).save(
            unfinished, "PNG"
        )
    return out


def _fit(looks: list[np.ndarray], settings: TransferSettings, progress: bool) -> Painter:
    generator = np.random.default_rng([settings.seed, 1])
    collages = [lookalikes(looks[look], looks[1 - look]) for look in (0, 1)]
    optimizer = optax.adam(schedule(settings.learning_rate, settings.updates), b1=0.5)

    def painters_loss(
        painters: list[Painter], critics: list[Discriminator], real: list[Array], alike: list[Array]
    ) -> tuple:
        """Painter i draws in look i, which critic i judges."""
        drawn = [painters[look](real[1 - look]) for look in (0, 1)]
        fooling = sum(critics[look].doubt(drawn[look], 1.0) for look in (0, 1))
        cycles = sum(abs(painters[look](drawn[1 - look]) - real[look]).mean() for look in (0, 1))
        unlike = sum(
            (abs(own - its[..., :3] / 127.5 + 1) * its[..., 3:]).mean()
            for own, its in zip(drawn, alike[::-1], strict=True)
        )
        return fooling + settings.cycle_weight * cycles + settings.likeness_weight * unlike, drawn

    def critics_loss(critics: list[Discriminator], real: list[Array], drawn: list[Array]) -> Any:
        return sum(critics[look].doubt(real[look], 1.0) + critics[look].doubt(drawn[look], 0.0) for look in (0, 1))

    def update(state: tuple, *pictures: Array) -> tuple:
        (painters, critics), moments = state
        real, alike = [frames / 127.5 - 1 for frames in pictures[:2]], list(pictures[2:])
        for_painters, drawn = jax.grad(painters_loss, has_aux=True)(painters, critics, real, alike)
        changes, moments = optimizer.update((for_painters, jax.grad(critics_loss)(critics, real, drawn)), moments)
        return optax.apply_updates((painters, critics), changes), moments

    def draw() -> tuple:
        chosen = [generator.integers(len(frames), size=settings.batch_size) for frames in looks]
        return tuple(frames[its] for frames, its in zip([*looks, *collages], 2 * chosen, strict=True))

    @jax.jit
    def networks(keys: Array) -> tuple:
        return [Painter(settings.size, key) for key in keys[0]], [Discriminator(settings.size, key) for key in keys[1]]

    start = networks(jax.random.split(jax.random.key(settings.seed), (2, 2)))
    return fitted(update, (start, optimizer.init(start)), draw, settings.updates, progress)[0][0][1]


def _redrawn(painter: Painter, pictures: Any) -> Array:
    return jnp.round(127.5 * (painter(pictures.astype(jnp.float32) / 127.5 - 1) + 1)).clip(0, 255).astype(jnp.uint8)


def _folded(x: Array, side: int) -> Array:
    count, height, width, depth = x.shape
    cut = x.reshape(count, height // side, side, width // side, side * depth)
    return cut.swapaxes(2, 3).reshape(count, height // side, width // side, -1)
