"""A report as one line of JSON. Programs depend on this shape, so keys may be added but never changed."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import streammetrics as sm
from streammetrics._cli.alerts import Alert, interval
from streammetrics._cli.report import Report


def to_line(report: Report, periods: Sequence[Report] = ()) -> str:
    line: dict[str, Any] = {"count": report.result.count, "skipped": report.skipped, **_stretch(report)}
    if report.version is not None:
        line["version"] = report.version
    if report.late is not None:
        line["late"] = report.late
    line |= _figures(report.result) | _groups(report)
    if report.join is not None:
        line["join"] = dict(report.join)
    if report.rules:
        line["alerts"] = list(map(_alert, report.alerts))
    if periods:
        line["periods"] = [
            {"count": each.result.count, **_stretch(each), **_figures(each.result), **_groups(each)} for each in periods
        ]
    return json.dumps(line, allow_nan=False)


def _stretch(report: Report) -> dict[str, str]:
    return {"start": report.start.isoformat(), "end": report.end.isoformat()} if report.start and report.end else {}


def _groups(report: Report) -> dict[str, Any]:
    return {"groups": {name: {"count": group.count, **_figures(group)} for name, group in report.groups.items()}}


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _figures(result: sm.Result) -> dict[str, Any]:
    intervals = {key: interval(result, key) for key in result}
    return {
        "metrics": {key: _number(value) for key, value in result.items()},
        "intervals": {key: list(map(_number, ends)) for key, ends in intervals.items() if ends},
    }


def _alert(alert: Alert) -> dict[str, Any]:
    return {
        "rule": str(alert.rule),
        "state": "firing" if alert.firing else "recovered",
        "group": alert.group,
        "metric": alert.rule.metric,
        "value": _number(alert.value),
        "interval": alert.interval and list(map(_number, alert.interval)),
    }
