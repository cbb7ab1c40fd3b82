"""Formulas over a sketch of scores by class.

Rows that share a bin count as tied. Unless they are known to share one score their true order is unknown, as is the
place of any weight that a decayed sketch left out, and the extremes of both give the bounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from streammetrics._declarations.metric import Interval
from streammetrics._formulas import intervals
from streammetrics._formulas.outcomes import RATIOS, Outcomes, divide
from streammetrics._statistics.bins import Bins

#: A rate this near a limit has reached it, so that the rounding of summed weights cannot move a threshold.
_SLACK = 1e-13


class Curve:
    """Bins from the highest score down, with the weight of each class at or above each one."""

    def __init__(self, bins: Bins) -> None:
        self.bins = bins
        self.negative, self.positive = bins.weights[:, ::-1]
        self.tied_negative, self.tied_positive = bins.tied[[0, -1], ::-1]
        self.fp, self.tp = self.negative.cumsum(), self.positive.cumsum()
        self.negatives, self.positives = (float(self.fp[-1]), float(self.tp[-1])) if len(self.tp) else (0.0, 0.0)
        self.has_both = self.negatives > 0 and self.positives > 0

    def share_left_out(self) -> float:
        """Of the negatives, plus that of the positives. No rate, nor any mean or gap of rates, is off by more."""
        return self.bins.left_out[0] / self.negatives + self.bins.left_out[1] / self.positives

    def thresholds(self) -> np.ndarray:
        return self.bins.lower_edges()[::-1]

    def outcomes(self) -> Outcomes:
        """The counts that each of `thresholds` would give."""
        return Outcomes(self.negatives - self.fp, self.fp, self.positives - self.tp, self.tp)

    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates, from (0, 0) on."""
        fpr, tpr = np.append(0.0, self.fp), np.append(0.0, self.tp)
        return fpr / (self.negatives or math.nan), tpr / (self.positives or math.nan)

    def points(self) -> Outcomes:
        """`outcomes`, after those of a threshold above every score."""
        return _along(self.negative, self.positive)

    def extreme_points(self, best: bool) -> Outcomes:
        """Those of the best or the worst order that the rows may have: one class, any known tie, then the other."""
        none = np.zeros_like(self.negative)
        negative = np.stack([none, self.tied_negative, self.negative - self.tied_negative], axis=1)
        positive = np.stack([self.positive - self.tied_positive, self.tied_positive, none], axis=1)
        negatives, positives = self.bins.left_out
        if best:
            return _along(np.r_[0, negative.ravel(), negatives], np.r_[positives, positive.ravel(), 0])
        return _along(np.r_[negatives, negative[:, ::-1].ravel(), 0], np.r_[0, positive[:, ::-1].ravel(), positives])


def _along(negative: np.ndarray, positive: np.ndarray) -> Outcomes:
    fp, tp = np.append(0.0, negative.cumsum()), np.append(0.0, positive.cumsum())
    return Outcomes(fp[-1] - fp, fp, tp[-1] - tp, tp)


def pooled(tables: Sequence[Bins]) -> Curve:
    """Of several columns' rows together, in the bins of the coarsest."""
    shift = max(table.shift for table in tables)
    every = np.concatenate([table.keys for table in tables]) >> np.uint64(shift) << np.uint64(shift)
    keys, places = np.unique(every, return_inverse=True)
    each = np.concatenate([table.weights for table in tables], axis=1)
    tied = weights = np.stack([np.bincount(places, row, len(keys)) for row in each])
    if shift:  # two ties in one bin may be of different scores, so only the heaviest stays known
        ties = np.concatenate([table.tied for table in tables], axis=1)
        tied = ties[:, np.lexsort((ties.sum(axis=0), places))[np.bincount(places).cumsum() - 1]]
    left_out = np.sum([table.left_out for table in tables], axis=0).tolist()
    return Curve(Bins(keys, weights, shift, tables[0].mirrored, left_out, tied))


def _midpoints(rates: np.ndarray) -> np.ndarray:
    return (rates[1:] + rates[:-1]) / 2


def roc_auc(r: Curve) -> float:
    if not r.has_both:
        return math.nan
    return min(1.0, float((r.negative * _midpoints(r.rates()[1])).sum() / r.negatives))


def roc_auc_bounds(r: Curve) -> Interval:
    value = roc_auc(r)
    if not r.has_both or r.bins.exact:
        return value, value
    pairs = (r.negative / r.negatives) * (r.positive / r.positives)
    known = (r.tied_negative / r.negatives) * (r.tied_positive / r.positives)
    doubt = float((pairs - known).sum()) / 2 + r.share_left_out()
    return _padded(value - doubt, value + doubt)


def delong(r: Curve, negatives: float, positives: float, level: float) -> Interval:
    """DeLong's interval for the AUC, given the effective number of rows of each class."""
    if not r.has_both:
        return intervals.UNDEFINED
    value, (fpr, tpr) = roc_auc(r), r.rates()
    of_negatives = float((r.negative * (_midpoints(tpr) - value) ** 2).sum()) / r.negatives
    of_positives = float((r.positive * (1 - _midpoints(fpr) - value) ** 2).sum()) / r.positives
    fewest = min(negatives, positives)
    if fewest < 2 - 1e-9 or of_negatives + of_positives < 1e-24:
        # There is no variance to estimate, which is not the same as there being no doubt.
        return intervals.wilson(value, fewest, level)
    variance = of_negatives / (negatives - 1) + of_positives / (positives - 1)
    half = intervals.normal_quantile(level) * math.sqrt(variance)
    low, high = max(0.0, value - half), min(1.0, value + half)
    if fewest < 25:  # where a symmetric interval covers only 85%
        size = value * (1 - value) / variance
        least, most = intervals.wilson_at(value, size, intervals.student_quantile(level, fewest - 1))
        low, high = min(low, least), max(high, most)
    return low, high


