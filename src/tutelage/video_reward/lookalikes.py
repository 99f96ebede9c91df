"""For frames in one look, collages of the patches in another look that have the most similar outlines.

Left to itself, a small CycleGAN gives small things any colour that it can undo again. These tell it which is meant.
"""

import itertools

import numpy as np

BLOCKS, CONTRAST, MOVING_WEIGHT = 8, 24, 4


def lookalikes(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns a collage for each source frame, of the target's blocks that match best at the same place, with a margin.

    A fourth channel says how much each pixel counts: nothing where only one of the two shows a moving thing, as that
    would teach the translator to rub small things out.
    """
    side = source.shape[1] // BLOCKS
    margin = 3 * side // 4
    outlines = [_outlines(source), _outlines(target)]
    marked = np.concatenate([target, outlines[1][..., :1]], -1)
    collages = np.empty((*source.shape[:-1], 4), np.uint8)
    for corner in itertools.product(range(0, source.shape[1], side), repeat=2):
        around = tuple(slice(max(start - margin, 0), start + side + margin) for start in corner)
        own, others = (masks[:, *around].reshape(len(masks), -1).astype(np.float32) for masks in outlines)
        block = tuple(slice(start, start + side) for start in corner)
        collages[:, *block] = marked[:, *block][(2 * own @ others.T - others.sum(1)).argmax(1)]
    moving = outlines[0][..., 0]
    collages[..., 3] = (collages[..., 3] == moving) * np.where(moving, MOVING_WEIGHT, 1)
    return collages


def _outlines(frames: np.ndarray) -> np.ndarray:
    """Returns masks of where each frame differs from the median one, and of where colours change there."""
    signed = frames.astype(np.int16)
    moved = abs(signed - np.median(frames[:500], 0).astype(np.int16)).max(-1) > CONTRAST
    edges = (abs(signed - np.roll(signed, 1, axis)).max(-1) > 2 * CONTRAST for axis in (1, 2))
    return np.stack([moved, moved & np.logical_or(*edges)], -1)
