"""Figures and users' text, as people read them."""

from __future__ import annotations

import math
from datetime import datetime, time

from streammetrics._cli.alerts import Alert
from streammetrics._cli.escaping import plain
from streammetrics._cli.report import Report


def figure(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    if value and not 1e-3 <= abs(value) < 1e9:
        return f"{value:.3e}"
    return f"{value:.4f}" if abs(value) < 1000 else f"{value:,.1f}"


def amount(value: float) -> str:
    """A count, or a sum of weights."""
    return f"{value:,.0f}" if value < 1e15 and float(value).is_integer() else figure(value)


def span(ends: tuple[float, float] | None) -> str:
    return "" if ends is None or math.isnan(ends[0]) else f"{figure(ends[0])} to {figure(ends[1])}"


def times(moments: list[datetime]) -> list[str]:
    """Moments in their own zone, all cut to the least detail that loses nothing."""
    length = 23
    if not any(moment.microsecond for moment in moments):
        length = 19 if any(moment.second for moment in moments) else 16
    if all(moment.time() == time() for moment in moments):
        length = 10
    return [moment.isoformat(" ", "milliseconds")[:length] for moment in moments]


def summary(report: Report) -> str:
    """What was counted."""
    count = report.result.count
    parts = [f"{count:,} row{'s' * (count != 1)}"]
    if report.skipped:
        parts.append(f"{report.skipped:,} skipped")
    if report.late:
        parts.append(f"{report.late:,} late")
    if report.start and report.end:
        parts.append("{} to {} {}".format(*times([report.start, report.end]), report.zone))
    return f"{report.title}: {', '.join(parts)}"


def join_summary(report: Report) -> str:
    return "Labels: " + ", ".join(f"{count:,} {name}" for name, count in (report.join or {}).items())


def alert_line(alert: Alert) -> str:
    where = "overall" if alert.group is None else f"in group {plain(alert.group, 80)}"
    ends = span(alert.interval)
    value = f"{alert.rule.metric} is {figure(alert.value)}" + (f" ({ends})" if ends else "")
    return f"{'ALERT' if alert.firing else 'RECOVERED'} {alert.rule} {where}: {value}"
