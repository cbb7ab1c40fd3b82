"""Whether a metric is past a limit by more than chance, allowing for rows that are correlated in time."""

from __future__ import annotations

import dataclasses
import math

from streammetrics._declarations.metric import Interval, Snapshot
from streammetrics._formulas.intervals import alike_by_chance, normal_quantile, student_quantile
from streammetrics._inference.single import Method, method_of, redrawn_method

#: The measure of variation remembers about this many panes.
_MEMORY = 1000
#: One jump, as when an incident starts, counts as at most this many times the usual variation.
_LARGEST_JUMP = 12
#: Below this many panes, their variation cannot stand in for an interval.
_FEWEST_PANES = 8


@dataclasses.dataclass
class Variation:
    """How much a metric varies from one pane to the next, as the variance that it implies for a single row.

    Real errors come in bursts, so this is often several times what independent rows would give.
    """

    mean: float = 0.0
    count: int = 0
    #: The last pane's value and effective number of rows.
    value: float | None = None
    rows: float = 0.0

    def add(self, value: float, rows: float, whole: Snapshot, key: str) -> None:
        if not (math.isfinite(value) and rows > 0):
            return
        if self.value is not None:
            term = (value - self.value) * (value - self.value) / (1 / rows + 1 / self.rows)
            if term > _LARGEST_JUMP * self.mean and (usual := max(self.mean, _row_variance(whole, key))):
                term = min(term, _LARGEST_JUMP * usual)
            if math.isfinite(term):
                self.count = min(self.count + 1, _MEMORY)
                self.mean += (term - self.mean) / self.count
        self.value, self.rows = value, rows

    def beside(self, independent: float) -> float:
        """The variance of one row, with a margin for its own error, and never less than that of independent rows."""
        pooled = (self.mean * self.count + independent * 5) / (self.count + 5)
        return max(independent, pooled * (1 + 1 / math.sqrt(self.count + 5))) if self.count else independent


def _row_variance(s: Snapshot, key: str) -> float:
    method = method_of(s, key)
    low, high = method(0.95) if method else (0.0, 0.0)
    variance = (high - low) * (high - low) / 15.37 * s.totals.effective_rows
    return variance if math.isfinite(variance) else 0.0


def standard_error(s: Snapshot, key: str, direction: int, quantile: float) -> float:
    """On one side of the value, as an interval of this many standard errors has it. It is 0 without an interval."""
    return _error_by(method_of(s, key), s.value(key), direction, quantile)


def _error_by(method: Method | None, value: float, direction: int, quantile: float) -> float:
    quantile = min(quantile, 7.5)  # beyond which the level would round to 1
    return 0.0 if method is None else abs(method(math.erf(quantile / math.sqrt(2)))[direction > 0] - value) / quantile


def _is_roughly_past(value: float, limit: float, limits: Interval, rows: float, chance: float) -> bool:
    """For a metric that has no interval, such as R², a correlation or a variance.

    For normal values, the logarithm of their distance from the end of their range has a standard error of at most
    2 / √n. Of a metric whose range has no end, nothing is known, so it is taken as it is.
    """
    end = limits[1] if math.isfinite(limits[1]) else limits[0]
    if math.isinf(end):
        return True
    near, far = sorted((abs(value - end), abs(limit - end)))
    if not near:
        return not alike_by_chance(value, 0.0, rows)
    quantile = student_quantile(1 - 2 * max(chance, 1e-15), max(rows - 1, 1))
    return math.log(far / near) >= 2 * quantile / math.sqrt(rows)


def is_past(
    s: Snapshot, key: str, limit: float, direction: int, chance: float, variation: Variation, limit_error: float = 0.0
) -> bool:
    """Whether a true value at the limit would give one this far past it, in this direction, with at most `chance`.

    The value must be past it. `limit_error` is the limit's own standard error.
    """
    metric, value, rows = s.task.metrics[key], s.value(key), s.totals.effective_rows
    quantile, gap = normal_quantile(1 - 2 * max(chance, 1e-15)), abs(value - limit)
    if metric.extreme or math.isinf(value) or not metric.limits[0] <= limit <= metric.limits[1]:
        return True
    if (method := method_of(s, key)) is None:  # the panes may still tell how much it varies
        if variation.count < _FEWEST_PANES:
            return _is_roughly_past(value, limit, metric.limits, rows, chance)
        return gap >= quantile * math.sqrt(variation.beside(variation.mean) / rows + limit_error**2)
    (lowest, highest), span = metric.limits, metric.limits[1] - metric.limits[0]

    def shown_by(method: Method | None) -> bool:
        error = _error_by(method, value, -direction, quantile)
        if not math.isfinite(error + limit_error) or alike_by_chance(value, error, rows):
            return False
        if not (math.isfinite(span) and lowest < limit < highest and error):
            return gap >= quantile * math.sqrt(variation.beside(error * error * rows) / rows + limit_error**2)
        # This far out, a share is too skewed for a normal tail. So find the number of rows for which the interval
        # would be Wilson's, and take the binomial likelihood ratio.
        share, at = ((each - lowest) / span for each in (value, limit))
        end = min(max(share - direction * error * min(quantile, 7.5) / span, 1e-12), 1 - 1e-12)
        independent = at * (1 - at) / (end * (1 - end)) * error * error * rows
        size = at * (1 - at) * span * span / (variation.beside(independent) / rows + limit_error**2)
        divergence = sum(p * math.log(p / q) for p, q in ((share, at), (1 - share, 1 - at)) if p > 0)
        if share in (0, 1):  # where the chance is known exactly, and for a few rows is far more than a normal tail says
            return size * divergence >= -math.log(max(chance, 1e-15))
        return 2 * size * divergence >= quantile * quantile

    return shown_by(method) and (not metric.rows_given or shown_by(redrawn_method(s, key)))
