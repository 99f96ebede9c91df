"""Learning curves of groups of runs, with their intervals."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tutelage.media.plots import tidy

MOST_NAMED = 10


class Panel(NamedTuple):
    title: str
    across: str
    up: str
    curves: Mapping[str, np.ndarray]
    """Each has rows for x, the mean, the interval's ends, the runs and those that have ended. The best comes first."""
    levels: Sequence[tuple[str, float]]


def comparison_figure(rows: Sequence[Sequence[Panel]]) -> Figure:
    figure = Figure(figsize=(12, 4.2 * len(rows)), dpi=150, layout="constrained")
    for panels, row in zip(rows, figure.subplots(len(rows), len(rows[0]), squeeze=False, sharey="row"), strict=True):
        for panel, axes in zip(panels, row, strict=True):
            named = []
            for place, (label, (x, mean, low, high, _, ended)) in enumerate(panel.curves.items()):
                colour, layer = (f"C{place}", 3) if place < MOST_NAMED else ("0.8", 2)
                if len(x) == 1:
                    axes.vlines(x, low, high, color=colour, alpha=0.4, zorder=layer)
                    (line,) = axes.plot(x, mean, "o", color=colour, zorder=layer)
                else:
                    axes.plot(x, mean, "--", color=colour, zorder=layer)
                    (line,) = axes.plot(x[ended == 0], mean[ended == 0], color=colour, zorder=layer)
                axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
                named += [(line, textwrap.fill(label, 40, max_lines=3))] * (place < MOST_NAMED)
            for place, (name, level) in enumerate(panel.levels):
                named.append((axes.axhline(level, color="0.35", linestyle=(0, (1 + 3 * place, 2))), name))
            axes.set_xlabel(panel.across)
            axes.set_xlim(left=0)
            if panel.across == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            tidy(axes)
        row[0].set_ylabel(panels[0].up, parse_math=False)
        row[0].set_title(panels[0].title, parse_math=False, loc="left")
        lines, labels = [line for line, _ in named], [f" {label}" for _, label in named]
        legend = row[-1].legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
