"""`tutelage report`: a comparison as a page, a figure or tables."""

import csv
import io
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
from tutelage.studies.report.comparison import AXES, RETURNS, Comparison, RunGroup
from tutelage.studies.report.page import page
from tutelage.studies.report.records import SECONDS, RunPath, find_records
from tutelage.studies.settings import ReportSettings
from tutelage.util.files import replacing, require_output, write_atomically
from tutelage.util.spelling import option

POINTS = 200
CURVE_COLUMNS = ("x", "mean", "low", "high", "runs", "ended")
FILMED_STEPS, MOST_VIDEO_BYTES = 1000, 8_000_000


def report(*runs: RunPath | Iterable[RunPath], **options: Any) -> list[Path]:
    """Compares runs, folders of runs or lists of either, and returns the files written.

    Takes the options of `tutelage report`.
    """
    settings = checked(ReportSettings, options)
    out = settings.out.expanduser()
    writers = {".html": _write_page, ".png": _write_figure, ".pdf": _write_figure, ".csv": _write_tables}
    require_output(out, option("out"), writers)
    by_env = defaultdict(list)
    for record in find_records(runs or [DEFAULT_PARENT]):
        by_env[record.config["env"]].append(record)
    known = {name for records in by_env.values() for record in records for name in record.series}
    if settings.metric and settings.metric not in known:
        raise UsageError(f"No run has the metric {settings.metric}.{suggestion(settings.metric, known)}")
    comparisons = [Comparison(env, records, settings) for env, records in by_env.items()]
    return writers[out.suffix.lower()](comparisons, settings, out)


def _write_page(comparisons: Sequence[Comparison], settings: ReportSettings, out: Path) -> list[Path]:
    most_bytes = MOST_VIDEO_BYTES // len(comparisons)
    videos = [_video(comparison, settings.trust, most_bytes) if settings.video else None for comparison in comparisons]
    write_atomically(out, page(comparisons, videos).encode())
    return [out]


def _video(comparison: Comparison, trust: bool, most_bytes: int) -> bytes | None:
    if not (best := comparison.best):
        return None
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "best.mp4")
            watch(best.run, out=path, best=best.folder.best.exists(), eval_max_steps=FILMED_STEPS, trust=trust)
            if path.stat().st_size <= most_bytes:
                return path.read_bytes()
        reason = f"It is over {most_bytes / 1e6:.2g} MB; tutelage watch makes it."
    except TutelageError as error:
        reason = str(error)
    comparison.note(f"The video of {best.folder} is left out. {reason}")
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
    groups, runs, curves = [], [], []
    for comparison in comparisons:
        for group in comparison.groups:
            which: dict[str, Any] = {"env": comparison.env, "group": group.label}
            groups.append(which | _group_row(group))
            for record in group.records:
                score = group.returns[record].mean() if record in group.returns else math.nan
                row = which | {"run": record.folder.name, "seed": record.config.get("seed"), "steps": record.steps}
                row |= {"finished": record.is_finished, "seconds": record.latest(SECONDS)}
                runs.append(row | {"restarts": record.latest("restarts"), "score": score})
            for axis in AXES:
                if (curve := group.curve(comparison.metric, axis, POINTS)) is not None:
                    row = which | {"metric": comparison.metric, "axis": axis}
                    curves += [row | dict(zip(CURVE_COLUMNS, point, strict=True)) for point in curve.T]
    paths = [out, out.with_stem(f"{out.stem}-runs"), out.with_stem(f"{out.stem}-curves")]
    for path, rows in zip(paths, (groups, runs, curves), strict=True):
        write_atomically(path, _csv(rows))
    return paths


def _group_row(group: RunGroup) -> dict[str, Any]:
    row = {"runs": len(group.returns)} | {f"baseline {name}": mean for name, mean in group.baselines.items()}
    estimates = {"iqm": group.iqm, "mean": group.mean, "chance to beat the first": group.beats_the_best}
    estimates |= {f"lead over {name}": lead for name, lead in group.leads.items()}
    for name, estimate in estimates.items():
        if estimate:
            row |= {name: estimate.value, f"{name} low": estimate.low, f"{name} high": estimate.high}
    return row


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name, "")) for name in names] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # the byte order mark tells spreadsheets that it is UTF-8


def _cell(value: Any) -> Any:
    """Blanks NaN, and quotes text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value if value == value else ""
