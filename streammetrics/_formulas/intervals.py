"""Closed-form confidence intervals. Sample sizes are effective ones, so they need not be whole."""

from __future__ import annotations

import math

from streammetrics._formulas.metric import Interval

UNDEFINED = (math.nan, math.nan)


def normal_quantile(level: float) -> float:
    from statistics import NormalDist  # slow to import, and only intervals need it

    return -NormalDist().inv_cdf((1 - level) / 2)


def _student_quantile(level: float, freedom: float) -> float:
    """Peizer and Pratt's approximation, within 1% at the 95% level. Below 2 degrees, the exact value for 1."""
    if freedom < 2 - 1e-9:
        return math.tan(math.pi * level / 2)
    scale = (freedom - 5 / 6) / (freedom - 2 / 3 + 0.1 / freedom) ** 2
    return math.sqrt(freedom * math.expm1(normal_quantile(level) ** 2 * scale))


def wilson(share: float, size: float, level: float) -> Interval:
    if not size > 0 or math.isnan(share):
        return UNDEFINED
    pull = normal_quantile(level) ** 2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * max(1 - share, 0.0) + pull * pull / 4) / (1 + pull)
    return max(0.0, min(centre - half, share)), min(1.0, max(centre + half, share))


def of_mean(mean: float, variance: float, size: float, level: float) -> Interval:
    """Student's interval. `variance` divides by the total weight."""
    if not math.isfinite(variance):
        return UNDEFINED
    if size < 2 - 1e-9:
        return -math.inf, math.inf
    half = _student_quantile(level, size - 1) * math.sqrt(max(variance, 0.0) / (size - 1))
    return mean - half, mean + half


def of_loss(mean: float, mean_square: float, size: float, level: float) -> Interval:
    """Student's interval on the log scale, which suits a skewed value that is never negative."""
    low, high = of_mean(mean, mean_square - mean * mean, size, level)
    if not math.isfinite(high) or mean == 0:
        return (0.0 if low < 0 else low), high
    stretch = math.exp(min((high - mean) / mean, 700.0))
    return mean / stretch, mean * stretch
