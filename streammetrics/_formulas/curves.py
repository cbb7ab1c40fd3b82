"""Formulas over a sketch of scores by class.

Rows that share a bin count as tied. Unless they are known to share one score their true order is unknown, as is the
place of any weight that a decayed sketch left out, and the extremes of both give the bounds.
"""

from __future__ import annotations

import math

import numpy as np

from streammetrics._declarations.metric import Interval
from streammetrics._formulas import intervals
from streammetrics._formulas.outcomes import Outcomes, divide
from streammetrics._statistics.bins import Bins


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


def _padded(low: float, high: float) -> Interval:
    """Bounds that also cover their own rounding."""
    return max(0.0, low - 1e-14), min(1.0, high + 1e-14)
