"""Metrics that several tasks share."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from streammetrics._formulas import intervals
from streammetrics._formulas.metric import Catalogue, Interval, Metric, Snapshot
from streammetrics._formulas.outcomes import PER_CLASS, RATIOS, Outcomes, Ratio, average, divide
from streammetrics._formulas.ranking import Ranking


def proportion(value: Callable[[Snapshot], float], needs: str | None = None) -> Metric:
    """A share of all rows."""
    return Metric(value, needs, lambda s, level: intervals.wilson(value(s), s.totals.effective_rows, level))


def mean_loss(name: str, opt_in: bool = False) -> Metric:
    """The mean of the per-row value with this name, averaged over outputs."""

    def part(s: Snapshot, output: int) -> float:
        return float(s.read(name)[0, output]) / s.totals.weight

    def interval(s: Snapshot, level: float) -> Interval:
        means = (s.read(name) / s.totals.weight).T.tolist()
        return mean_interval(
            [intervals.of_loss(mean, square, s.totals.effective_rows, level) for mean, square in means]
        )

    return Metric(lambda s: float(s.read(name)[0].mean()) / s.totals.weight, name, interval, opt_in=opt_in, part=part)


def mean_interval(parts: list[Interval]) -> Interval:
    """The mean of several intervals, which is wide enough however they are correlated."""
    lows, highs = zip(*parts, strict=True)
    return sum(lows) / len(parts), sum(highs) / len(parts)


def transformed(metric: Metric, rising: Callable[[float], float]) -> Metric:
    def interval(s: Snapshot, level: float) -> Interval:
        assert metric.interval is not None
        low, high = metric.interval(s, level)
        return rising(low), rising(high)

    return metric._replace(value=lambda s: rising(metric.value(s)), interval=interval, part=None)


def _calibration_error(s: Snapshot) -> float:
    _, confidence, outcome = s.read("calibration")
    return float(np.abs(confidence - outcome).sum()) / s.totals.weight


ECE = Metric(_calibration_error, "calibration")


def class_averages(outcomes: Callable[[Snapshot], Outcomes], needs: str | None = None) -> Catalogue:
    """Each per-class ratio as a macro, micro and weighted average."""

    def averaged(ratio: Ratio, how: str) -> Metric:
        return Metric(lambda s: average(ratio, outcomes(s), how, s.settings.zero_division), needs)

    return {
        f"{name}_{how}": averaged(RATIOS[name], how) for name in PER_CLASS for how in ("macro", "micro", "weighted")
    }


def class_ranking(s: Snapshot, column: int) -> Ranking:
    return Ranking(s["sketch"].bins(s.slot, column))


def ranking_average(
    value: Callable[[Ranking], float],
    bounds: Callable[[Ranking], Interval],
    weight: Callable[[Ranking], float],
    undefined: float = math.nan,
) -> Metric:
    """A one-against-the-rest ranking metric, averaged over classes. A class of weight 0 is left out."""

    def mean(s: Snapshot, measure: Callable[[Ranking], Interval]) -> Interval:
        low = high = total = 0.0
        for column in range(len(s.labels)):
            ranking = class_ranking(s, column)
            if share := weight(ranking):
                own = [undefined if math.isnan(end) else end for end in measure(ranking)]
                low, high, total = low + share * own[0], high + share * own[1], total + share
        return divide(low, total), divide(high, total)

    return Metric(
        lambda s: mean(s, lambda r: (value(r), 0.0))[0], "sketch", bounds=lambda s: mean(s, bounds), opt_in=True
    )
