"""The metrics of a binary task."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from streammetrics._declarations.metric import (
    CORRELATION,
    HIGHER,
    LOWER,
    NEITHER,
    SHARE,
    Catalogue,
    Columns,
    Interval,
    Metric,
    Need,
    Snapshot,
    once,
)
from streammetrics._formulas import curves
from streammetrics._formulas.binary_losses import log_losses, sigmoid, squared_misses
from streammetrics._formulas.curves import Curve
from streammetrics._formulas.outcomes import AGREEMENTS, RATIOS, Outcomes, divide, ratio_interval
from streammetrics._metrics.common import calibration_error, proportion
from streammetrics._metrics.users import row_mean
from streammetrics._settings.settings import Settings
from streammetrics._statistics.sketch import Sketch

SKETCH = Need("sketch", lambda s: Sketch("score", "actual", 1, s.input == "probabilities", s.max_bins))


@once
def outcomes(s: Snapshot) -> Outcomes:
    return Outcomes(*s["base"].tallies(s.slot).weights.tolist())


def squares(s: Snapshot) -> Outcomes:
    return Outcomes._make(s["base"].tallies(s.slot).squares.tolist())


def matrix(s: Snapshot) -> np.ndarray:
    return np.array(outcomes(s)).reshape(2, 2)


@once
def curve(s: Snapshot) -> Curve:
    return Curve(s["sketch"].bins(s.slot))


def _ratio(name: str) -> Metric:
    return Metric(
        lambda s: divide(*RATIOS[name](outcomes(s)), s.settings.zero_division),
        interval=lambda s, level: ratio_interval(name, outcomes(s), squares(s), level),
        better=LOWER if name in ("fpr", "fnr") else HIGHER,
    )


def _agreement(name: str) -> Metric:
    return Metric(lambda s: AGREEMENTS[name](outcomes(s)), limits=SHARE if name == "balanced_accuracy" else CORRELATION)


def _baseline_accuracy(s: Snapshot) -> float:
    o = outcomes(s)
    return max(o.tp + o.fn, o.tn + o.fp) / ((o.tp + o.fn) + (o.tn + o.fp))


def _delong(s: Snapshot, level: float) -> Interval:
    o, squared = outcomes(s), squares(s)
    negatives = divide((o.tn + o.fp) ** 2, squared.tn + squared.fp)
    positives = divide((o.tp + o.fn) ** 2, squared.tp + squared.fn)
    low, high = curves.delong(curve(s), negatives, positives, level)
    least, most = curves.roc_auc_bounds(curve(s))  # a blurred sketch must not pass for a sure one
    return min(low, least), max(high, most)


def _of_curve(value: Callable[[Curve], float], bounds: Callable[[Curve], Interval]) -> Metric:
    return Metric(lambda s: value(curve(s)), (SKETCH,), bounds=lambda s: bounds(curve(s)))


def probabilities(c: Columns) -> np.ndarray:
    return sigmoid(c["score"]) if c.settings.input == "logits" else c["score"]


AT_THRESHOLD: Catalogue = {
    "accuracy": _ratio("accuracy"),
    "balanced_accuracy": _agreement("balanced_accuracy"),
    "baseline_accuracy": proportion(_baseline_accuracy, better=NEITHER),
    **{name: _ratio(name) for name in RATIOS},
    **{name: _agreement(name) for name in AGREEMENTS},
}
_OF_SCORES: Catalogue = {
    "roc_auc": _of_curve(curves.roc_auc, curves.roc_auc_bounds)._replace(interval=_delong),
    "average_precision": _of_curve(curves.average_precision, curves.average_precision_bounds),
    "ks": _of_curve(curves.ks, curves.ks_bounds),
}
_OF_PROBABILITIES: Catalogue = {
    "log_loss": row_mean("log_loss", lambda c: log_losses(c["score"], c["actual"], c.settings.input == "logits")),
    "brier": row_mean("brier", lambda c: squared_misses(c["confidence"], c["actual"])),
    "ece": calibration_error("actual", {}),
}


def catalogue(settings: Settings) -> Catalogue:
    return {
        **(AT_THRESHOLD if settings.input != "scores" or settings.threshold is not None else {}),
        **(_OF_SCORES if settings.input != "labels" else {}),
        **(_OF_PROBABILITIES if settings.input in ("probabilities", "logits") else {}),
    }
