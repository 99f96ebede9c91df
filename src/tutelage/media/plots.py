"""The learning curve, and plots of an episode for environments that cannot draw themselves."""

import textwrap
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tutelage.util.files import replacing

MOST_LINES = 10
MOST_HEAT_ROWS = 256


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format="png")


def learning_curve(rows: Sequence[Mapping[str, float]], title: str) -> Figure:
    """Plots a run's returns, and its reward per step if no episode ended in the second half of it."""

    def series(name: str) -> np.ndarray:
        return np.array([row[name] for row in rows if name in row])

    def steps(name: str) -> list[float]:
        return [row["step"] for row in rows if name in row]

    figure = Figure(figsize=(8, 4.5), dpi=110, layout="constrained")
    rewards = series("train/reward_per_step")
    is_endless = rewards.size > 0 and max(steps("episode/return"), default=0) < rows[-1]["step"] / 2
    has_returns = not is_endless or bool(steps("episode/return") or steps("eval/return"))
    panels = figure.subplots(2 if has_returns and is_endless else 1, sharex=True, squeeze=False)[:, 0]
    axes = panels[0]
    axes.set_ylabel("return")
    if (training := series("episode/return")).size:
        axes.plot(steps("episode/return"), training, ".-" if training.size < 10 else "-", label="training episodes")
    for group, colour, label in [("eval", "C1", "evaluation"), ("eval_sampled", "C2", "evaluation with noise")]:
        if (mean := series(f"{group}/return")).size:
            x, deviation = steps(f"{group}/return"), series(f"{group}/return_std")
            text = f"{label} (mean ± deviation)"
            axes.errorbar(x, mean, deviation, fmt="o-", color=colour, capsize=3, elinewidth=1, label=text)
    if axes.has_data():
        axes.legend(frameon=False)
    if is_endless:
        panels[-1].plot(steps("train/reward_per_step"), rewards, ".-" if rewards.size < 10 else "-")
        panels[-1].set_ylabel("training reward per step")
    if rows and "simulated_seconds" in rows[-1]:
        dt = rows[-1]["simulated_seconds"] / rows[-1]["step"]
        clock = axes.secondary_xaxis("top", functions=(lambda x: np.multiply(x, dt), lambda x: np.divide(x, dt)))
        clock.set_xlabel("simulated seconds, over all copies")
    panels[-1].set(xlabel="environment steps", xlim=(0, None))
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels:
        tidy(panel)
    return figure


def episode_figure(
    observations: Mapping[str, np.ndarray], actions: Mapping[str, np.ndarray], rewards: np.ndarray, title: str
) -> Figure:
    """Plots an episode from its T+1 observations, and its T actions and rewards."""
    figure = Figure(figsize=(10, 8), dpi=100, layout="constrained")
    panels = figure.subplots(4, sharex=True, height_ratios=[3, 2, 1.2, 1.2])
    _draw_entries(panels[0], observations, "observation", "default")
    _draw_entries(panels[1], actions, "action", "steps-post")
    _draw_entries(panels[2], {"reward": rewards}, "reward", "steps-post")
    _draw_entries(panels[3], {"return": np.concatenate([[0], rewards.cumsum()])}, "return so far", "default")
    panels[3].set(xlabel="step", xlim=(0, len(rewards)))
    panels[3].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.suptitle(title, parse_math=False)
    return figure


