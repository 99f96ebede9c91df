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
from tutelage.video_reward.fitting import check_output, fit, schedule, write_model
from tutelage.video_reward.lookalikes import lookalikes
from tutelage.video_reward.settings import TransferSettings

TILE, WIDTH = 4, 16
MOST_CLIPS, FRAMES, SHOWN = 1000, 4, 6


class Translator(eqx.Module):
    """The generator. It recolours each pixel by its colour, its place and the tiles around it, so it moves nothing."""

    colour: Dense
    tile: Dense
    context: Dense
    texture: Array
    hidden: Dense
    output: Dense

    def __init__(self, side: int, key: Array) -> None:
        keys = jax.random.split(key, 5)
        self.colour = Dense(3, WIDTH, keys[0], 4.0)
        self.tile = Dense(TILE**2 * 3, WIDTH, keys[1])
        self.context = Dense(9 * WIDTH, WIDTH, keys[4], 0.3)
        self.texture = jnp.zeros((side, side, WIDTH))
        self.hidden = Dense(WIDTH, WIDTH, keys[2])
        self.output = Dense(WIDTH, 3, keys[3], 0.1)

    def __call__(self, frames: Array) -> Array:
        """Redraws frames whose colours run from -1 to 1."""
        tiles = jnp.pad(jax.nn.relu(self.tile(_space_to_depth(frames, TILE))), [(0, 0), (1, 1), (1, 1), (0, 0)])
        side = frames.shape[1] // TILE
        windows = [tiles[:, row : row + side, column : column + side] for row in range(3) for column in range(3)]
        around = self.context(jnp.concatenate(windows, -1)).repeat(TILE, 1).repeat(TILE, 2)
        x = jax.nn.relu(self.colour(frames) + around + self.texture)
        return self.output(jax.nn.relu(self.hidden(x)))


class Discriminator(eqx.Module):
    """A PatchGAN discriminator of patches of three sizes, which knows where each is."""

    layers: list[Dense]
    positions: list[Array]
    heads: list[Dense]

    def __init__(self, side: int, key: Array) -> None:
        widths = [3, WIDTH, 2 * WIDTH, 4 * WIDTH]
        keys = jax.random.split(key, (2, 3))
        self.layers = [Dense(4 * widths[level], widths[level + 1], keys[0, level]) for level in range(3)]
        self.positions = [jnp.zeros((side >> level, side >> level, widths[level])) for level in (1, 2, 3)]
        self.heads = [Dense(widths[level + 1], 1, keys[1, level], 0.1) for level in range(3)]

    def loss(self, frames: Array, target: float) -> Array:
        """The least-squares GAN loss (Mao et al., 2017)."""
        x = frames
        total = jnp.zeros(())
        for layer, position, head in zip(self.layers, self.positions, self.heads, strict=True):
            x = jax.nn.leaky_relu(layer(_space_to_depth(x, 2)) + position, 0.2)
            total += ((head(x) - target) ** 2).mean()
        return total


def train_transfer(source: Path, target: Path, settings: TransferSettings, progress: bool) -> Path:
    """Trains a translator, and returns its file. A sheet of examples goes beside it."""
    out = check_output(settings.out)
    generator = np.random.default_rng(settings.seed)
    looks = []
    for paths in [clips_in(source), clips_in(target)]:
        some = [paths[number] for number in generator.permutation(len(paths))[:MOST_CLIPS]]
        looks.append(np.concatenate(read_clips(some, FRAMES, settings.size, progress)))
    redrawn = partial(_redrawn, _fit(looks, settings, progress))
    sources, targets = (generator.choice(frames, SHOWN) for frames in looks)
    write_model(out, redrawn, sources, "redrawn", {})
    captions = np.repeat(["source", "redrawn", "target, unpaired"], SHOWN).tolist()
    sheet = tiled([*sources, *np.asarray(redrawn(sources)), *targets], captions, columns=SHOWN)
    with replacing(out.with_suffix(".png")) as unfinished:
        Image.fromarray(sheet).save(unfinished, "PNG")
    return out


def _fit(looks: list[np.ndarray], settings: TransferSettings, progress: bool) -> Translator:
    """Returns the translator from look 0 to look 1. Translator i draws in look i, which discriminator i judges."""
    generator = np.random.default_rng([settings.seed, 1])
    collages = [lookalikes(looks[look], looks[1 - look]) for look in (0, 1)]

    def translator_loss(translators: list, discriminators: list, real: list[Array], alike: list[Array]) -> tuple:
        fake = [translators[look](real[1 - look]) for look in (0, 1)]
        adversarial = sum(discriminators[look].loss(fake[look], 1.0) for look in (0, 1))
        cycle = sum(abs(translators[look](fake[1 - look]) - real[look]).mean() for look in (0, 1))
        pairs = zip(fake, alike[::-1], strict=True)
        unlike = sum((abs(own - collage[..., :3] / 127.5 + 1) * collage[..., 3:]).mean() for own, collage in pairs)
        return adversarial + settings.cycle_weight * cycle + settings.likeness_weight * unlike, fake

    def discriminator_loss(discriminators: list, real: list[Array], fake: list[Array]) -> Any:
        return sum(discriminators[i].loss(real[i], 1.0) + discriminators[i].loss(fake[i], 0.0) for i in (0, 1))

    def grad(networks: tuple, images: list[Array], alike: list[Array]) -> tuple:
        translators, discriminators = networks
        real = [frames / 127.5 - 1 for frames in images]
        translator_grads, fake = jax.grad(translator_loss, has_aux=True)(translators, discriminators, real, alike)
        return translator_grads, jax.grad(discriminator_loss)(discriminators, real, fake)

    def sample_batch() -> tuple:
        chosen = [generator.integers(len(frames), size=settings.batch_size) for frames in looks]
        return [looks[look][chosen[look]] for look in (0, 1)], [collages[look][chosen[look]] for look in (0, 1)]

    @jax.jit
    def init(keys: Array) -> tuple:
        side = settings.size
        return [Translator(side, key) for key in keys[0]], [Discriminator(side, key) for key in keys[1]]

    networks = init(jax.random.split(jax.random.key(settings.seed), (2, 2)))
    optimizer = optax.adam(schedule(settings.learning_rate, settings.updates), b1=0.5)
    translators, _ = fit(networks, optimizer, grad, sample_batch, settings.updates, progress)
    return translators[1]


def _redrawn(translator: Translator, images: Any) -> Array:
    return jnp.round(127.5 * (translator(images.astype(jnp.float32) / 127.5 - 1) + 1)).clip(0, 255).astype(jnp.uint8)


def _space_to_depth(x: Array, side: int) -> Array:
    count, height, width, depth = x.shape
    cut = x.reshape(count, height // side, side, width // side, side * depth)
    return cut.swapaxes(2, 3).reshape(count, height // side, width // side, -1)
