"""`tutelage report`: a comparison as a page, a figure or tables."""

import csv
import io
import logging
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tutelage.core.errors import TutelageError, UsageError, suggestion
from tutelage.core.settings import checked
from tutelage.media.comparing import Panel, comparison_figure
from tutelage.runs.run import watch
from tutelage.runs.store.folder import DEFAULT_PARENT
from tutelage.studies.report.comparison import AXES, RETURNS, Comparison
from tutelage.studies.report.page import page
from tutelage.studies.report.records import SECONDS, Place, find_records
from tutelage.studies.settings import ReportSettings
from tutelage.util.files import replacing, require_output, write_atomically

logger = logging.getLogger(__name__)

POINTS = 200
FILMED_STEPS, MOST_VIDEO_BYTES = 1000, 8_000_000


def report(*runs: Place | Iterable[Place], **options: Any) -> list[Path]:
    """Compares runs, folders of runs or lists of either, and returns the files written.

    Takes the options of `tutelage report`.
    """
    settings = checked(ReportSettings, options)
    out = settings.out.expanduser()
    writers = {".html": _write_page, ".png": _write_figure, ".pdf": _write_figure, ".csv": _write_tables}
    require_output(out, "--out", writers)
    by_env = defaultdict(list)
    for record in find_records(runs or [DEFAULT_PARENT]):
        by_env[record.config["env"]].append(record)
    known = {name for records in by_env.values() for record in records for name in record.series}
    if settings.metric and settings.metric not in known:
        raise UsageError(f"No run has the metric {settings.metric}.{suggestion(settings.metric, known)}")
    return writers[out.suffix.lower()]([Comparison(*entry, settings) for entry in by_env.items()], settings, out)


def _write_page(comparisons: Sequence[Comparison], settings: ReportSettings, out: Path) -> list[Path]:
    room = MOST_VIDEO_BYTES // len(comparisons)
    films = [_film(comparison, settings.trust, room) if settings.video else None for comparison in comparisons]
    write_atomically(out, page(comparisons, films).encode())
    return [out]


def _film(comparison: Comparison, trust: bool, room: int) -> bytes | None:
    if not (best := comparison.best):
        return None
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "best.mp4")
            options = {"best": best.folder.best.exists(), "eval_max_steps": FILMED_STEPS, "trust": trust}
            watch(best.run, out=path, **options)
            if path.stat().st_size <= room:
                return path.read_bytes()
        reason = f"It is over {room / 1e6:.2g} MB; tutelage watch makes it."
    except TutelageError as error:
        reason = str(error)
    comparison.notes.append(f"The video of {best.folder} is left out. {reason}")
    logger.warning("%s", comparison.notes[-1])
    return None


def _write_figure(comparisons: Sequence[Comparison], _: ReportSettings, out: Path) -> list[Path]:
    def panel(comparison: Comparison, axis: str) -> Panel:
        curves = {group.label: group.curve(comparison.metric, axis, POINTS) for group in comparison.groups}
        lines = comparison.baseline_lines if comparison.metric in RETURNS else []
        present = {label: curve for label, curve in curves.items() if curve is not None}
        return Panel(comparison.env, axis, comparison.metric, present, lines)

    figure = comparison_figure([[panel(comparison, axis) for axis in AXES] for comparison in comparisons])
    with replacing(out) as partial:
        figure.savefig(partial, format=out.suffix.lower()[1:])
    return [out]


def _write_tables(comparisons: Sequence[Comparison], _: ReportSettings, out: Path) -> list[Path]:
    groups: list[dict[str, Any]] = []
    runs: list[dict[str, Any]] = []
    curves: list[dict[str, Any]] = []
    for comparison in comparisons:
        for group in comparison.groups:
            which: dict[str, Any] = {"env": comparison.env, "group": group.label}
            row = which | {"runs": len(group.returns)} | {f"baseline {name}": x for name, x in group.baselines.items()}
            estimates = {"iqm": group.iqm, "mean": group.mean, "chance to beat the first": group.beats_the_best}
            for name, found in (estimates | {f"lead over {name}": lead for name, lead in group.leads.items()}).items():
                row |= dict(zip((name, f"{name} low", f"{name} high"), found or (), strict=False))
            groups.append(row)
            for record in group.records:
                score = group.returns[record].mean() if record in group.returns else math.nan
                facts: dict[str, Any] = {
                    "run": record.folder.name,
                    "seed": record.config.get("seed"),
                    "steps": record.steps,
                }
                facts |= {"finished": record.is_finished, "seconds": record.latest(SECONDS)}
                runs.append(which | facts | {"restarts": record.latest("restarts"), "score": score})
            for axis in AXES:
                curve = group.curve(comparison.metric, axis, POINTS)
                for point in () if curve is None else curve.T:
                    numbers = dict(zip(("x", "mean", "low", "high", "runs", "ended"), point, strict=True))
                    curves.append(which | {"metric": comparison.metric, "axis": axis} | numbers)
    paths = [out, out.with_stem(f"{out.stem}-runs"), out.with_stem(f"{out.stem}-curves")]
    for path, rows in zip(paths, (groups, runs, curves), strict=True):
        write_atomically(path, _csv(rows))
    return paths


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    """The byte order mark tells spreadsheets that it is UTF-8."""
    names, text = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    csv.writer(text).writerows(map(_cells, [names, *([row.get(name, "") for name in names] for row in rows)]))
    return text.getvalue().encode("utf-8-sig")


def _cells(values: Iterable[Any]) -> list[Any]:
    """A spreadsheet would run text that starts like a formula."""
    return [
        "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value
        if isinstance(value, str)
        else value
        if value == value
        else ""
        for value in values
    ]
