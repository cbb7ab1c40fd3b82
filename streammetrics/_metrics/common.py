"""Metrics that several tasks share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streammetrics._declarations.metric import LOWER, Catalogue, Interval, Metric, Need, Recipe, Snapshot
from streammetrics._formulas import intervals
from streammetrics._formulas.curves import Curve
from streammetrics._formulas.outcomes import PER_CLASS, RATIOS, Outcomes, Ratio, average, divide
from streammetrics._statistics.sums import Calibration


def proportion(value: Callable[[Snapshot], float], *needs: Need, **options: Any) -> Metric:
    """A share of all rows."""
    return Metric(value, needs, lambda s, level: intervals.wilson(value(s), s.totals.effective_rows, level), **options)


def transformed(metric: Metric, rising: Callable[[float], float]) -> Metric:
    def interval(s: Snapshot, level: float) -> Interval:
        assert metric.interval is not None
        low, high = metric.interval(s, level)
        return rising(low), rising(high)

    return metric._replace(value=lambda s: rising(metric.value(s)), interval=interval, part=None)


def calibration_error(outcome: str, recipes: dict[str, Recipe]) -> Metric:
    """Of the column "confidence" against a column of 0s and 1s."""

    def value(s: Snapshot) -> float:
        _, confidences, outcomes = s.read("calibration")
        return float(np.abs(confidences - outcomes).sum()) / s.totals.weight

    return Metric(value, (Need("calibration", lambda _: Calibration("confidence", outcome), recipes),), better=LOWER)


def counted_in(s: Snapshot, how: str) -> np.ndarray:
    """For each class, whether an average of this kind covers it."""
    left_out = set(s.settings.exclude_labels)
    if how == "macro" and s.settings.ignore_label is not None:
        left_out.add(s.settings.ignore_label)
    return classes_but(s.labels, left_out)


def classes_but(labels: Sequence[Any], left_out: Any) -> np.ndarray:
    counted = np.ones(len(labels), bool)
    for label in left_out:
        if not (isinstance(label, str) and isinstance(labels, range)) and label in labels:
            counted[labels.index(label)] = False
    return counted


def class_average(ratio: Ratio, how: str, averaged: Callable[[Snapshot, str], Outcomes], *needs: Need) -> Metric:
    return Metric(lambda s: average(ratio, averaged(s, how), how, s.settings.zero_division), needs)


def class_averages(averaged: Callable[[Snapshot, str], Outcomes], *needs: Need) -> Catalogue:
    """Each per-class ratio as a macro, micro and weighted average."""
    return {
        f"{name}_{how}": class_average(RATIOS[name], how, averaged, *needs)
        for name in PER_CLASS
        for how in ("macro", "micro", "weighted")
    }


def curve_average(
    sketch: Need,
    value: Callable[[Curve], float],
    bounds: Callable[[Curve], Interval],
    weight: Callable[[Curve], float],
    undefined: float = math.nan,
) -> Metric:
    """A one-against-the-rest ranking metric, averaged over classes. A class of weight 0 is left out."""

    def mean(s: Snapshot, measure: Callable[[Curve], Interval]) -> Interval:
        low = high = total = 0.0
        for column in np.flatnonzero(classes_but(s.labels, s.settings.exclude_labels)).tolist():
            curve = Curve(s["sketch"].bins(s.slot, column))
            if share := weight(curve):
                own = [undefined if math.isnan(end) else end for end in measure(curve)]
                low, high, total = low + share * own[0], high + share * own[1], total + share
        return divide(low, total), divide(high, total)

    return Metric(
        lambda s: mean(s, lambda r: (value(r), 0.0))[0], (sketch,), bounds=lambda s: mean(s, bounds), opt_in=True
    )
