"""The metrics of predicted quantiles."""

from __future__ import annotations

import numpy as np

from streammetrics._declarations.metric import NEITHER, SHARE, Catalogue, Columns, Metric
from streammetrics._declarations.spelling import spelt
from streammetrics._formulas import intervals
from streammetrics._formulas.regression_losses import pinball
from streammetrics._metrics.users import row_mean
from streammetrics._settings.settings import Settings


def by_quantile(c: Columns) -> np.ndarray:
    """The predictions as (quantiles, rows)."""
    return np.ascontiguousarray(c["value"].reshape(len(c["truth"]), -1).T)


def pinball_losses(c: Columns) -> np.ndarray:
    return pinball(c["truth"], c["by_quantile"], np.array(c.settings.quantiles)[:, None])


def _pinball(name: str, position: int) -> Metric:
    return row_mean(name, lambda c: c["losses"][position])


def _coverage(name: str, low: int, high: int) -> Metric:
    """It should be neither high nor low, but what its key says."""
    return row_mean(
        name,
        lambda c: ((c["by_quantile"][low] <= c["truth"]) & (c["truth"] <= c["by_quantile"][high])).astype(np.float64),
        method=lambda share, _, size, level: intervals.wilson(min(share, 1.0), size, level),
        better=NEITHER,
        limits=SHARE,
    )


def _width(name: str, low: int, high: int) -> Metric:
    """Quantiles may cross, which makes it negative."""
    return row_mean(name, lambda c: c["by_quantile"][high] - c["by_quantile"][low], signed=True)


def catalogue(settings: Settings) -> Catalogue:
    metrics = {"pinball": row_mean("pinball", lambda c: c["losses"].mean(axis=0))}
    for position, quantile in enumerate(settings.quantiles):
        name = f"pinball_{spelt(quantile)}"
        metrics[name] = _pinball(name, position)
    positions = {quantile: position for position, quantile in enumerate(settings.quantiles)}
    for quantile, low in positions.items():
        if quantile < 0.5 and (high := positions.get(round(1 - quantile, 12))) is not None:
            for kind, make in (("coverage", _coverage), ("width", _width)):
                name = f"{kind}_{spelt(round(1 - 2 * quantile, 12))}"
                metrics[name] = make(name, low, high)
    return metrics
