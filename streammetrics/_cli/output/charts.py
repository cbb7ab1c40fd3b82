"""The page's charts, as SVG images."""

from __future__ import annotations

import base64
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import streammetrics as sm
from streammetrics._cli.report import Report, interval, moment
from streammetrics._errors import InputError

_INK, _LINE, _LIMIT = "#48505c", "#2563b0", "#c0392b"
_CURVES = {"roc": "ROC", "pr": "Precision and recall", "calibration": "Calibration"}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "streammetrics",
    "font.size": 9,
    "legend.fontsize": 7,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#e8eaee",
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
}


class Chart(NamedTuple):
    title: str
    address: str


class Point(NamedTuple):
    """A stretch of the log, in epoch seconds or in rows."""

    start: float
    end: float
    result: sm.Result


def curves(result: sm.Result, ranked: sm.Result) -> Iterator[Chart]:
    """Those of the curves that these results have."""
    for kind, title in _CURVES.items() if result.count else ():
        with matplotlib.rc_context(_STYLE):
            axes = Figure((3.6, 3.3), layout="constrained").subplots()
            try:
                (result if kind == "calibration" else ranked).plot(kind, ax=axes)  # type: ignore[arg-type]
            except InputError:
                continue
            axes.set_title("")
            yield Chart(title, _address(axes))


def trend(points: Sequence[Point], metric: str, report: Report, zone: tzinfo | None) -> Chart:
    """With no `zone`, the points are in rows."""
    middles: Any = [(point.start + point.end) / 2 for point in points]
    ends = np.array([interval(point.result, metric) or (math.nan, math.nan) for point in points])
    with matplotlib.rc_context(_STYLE):
        axes = Figure((3.6, 2.2), layout="constrained").subplots()
        if zone:
            middles = list(map(moment, middles))
            if middles[-1].year > 9000:  # a margin could pass the last year that matplotlib knows
                axes.set_xmargin(0)
            locator = dates.AutoDateLocator(zone, minticks=2, maxticks=6)
            axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, zone))
        else:
            axes.xaxis.set(major_locator=ticker.MaxNLocator(4), major_formatter=ticker.EngFormatter(sep=""))
            axes.set_xlabel("row")
        axes.fill_between(middles, *ends.T, color=_LINE, alpha=0.15, linewidth=0)
        values = [point.result[metric] for point in points]
        axes.plot(middles, values, color=_LINE, linewidth=1.4, marker="o", markersize=2.5 * (len(points) <= 60))
        for rule in report.rules:
            if rule.metric == metric:
                axes.axhline(report.limit_of(rule), color=_LIMIT, linestyle="--", linewidth=1)
        return Chart(metric, _address(axes))


def _address(axes: Axes) -> str:
    """A data URL. A browser runs no script in an image, whatever text the image holds."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        axes.figure.savefig(buffer, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