def returns_figure(rewards: Mapping[str, np.ndarray], title: str) -> Figure:
    """Plots each player's return so far, from its rewards over one episode."""
    figure = Figure(figsize=(8, 4.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for player, values in rewards.items():
        axes.plot(values.cumsum(), drawstyle="steps-post", label=f" {player}")  # a leading _ would hide the label
    if len(rewards) <= MOST_LINES:
        axes.legend(frameon=False)
    axes.set(xlabel="step", ylabel="return so far")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(title, parse_math=False)
    tidy(axes)
    return figure


def state_chart(grids: Mapping[str, np.ndarray], panels: Mapping[str, np.ndarray], title: str) -> Figure:
    """Plots each panel's numbers, one for every point of one or two grids, the first of which runs across."""
    figure = Figure(figsize=(5 * len(panels), 4.2), dpi=110, layout="constrained")
    for axes, (name, values) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        if len(grids) == 1:
            axes.plot(*grids.values(), values)
            tidy(axes)
        else:
            colours = "viridis" if name == "value" else "coolwarm"
            figure.colorbar(axes.pcolormesh(*grids.values(), values, cmap=colours, shading="nearest"))
        for label, text in zip((axes.set_xlabel, axes.set_ylabel), grids, strict=False):
            label(text, parse_math=False)
        axes.set_title(name, parse_math=False)
    figure.suptitle(title, parse_math=False)
    return figure


def swept(figure: Figure, count: int) -> Generator[np.ndarray]:
    """Yields frames in which a figure's plots are revealed from left to right."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    whole = np.array(canvas.buffer_rgba())[..., :3]
    for share in np.linspace(0, 1, count):
        frame = whole.copy()
        for axes in figure.axes:
            left, bottom, right, top = axes.get_window_extent().extents
            rows = slice(len(frame) - int(top), len(frame) - int(bottom))
            ahead = frame[rows, int(left + share * (right - left)) : int(right)]
            ahead[:] = 255 - (255 - ahead) // 5
        yield frame


def _draw_entries(axes: Axes, parts: Mapping[str, np.ndarray], label: str, style: str) -> None:
    flat = {name.partition("/")[2]: values.reshape(len(values), -1) for name, values in parts.items()}
    columns = np.concatenate(list(flat.values()), 1, dtype=np.float64)
    if columns.shape[1] > MOST_LINES:
        shown = np.linspace(0, columns.shape[1] - 1, min(columns.shape[1], MOST_HEAT_ROWS)).astype(int)
        extent = (0, len(columns), columns.shape[1], 0)
        axes.imshow(_unit_range(columns[:, shown]).T, aspect="auto", interpolation="nearest", extent=extent)
        axes.set_ylabel(f"{label} entry\n(dark: its lowest, bright: its highest)")
        return

    names = [entry for name, values in flat.items() for entry, _ in named_entries(name, values)]
    spans = np.ptp(columns, axis=0)
    if spans.any() and np.ptp(columns) > 20 * spans[spans > 0].min():  # or the smallest would look flat
        names = [f"{name}  {x.min():.3g} to {x.max():.3g}" for name, x in zip(names, columns.T, strict=True)]
        columns = _unit_range(columns)
        label += "\n(each on its own scale)"
    if style == "steps-post":
        columns = np.concatenate([columns, columns[-1:]])
    lines = axes.plot(columns, drawstyle=style, linewidth=1.2)
    if len(names) > 1:
        legend_beside(axes, lines, names)
    axes.set_ylabel(label)
    tidy(axes)


def _unit_range(columns: np.ndarray) -> np.ndarray:
    spans = np.ptp(columns, axis=0)
    return (columns - columns.min(0)) / np.where(spans > 0, spans, 1)


def named_entries(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Splits an array along its last axis into entries called name[index], or just name if there is only one."""
    count = values.shape[-1]
    return [(f"{name}[{index}]" if count > 1 else name, values[..., index]) for index in range(count)]


def legend_beside(axes: Axes, lines: Sequence, labels: Sequence[str]) -> None:
    legend = axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def confusion_matrix(counts: np.ndarray, labels: Sequence[str], title: str) -> Figure:
    side = min(3.5 + 0.3 * len(labels), 30)
    figure = Figure(figsize=(side, side), dpi=100, layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlabel="taken for", ylabel="true label", title=title)
    return figure


def surfaces(grid: np.ndarray, names: Sequence[str], panels: Mapping[str, np.ndarray], title: str) -> Figure:
    """Plots each panel's numbers as a surface over every pair of the grid's points, the first of which runs across."""
    figure = Figure(figsize=(5 * len(panels), 5), dpi=110)
    figure.subplots_adjust(left=0.01, right=0.95, bottom=0.1, wspace=0.12)
    for place, (name, values) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place, projection="3d")
        axes.plot_surface(*np.meshgrid(grid, grid), values, cmap="viridis")
        for label, text in zip((axes.set_xlabel, axes.set_ylabel), names, strict=True):
            label(textwrap.fill(text, 30, max_lines=2), parse_math=False, labelpad=8)
        axes.set_title(name, parse_math=False)
    figure.suptitle(title, parse_math=False)
    return figure
