"""Closed-form confidence intervals. Sample sizes are effective ones, so they need not be whole."""

from __future__ import annotations

import functools
import math

from streammetrics._declarations.metric import Interval

UNDEFINED = (math.nan, math.nan)
#: So many rows fall on one side of their median once in a billion samples.
_FEWEST_ALIKE = 30


def alike_by_chance(value: float, error: float, size: float) -> bool:
    """Whether a standard error is 0, to rounding, on so few rows that others may well differ from them."""
    return size < _FEWEST_ALIKE and error <= 1e-6 * abs(value)


def normal_quantile(level: float) -> float:
    from statistics import NormalDist  # slow to import, and only intervals need it

    return -NormalDist().inv_cdf((1 - level) / 2)


def student_tail(t: float, freedom: float) -> float:
    """The chance that Student's t is further from 0 than this: an incomplete beta function, by Lentz's method."""
    if freedom > 1e7:
        return math.erfc(abs(t) / math.sqrt(2))
    if not 0 < t * t < math.inf:
        return float(t == 0)
    x, y = freedom / (freedom + t * t), t * t / (freedom + t * t)
    # The continued fraction converges quickly on one side of the mean, and the other side is its mirror image.
    mirrored = x > (freedom + 2) / (freedom + 5)
    a, b, x, y = (0.5, freedom / 2, y, x) if mirrored else (freedom / 2, 0.5, x, y)
    front = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log(y)) / a
    fraction = upper = 1.0
    lower = 0.0
    for i in range(1, 2000):
        m = i // 2
        term = (-(a + m) * (a + b + m) if i % 2 else m * (b - m)) * x / ((a + i - 1) * (a + i))
        lower, upper = 1 / (1 + term * lower or 1e-300), 1 + term / upper or 1e-300
        fraction *= lower * upper
        if abs(lower * upper - 1) < 1e-14:
            break
    return 1 - front / fraction if mirrored else front / fraction


@functools.lru_cache(maxsize=1024)
def student_quantile(level: float, freedom: float) -> float:
    """The t that holds this share of Student's distribution between -t and t. Below 2 degrees, that for 1."""
    if freedom < 2 - 1e-9:
        return 1 / math.tan(math.pi * (1 - level) / 2)
    # Peizer and Pratt's approximation, and then Newton's method on the logarithms of t and of the tail.
    scale = (freedom - 5 / 6) / (freedom - 2 / 3 + 0.1 / freedom) ** 2
    t = math.sqrt(freedom * math.expm1(normal_quantile(level) ** 2 * scale))
    peak = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(freedom * math.pi) / 2
    for _ in range(20 if freedom < 1e5 and t > 0 else 0):
        tail, density = student_tail(t, freedom), math.exp(peak - (freedom + 1) / 2 * math.log1p(t * t / freedom))
        change = math.log(tail / (1 - level)) * tail / (2 * density * t)
        t *= math.exp(change)
        if abs(change) < 1e-7:
            break
    return t


def wilson(share: float, size: float, level: float) -> Interval:
    return wilson_at(share, size, normal_quantile(level))


def wilson_at(share: float, size: float, quantile: float) -> Interval:
    if not size > 0 or math.isnan(share):
        return UNDEFINED
    pull = quantile**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * max(1 - share, 0.0) + pull * pull / 4) / (1 + pull)
    return max(0.0, min(centre - half, share)), min(1.0, max(centre + half, share))


def of_mean(mean: float, variance: float, size: float, level: float) -> Interval:
    """Student's interval. `variance` divides by the total weight."""
    if not math.isfinite(variance):
        return UNDEFINED
    if size < 2 - 1e-9:
        return -math.inf, math.inf
    half = student_quantile(level, size - 1) * math.sqrt(max(variance, 0.0) / (size - 1))
    return mean - half, mean + half


def of_signed(mean: float, mean_square: float, size: float, level: float) -> Interval:
    """Student's interval, for values of which nothing is known in advance."""
    variance = max(mean_square - mean * mean, 0.0)
    if alike_by_chance(mean, math.sqrt(variance), size):
        return -math.inf, math.inf
    return of_mean(mean, variance, size, level)


def of_loss(mean: float, mean_square: float, size: float, level: float) -> Interval:
    """Student's interval on the log scale, which suits a skewed value that is never negative."""
    low, high = of_mean(mean, mean_square - mean * mean, size, level)
    if not math.isfinite(high) or mean == 0:
        return (0.0 if low < 0 else low), high
    stretch = math.exp(min((high - mean) / mean, 700.0))
    return mean / stretch, mean * stretch


def of_share(mean: float, mean_square: float, size: float, level: float) -> Interval:
    """For values from 0 to 1: Wilson's, for as many rows as would give a share the variance of their mean."""
    if size < 2 - 1e-9:
        return 0.0, 1.0
    mean, variance = min(mean, 1.0), mean_square - mean * mean
    rows = (size - 1) * mean * (1 - mean) / variance if variance > 1e-13 * mean and mean < 1 else size
    return wilson_at(mean, rows, student_quantile(level, size - 1))


def mean_of(parts: list[Interval]) -> Interval:
    """The mean of several intervals, which is wide enough however they are correlated."""
    lows, highs = zip(*parts, strict=True)
    return sum(lows) / len(parts), sum(highs) / len(parts)
