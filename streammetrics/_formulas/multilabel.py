"""The metrics of a multilabel task."""

from __future__ import annotations

import math

import numpy as np

from streammetrics._formulas import intervals, ranking
from streammetrics._formulas.common import class_averages, proportion, ranking_average
from streammetrics._formulas.metric import Catalogue, Interval, Metric, Snapshot, once
from streammetrics._formulas.outcomes import PER_CLASS, Outcomes, divide
from streammetrics._settings.settings import Settings


@once
def outcomes(s: Snapshot) -> Outcomes:
    return Outcomes._make(s["labels"].tallies(s.slot).weights.reshape(-1, 4).T)


def _wrong_share(s: Snapshot, power: int = 1) -> float:
    """A moment of the share of a row's labels that are wrong. The base counts rows by how many are."""
    weights = s["base"].tallies(s.slot).weights
    return float((weights * np.arange(len(weights), dtype=np.float64) ** power).sum()) / (
        s.totals.weight * len(s.labels) ** power
    )


def _hamming_interval(s: Snapshot, level: float) -> Interval:
    low, high = intervals.of_loss(_wrong_share(s), _wrong_share(s, 2), s.totals.effective_rows, level)
    return low, min(high, 1.0)


def _over_samples(name: str) -> Metric:
    def value(s: Snapshot) -> float:
        (defined, undefined), fallback = s.read(name)[0].tolist(), s.settings.zero_division or 0.0
        if math.isnan(fallback):
            rest = s.totals.weight - undefined
            return divide(defined, rest if rest > 1e-13 * s.totals.weight else 0.0)
        return (defined + fallback * undefined) / s.totals.weight

    return Metric(value, name)


_OF_LABELS: Catalogue = {
    "subset_accuracy": proportion(lambda s: float(s["base"].tallies(s.slot).weights[0]) / s.totals.weight),
    "hamming_loss": Metric(_wrong_share, interval=_hamming_interval),
    **class_averages(outcomes, "labels"),
    **{f"{name}_samples": _over_samples(f"{name}_samples") for name in PER_CLASS},
}
_RANKINGS: Catalogue = {
    "roc_auc_macro": ranking_average(ranking.roc_auc, ranking.roc_auc_bounds, lambda r: 1.0),
    "average_precision_macro": ranking_average(
        ranking.average_precision, ranking.average_precision_bounds, lambda r: 1.0, undefined=0.0
    ),
}


def catalogue(settings: Settings) -> Catalogue:
    if not settings.decides:  # the rankings are all there is, so they are the default
        return {name: metric._replace(opt_in=False) for name, metric in _RANKINGS.items()}
    return _OF_LABELS | (_RANKINGS if settings.input != "labels" else {})
