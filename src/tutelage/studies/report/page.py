"""The report's page, which holds all that it needs."""

import base64
import hashlib
import math
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import tomli_w

from tutelage.studies.report.comparison import AXES, RETURNS, Comparison
from tutelage.studies.statistics import Estimate

MOST_POINTS, FEWEST_POINTS, POINTS_IN_ALL = 200, 12, 250_000


def page(comparisons: Sequence[Comparison], videos: Sequence[bytes | None]) -> str:
    files = resources.files(__package__)
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters |= {"number": _number, "interval": _interval, "toml": tomli_w.dumps}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    curves = sum(len(AXES) * len(comparison.groups) * len(comparison.metrics) for comparison in comparisons)
    points = min(max(POINTS_IN_ALL // max(curves, 1), FEWEST_POINTS), MOST_POINTS)
    script = (files / "page.js").read_text(encoding="utf-8")
    return templates.from_string((files / "page.html").read_text(encoding="utf-8")).render(
        comparisons=comparisons,
        videos=[video and base64.b64encode(video).decode() for video in videos],
        data=[_charts(comparison, points) for comparison in comparisons],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _charts(comparison: Comparison, points: int) -> dict[str, Any]:
    curves = {
        metric: {axis: [_listed(group.curve(metric, axis, points)) for group in comparison.groups] for axis in AXES}
        for metric in comparison.metrics
    }
    labels = [group.label for group in comparison.groups]
    return {"labels": labels, "curves": curves, "baselines": comparison.baseline_lines, "returns": RETURNS}


def _listed(curve: np.ndarray | None) -> list | None:
    if curve is None:
        return None
    rows = curve if curve[4].max() > 1 else curve[:2]
    return [[float(f"{value:.5g}") if math.isfinite(value) else None for value in row] for row in rows.tolist()]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _interval(found: Estimate) -> str:
    return "" if math.isnan(found.low) else f"{_number(found.low)} to {_number(found.high)}"
