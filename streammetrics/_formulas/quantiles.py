"""Quantiles from a sketch with one class."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streammetrics._formulas.intervals import normal_quantile
from streammetrics._statistics.bins import Bins


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Distribution:
    """Binned values, none of which lies outside `lowest` to `highest`."""

    def __init__(self, bins: Bins, lowest: float, highest: float) -> None:
        self._weights = bins.weights[0]
        self._cumulative = self._weights.cumsum()
        self._lower = np.clip(bins.lower_edges(), lowest, highest)
        self._upper = np.clip(bins.upper_edges(), lowest, highest)
        self._lowest, self._highest, self._left_out = lowest, highest, bins.left_out[0]

    def _in_bin(self, position: int, target: float) -> Estimate:
        position = min(position, len(self._weights) - 1)
        if position < 0:
            return Estimate(math.nan, math.nan, math.nan)
        low, high = float(self._lower[position]), float(self._upper[position])
        short = float((self._cumulative[position] - target) / self._weights[position])
        value = min(max(high - short * (high - low), low), high)
        if self._left_out:  # it may all lie on one side, which moves the target
            least, most = target - self._left_out, target + self._left_out
            first, last = np.searchsorted(self._cumulative, least), np.searchsorted(self._cumulative, most, "right")
            low = min(low, float(self._lower[first])) if least > 0 else self._lowest
            high = max(high, float(self._upper[last])) if last < len(self._upper) else self._highest
        return Estimate(value, low, high)

    def quantile(self, share: float, weighted: bool) -> Estimate:
        """numpy's `inverted_cdf`, which rounds one way with weights and another without."""
        total = self._cumulative[-1:].sum()
        if weighted:
            return self._in_bin(int(np.searchsorted(self._cumulative / total, share)), share * total)
        return self._in_bin(int(np.searchsorted(self._cumulative, share * total)), share * total)

    def interval(self, share: float, rows: float, level: float) -> tuple[float, float]:
        """Woodruff's: the values at the ends of the interval of the share of rows below the quantile.

        An end that falls outside the rows is infinite.
        """
        half = normal_quantile(level) * math.sqrt(share * (1 - share) / rows)
        low, high = share - half, share + half + 0.5 / rows
        least = self.quantile(low, True).low if low > 0 else -math.inf
        most = self.quantile(high, True).high if high < 1 else math.inf
        return least, most

    def median(self) -> Estimate:
        """The mean of the two middle values where half the weight falls between them, as in scikit-learn."""
        half = self._cumulative[-1:].sum() / 2
        slack = min(half * 1e-14, 0.25)  # covers the rounding of summed weights, but never a whole row
        below = self._in_bin(int(np.searchsorted(self._cumulative, half - slack, "left")), half)
        above = self._in_bin(int(np.searchsorted(self._cumulative, half + slack, "right")), half)
        return Estimate(*((a + b) / 2 for a, b in zip(below, above, strict=True)))