def average_precision(r: Curve) -> float:
    return divide(float((r.positive * (r.tp / (r.tp + r.fp))).sum()), r.positives)


def average_precision_bounds(r: Curve) -> Interval:
    if not r.positives or r.bins.exact:
        return average_precision(r), average_precision(r)
    # At best a bin's positives come first, tied. At worst they come last, in ever smaller steps. But those of a
    # known tie come with its negatives, and in one step.
    # Of the weight left out, at best the positives lead all other rows, and at worst the negatives do.
    negatives, positives = r.bins.left_out
    most_tp, most_fp = r.tp + positives, r.fp + negatives
    tp_before, fp_before = np.append(0.0, r.tp[:-1]), np.append(0.0, r.fp[:-1])
    loose, tied_tp = r.positive - r.tied_positive, tp_before + r.tied_positive
    best = loose * divide(most_tp, most_tp + fp_before, 0.0)
    best += r.tied_positive * divide(most_tp, most_tp + fp_before + r.tied_negative, 0.0)
    worst = loose - most_fp * np.log1p(divide(loose, tp_before + most_fp, 0.0))
    worst += r.tied_positive * divide(tied_tp, tied_tp + most_fp, 0.0)
    total = r.positives + positives
    return _padded(float(worst.sum()) / total, (float(best.sum()) + positives) / total)


def ks(r: Curve) -> float:
    """The two-sample Kolmogorov-Smirnov statistic between the classes' scores."""
    fpr, tpr = r.rates()
    return float(np.abs(tpr - fpr).max())


def ks_bounds(r: Curve) -> Interval:
    if not r.has_both or r.bins.exact:
        return ks(r), ks(r)
    fpr, tpr = r.rates()
    # Within a bin, one class can run ahead by all but its part of a known tie, or by all at the cost of the other's.
    tied_fpr, tied_tpr = r.tied_negative / r.negatives, r.tied_positive / r.positives
    ahead = np.maximum(tpr[1:] - fpr[:-1], fpr[1:] - tpr[:-1]) - np.minimum(tied_fpr, tied_tpr)
    widest = max(float(ahead.max()), ks(r))
    return _padded(ks(r) - r.share_left_out(), widest + r.share_left_out())


def _rate(name: str, o: Outcomes, undefined: float | None = None) -> np.ndarray:
    return divide(*RATIOS[name](o), undefined)


def recall_at_precision(o: Outcomes, least: float) -> float:
    return float((_rate("recall", o) * (_rate("precision", o, 0.0) >= least - _SLACK)).max())


def precision_at_recall(o: Outcomes, least: float) -> float:
    return float(_rate("precision", o, 0.0)[_rate("recall", o) >= least - _SLACK].max()) if o.tp[-1] else math.nan


def recall_at_fpr(o: Outcomes, most: float) -> float:
    return float(_rate("recall", o)[_rate("fpr", o) <= most + _SLACK].max()) if o.fp[-1] else math.nan


def partial_auc(o: Outcomes, most: float) -> float:
    """The area up to a false positive rate, on McClish's scale: chance is 0.5, and the best is 1."""
    fpr, tpr = _rate("fpr", o), _rate("recall", o)
    widths = np.diff(np.minimum(fpr, most))
    heights = tpr[:-1] + np.diff(tpr) * divide(widths, np.diff(fpr), 0.0) / 2
    mean, by_chance = float((widths / most * heights).sum()), most / 2
    return min((1 + (mean - by_chance) / (1 - by_chance)) / 2, 1.0)


def bounds_by_order(r: Curve, formula: Callable[[Outcomes], float]) -> Interval:
    """For a formula of `points` that cannot fall when a positive row moves ahead of a negative one."""
    value = formula(r.points())
    if r.bins.exact or math.isnan(value):
        return value, value
    return _padded(min(value, formula(r.extreme_points(False))), max(value, formula(r.extreme_points(True))))


def eer(r: Curve) -> float:
    """The equal error rate: the mean of the two error rates, at the highest threshold where they are closest."""
    fpr, tpr = r.rates()
    gaps = np.abs(fpr - (1 - tpr))
    closest = np.argmax(gaps <= gaps.min() + _SLACK)
    return float(fpr[closest] + (1 - tpr[closest])) / 2


def eer_bounds(r: Curve) -> Interval:
    if not r.has_both or r.bins.exact:
        return eer(r), eer(r)
    (fpr, tpr), doubt = r.rates(), r.share_left_out()
    # A threshold inside a bin is within the bin's loose weight of one of its ends. So each end has a box of rates.
    wide = np.tile(r.negative - r.tied_negative, 2) / r.negatives
    tall = np.tile(r.positive - r.tied_positive, 2) / r.positives
    least_fpr = np.append(fpr[:-1], fpr[1:] - wide[: len(r.fp)])
    most_fnr = 1 - np.append(tpr[:-1], tpr[1:] - tall[: len(r.tp)])
    # The closest threshold is at least as close as the closest of the ends.
    reach = np.abs(fpr - (1 - tpr)).min() + 2 * (doubt + _SLACK)
    near = (least_fpr - most_fnr <= reach) & (least_fpr + wide - (most_fnr - tall) >= -reach)
    lowest, highest = (least_fpr + most_fnr - tall)[near].min(), (least_fpr + wide + most_fnr)[near].max()
    return _padded(float(lowest - doubt) / 2, float(highest + doubt) / 2)


def _padded(low: float, high: float) -> Interval:
    """Bounds that also cover their own rounding."""
    return max(0.0, low - 1e-14), min(1.0, high + 1e-14)
