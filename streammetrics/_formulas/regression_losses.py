"""Losses of real values: for each row of a truth `y` and a prediction `p`, and of always predicting the median."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from streammetrics._formulas.quantiles import Estimate
from streammetrics._inputs.rules import LARGEST
from streammetrics._statistics.bins import Bins
from streammetrics._statistics.moments import Fields


def pinball(y: np.ndarray, p: np.ndarray, quantile: Any) -> np.ndarray:
    shortfall = y - p
    return np.maximum(quantile * shortfall, (quantile - 1) * shortfall)


def huber(y: np.ndarray, p: np.ndarray, delta: float) -> np.ndarray:
    error = np.abs(p - y)
    inner = np.minimum(error, delta)
    return inner * (error - inner / 2)


def tweedie(y: np.ndarray, p: np.ndarray, power: float) -> np.ndarray:
    """The unit deviance, which is Poisson's for a power of 1 and the gamma distribution's for 2."""
    if power == 0:
        return (y - p) ** 2
    with np.errstate(all="ignore"):
        if power == 1:
            half = y * np.log(np.where(y / p > 0, y / p, 1.0)) - (y - p)
        elif power == 2:
            half = np.log(p / y) + (y - p) / p
        else:
            a, b = 1 - power, 2 - power
            half = np.maximum(y, 0) ** b / (a * b) - y * p**a / a + p**b / b
        # Its terms cancel, so rounding may take it below 0, and overflow may leave no number at all.
        return np.where(y == p, 0.0, np.where(np.isfinite(half), 2 * np.maximum(half, 0.0), math.inf))


def absolute_deviation(bins: Bins, f: Fields) -> Estimate:
    """The weighted sum of |y - median| from a sketch of y."""
    weights, most = bins.weights[0], math.sqrt(f.weight) * math.sqrt(f.truth_spread)  # by Cauchy and Schwarz
    if not len(weights):
        return Estimate(math.nan, math.nan, math.nan)
    lower, upper = (np.clip(edges, -LARGEST, LARGEST) for edges in (bins.lower_edges(), bins.upper_edges()))
    so_far = weights.cumsum()
    middle = int(np.searchsorted(so_far, so_far[-1] / 2))
    # The rows of the other bins reach the nearer edge of the median's, and some of the weight must cross that bin.
    below, above, width = weights[:middle], weights[middle + 1 :], float(upper[middle] - lower[middle])
    low = float(below @ (lower[middle] - upper[:middle]) + above @ (lower[middle + 1 :] - upper[middle]))
    high = float(below @ (lower[middle] - lower[:middle]) + above @ (upper[middle + 1 :] - upper[middle]))
    low, high = low + float(min(below.sum(), above.sum())) * width, high + float(so_far[-1]) / 2 * width
    value = (low + high) / 2
    if left_out := bins.left_out[0]:  # it may lie anywhere that the spread of all rows allows
        offset = abs(f.truth_mean - float(lower[middle])) + width
        high += math.sqrt(left_out) * math.hypot(math.sqrt(f.truth_spread), math.sqrt(f.weight) * offset)
    return Estimate(*(min(max(each, 0.0), most) for each in (value, low, high)))
