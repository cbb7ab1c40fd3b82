"""The metrics of one stream of values, which are kept as errors against a truth of zero."""

from __future__ import annotations

import math
from typing import Any

from streammetrics._declarations.metric import (
    ANY,
    MAGNITUDE,
    NEITHER,
    Catalogue,
    Interval,
    Metric,
    Need,
    Snapshot,
    once,
)
from streammetrics._formulas.quantiles import Distribution, Estimate
from streammetrics._metrics.regression import MEAN_ERROR, fields, of_moments
from streammetrics._settings.settings import Settings
from streammetrics._statistics.moments import Fields
from streammetrics._statistics.sketch import Sketch

_VALUES = Need("sketch", lambda s: Sketch("value", None, 1, False, s.max_bins))
_PLAIN: dict[str, Any] = {"better": NEITHER, "limits": ANY}


def _variance(f: Fields) -> float:
    freedom = f.weight - f.squared_weight / f.weight
    return f.error_spread / freedom if freedom > 1e-15 * f.weight else math.nan  # one row gives 0, to rounding


@once
def _distribution(s: Snapshot) -> Distribution:
    return Distribution(s["sketch"].bins(s.slot), fields(s)[0].lowest, fields(s)[0].highest)


def _quantile(share: float) -> Metric:
    def estimate(s: Snapshot) -> Estimate:
        return _distribution(s).quantile(share, weighted=len(set(s.totals)) > 1)

    def interval(s: Snapshot, level: float) -> Interval:
        return _distribution(s).interval(share, s.totals.effective_rows, level)

    return Metric(lambda s: estimate(s).value, (_VALUES,), interval, bounds=lambda s: estimate(s)[1:], **_PLAIN)


_SUMMARY: Catalogue = {
    "mean": MEAN_ERROR,
    "std": of_moments(lambda f: math.sqrt(_variance(f)), better=NEITHER, limits=MAGNITUDE),
    "var": of_moments(_variance, better=NEITHER, limits=MAGNITUDE),
    "min": of_moments(lambda f: f.lowest, extreme=True, **_PLAIN),
    "max": of_moments(lambda f: f.highest, extreme=True, **_PLAIN),
    "sum": of_moments(lambda f: f.error_sum, **_PLAIN),
}


def catalogue(settings: Settings) -> Catalogue:
    return _SUMMARY | {f"p{100 * share:.15g}": _quantile(share) for share in settings.quantiles}
