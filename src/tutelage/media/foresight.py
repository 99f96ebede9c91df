"""Figures of a world model's open-loop predictions. A pair is the truth and the prediction, along its first axis."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from tutelage.media import video
from tutelage.media.plots import named_entries, tidy

KEY_FRAMES, MOST_CURVES, CURVES_ACROSS = 10, 12, 4
HELD_AT_THE_END = 5


def sheet(
    frames: Mapping[str, np.ndarray],
    curves: Mapping[str, np.ndarray],
    context: int,
    errors: np.ndarray,
    baseline: np.ndarray,
    title: str,
) -> Figure:
    """Plots one episode from pairs of RGB frames and pairs shaped (2, time, entry), above the errors by distance."""
    entries = [entry for name, pair in curves.items() for entry in named_entries(name, pair)][:MOST_CURVES]
    heights = [2.6] * (len(frames) + 1)
    if entries:
        heights.insert(-1, 2 * math.ceil(len(entries) / CURVES_ACROSS))
    figure = Figure(figsize=(11, sum(heights) + 0.4), dpi=100, layout="constrained")
    panels = list(figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0])
    for pair in frames.values():
        _key_frames(panels.pop(0), pair, context)
    if entries:
        _curves(panels.pop(0), entries, context)
    axes = panels[0].subplots()
    ahead = 1 + np.arange(len(errors))
    axes.plot(ahead, baseline, ".-", color="grey", label="repeating the last observation seen")
    axes.plot(ahead, errors, ".-", color="C1", label="prediction")
    axes.set(xlabel="steps ahead", ylabel="mean squared error", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    tidy(axes)
    figure.suptitle(title, parse_math=False)
    return figure


def side_by_side(pair: np.ndarray, valid: np.ndarray, context: int) -> Iterator[np.ndarray]:
    """Yields episodes side by side, from RGB frames shaped (2, time, episode, ...). One that has ended stands still."""
    lengths = valid.sum(0)
    for time in range(lengths.max() + HELD_AT_THE_END):
        rows = np.minimum(time, lengths - 1)
        captions = [f"truth, step {row}" for row in rows] + [f"model, {_distance(row, context)}" for row in rows]
        yield video.tiled([*np.concatenate(pair[:, rows, np.arange(len(rows))])], captions, columns=len(rows))


def _key_frames(panel: SubFigure, pair: np.ndarray, context: int) -> None:
    length = pair.shape[1]
    rows = np.unique([0, *np.linspace(min(context, length) - 1, length - 1, KEY_FRAMES - 1).round().astype(int)])
    for name, images, line in zip(("truth", "model"), pair, panel.subplots(2, len(rows), squeeze=False), strict=True):
        line[0].set_ylabel(name)
        for axes, row in zip(line, rows, strict=True):
            axes.imshow(images[row], interpolation="nearest")
            axes.set(xticks=[], yticks=[])
            if name == "model":
                axes.set_xlabel(_distance(row, context), color="C1" if row >= context else "black")


def _curves(panel: SubFigure, entries: list[tuple[str, np.ndarray]], context: int) -> None:
    columns = min(len(entries), CURVES_ACROSS)
    for index, (name, (truth, predicted)) in enumerate(entries):
        axes = panel.add_subplot(math.ceil(len(entries) / columns), columns, index + 1)
        ahead = np.arange(len(truth)) - context + 1
        axes.axvspan(ahead[0], 0, color="grey", alpha=0.15, linewidth=0, label="seen")
        axes.plot(ahead, truth, color="black", label="truth")
        axes.plot(ahead, predicted, "--", color="C1", label="model")
        axes.set_title(name, fontsize="medium", parse_math=False)
        tidy(axes)
        if index == 0:
            axes.legend(frameon=False, fontsize="small")


def _distance(row: int, context: int) -> str:
    return "seen" if row < context else f"{row - context + 1} ahead"
