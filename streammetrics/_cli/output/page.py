"""A report as one HTML page that needs no other file."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np

import streammetrics as sm
from streammetrics._cli.escaping import plain
from streammetrics._cli.output import charts, grids
from streammetrics._cli.output.text import alert_line, chief_alerts, join_summary, summary
from streammetrics._cli.periods import Trend
from streammetrics._cli.report import Report
from streammetrics._storage.container import write_atomically

_MOST_GROUPS = 25
_MOST_PERIODS = 500
_MOST_ALERTS = 8
_ROWS_PER_POINT = 200


def trend_points(trend: Trend) -> list[charts.Point]:
    return [charts.Point(start, end, part.compute()) for start, end, part in trend.points(_ROWS_PER_POINT)]


def period_points(periods: Sequence[Report]) -> list[charts.Point]:
    return [
        charts.Point(period.start.timestamp(), period.end.timestamp(), period.result)
        for period in periods
        if period.start and period.end
    ]


def write_page(
    path: Path,
    sources: Sequence[str],
    report: Report,
    periods: Sequence[Report],
    points: Sequence[charts.Point],
    *,
    timed: bool = True,
    ranked: sm.Result | None = None,
) -> None:
    """`ranked` has the score sketches, where the report's own result lacks them."""
    chosen, left_out = chief_alerts(report, periods, _MOST_ALERTS)
    alerts = [alert_line(*each) for each in chosen] + [f"and {left_out:,} more"] * bool(left_out)
    counts = grids.matrix(report.result)
    zone = (periods[0] if periods else report).zone if timed else None
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        sources=plain(", ".join(sources), 200),
        summary=plain(summary(report)),
        join=report.join is not None and join_summary(report),
        alerts=alerts,
        limits=bool(report.rules),
        headlines=grids.metrics(report, report.headlines),
        metrics=grids.metrics(report, list(report.result)),
        confusion=grids.confusion(report.result),
        shares=None if counts is None else counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300),
        curves=list(charts.curves(report.result, ranked or report.result)),
        trend_title=f"Over time ({zone})" if timed else "Along the log",
        trends=[charts.trend(points, name, report, zone) for name in report.headlines if len(points) > 1],
        classes=grids.classes(report.result),
        groups=grids.groups(report, _MOST_GROUPS),
        periods=grids.periods(periods, _MOST_PERIODS),
    )
    write_atomically(path, page.encode())
