"""Learning curves of groups of runs, with their intervals."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tutelage.media.plots import legend_beside, tidy

MOST_NAMED = 10


class Panel(NamedTuple):
    """One plot: a curve for each group of runs, and named horizontal lines."""

    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, np.ndarray]
    """The curves, best first. Their rows are x, the mean, the interval's ends, the runs and those that have ended."""
    levels: Sequence[tuple[str, float]]


def comparison_figure(rows: Sequence[Sequence[Panel]]) -> Figure:
    figure = Figure(figsize=(12, 4.2 * len(rows)), dpi=150, layout="constrained")
    for panels, row in zip(rows, figure.subplots(len(rows), len(rows[0]), squeeze=False, sharey="row"), strict=True):
        for panel, axes in zip(panels, row, strict=True):
            entries = []
            for index, (label, (x, mean, low, high, _, ended)) in enumerate(panel.curves.items()):
                colour, zorder = (f"C{index}", 3) if index < MOST_NAMED else ("0.8", 2)
                if len(x) == 1:
                    axes.vlines(x, low, high, color=colour, alpha=0.4, zorder=zorder)
                    (line,) = axes.plot(x, mean, "o", color=colour, zorder=zorder)
                else:
                    axes.plot(x, mean, "--", color=colour, zorder=zorder)
                    (line,) = axes.plot(x[ended == 0], mean[ended == 0], color=colour, zorder=zorder)
                axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
                if index < MOST_NAMED:
                    entries.append((line, textwrap.fill(label, 40, max_lines=3)))
            for index, (name, level) in enumerate(panel.levels):
                entries.append((axes.axhline(level, color="0.35", linestyle=(0, (1 + 3 * index, 2))), name))
            axes.set_xlabel(panel.x_label)
            axes.set_xlim(left=0)
            if panel.x_label == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            tidy(axes)
        row[0].set_ylabel(panels[0].y_label, parse_math=False)
        row[0].set_title(panels[0].title, parse_math=False, loc="left")
        legend_beside(row[-1], [line for line, _ in entries], [f" {label}" for _, label in entries])
    return figure
