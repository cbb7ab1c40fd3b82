"""Centred moments of truth, prediction and error. A summary is the same with a truth of zero."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics._inputs.rules import LARGEST
from streammetrics._jit.kernel import In, Out, helper, kernel, step
from streammetrics._jit.steps import Step
from streammetrics._jit.vector_math import accumulate, add_compensated, larger, product, smaller, stack_zeros
from streammetrics._statistics.rows import Placed, Rows
from streammetrics._statistics.statistic import (
    MOST_ROWS,
    MOST_WEIGHT,
    BaseStatistic,
    Moves,
    Totals,
    between,
    demand,
    extended,
    stored,
)


class Fields(NamedTuple):
    """The stored fields, in order. All sums are weighted, and `error` is prediction minus truth."""

    weight: float
    squared_weight: float
    truth_mean: float
    prediction_mean: float
    error_mean: float
    #: Sums of squared deviations from the mean.
    truth_spread: float
    prediction_spread: float
    error_spread: float
    #: The sum of the products of truth's and prediction's deviations.
    joint_spread: float
    error_sum: float
    absolute_sum: float
    square_sum: float
    fourth_sum: float
    lowest: float
    highest: float


_WEIGHT, _SQUARED_WEIGHT, _MEANS, _SPREADS, _JOINT, _SUMS, _LOWEST, _HIGHEST, _FIELDS = 0, 1, 2, 5, 8, 9, 13, 14, 15
_BLOCK = 1024


@helper
def _sweep(prediction: In, truth: In | None, weights: In | None, start: int, stop: int, block: Out) -> bool:
    """Fill `block` in one vectorised pass, measuring from the means that it holds.

    The first row must have weight. Returns whether the means were near enough for the spreads to be accurate.
    """
    y0, p0, e0 = block[_MEANS, 0], block[_MEANS + 1, 0], block[_MEANS + 2, 0]
    total = squared = sy = sp = se = syy = spp = see = syp = absolute = square = fourth = 0.0
    lowest = highest = some_error = np.float64(prediction[start]) - (0.0 if truth is None else np.float64(truth[start]))
    for i in range(np.uint64(start), np.uint64(stop)):
        y = 0.0 if truth is None else np.float64(truth[i])
        p = np.float64(prediction[i])
        e = p - y
        w = 1.0 if weights is None else weights[i]
        dy, dp, de = y - y0, p - p0, e - e0
        if weights is not None:
            total, squared = accumulate(total, w), accumulate(squared, product(w, w))
        sy, sp, se = accumulate(sy, w * dy), accumulate(sp, w * dp), accumulate(se, w * de)
        syy, spp = accumulate(syy, product(w * dy, dy)), accumulate(spp, product(w * dp, dp))
        see, syp = accumulate(see, product(w * de, de)), accumulate(syp, product(w * dy, dp))
        absolute, square = accumulate(absolute, w * abs(e)), accumulate(square, w * (e * e))
        fourth = accumulate(fourth, product(w * (e * e), e * e))
        counted = e if w > 0.0 else some_error  # a constant here would stop the loop from vectorising
        lowest, highest = smaller(lowest, counted), larger(highest, counted)
    if weights is None:
        total = squared = float(stop - start)
    block[_WEIGHT, 0], block[_SQUARED_WEIGHT, 0] = total, squared
    accurate = True
    for k, (first, second) in enumerate(((sy, syy), (sp, spp), (se, see))):
        block[_MEANS + k, 1] = first / total
        block[_SPREADS + k, 0] = max(second - first * (first / total), 0.0)
        accurate &= second <= 64.0 * block[_SPREADS + k, 0]
    block[_JOINT, 0] = syp - sy * (sp / total)
    for k, value in enumerate((se + e0 * total, absolute, square, fourth, lowest, highest)):
        block[_SUMS + k, 0] = value
    return accurate


@helper
def _combine(into: Out, other: Out, factor: float) -> None:
    """Chan's formula. Every field is a high and a low part, so long streams lose nothing to rounding."""
    ours = into[_WEIGHT, 0] + into[_WEIGHT, 1]
    theirs = (other[_WEIGHT, 0] + other[_WEIGHT, 1]) * factor
    if theirs == 0.0:
        return
    share, truth_gap = theirs / (ours + theirs), 0.0
    for field in range(_LOWEST):
        if _MEANS <= field < _SPREADS:
            continue
        scale = factor * factor if field == _SQUARED_WEIGHT else factor
        high, low = add_compensated(into[field, 0], into[field, 1], other[field, 0] * scale)
        into[field, 0], into[field, 1] = high, low + other[field, 1] * scale
    for k in range(3):
        mean, spread = _MEANS + k, _SPREADS + k
        gap = (other[mean, 0] - into[mean, 0]) + (other[mean, 1] - into[mean, 1])
        # Step from the heavier side, so that the rounding of a light outlier's gap stays light too.
        if theirs > ours:
            moved = add_compensated(other[mean, 0], other[mean, 1], -gap * (ours / (ours + theirs)))
        else:
            moved = add_compensated(into[mean, 0], into[mean, 1], gap * share)
        into[mean, 0], into[mean, 1] = moved
        into[spread, 0], into[spread, 1] = add_compensated(into[spread, 0], into[spread, 1], gap * gap * (ours * share))
        if k == 0:
            truth_gap = gap
        elif k == 1:
            joint = truth_gap * gap * (ours * share)
            into[_JOINT, 0], into[_JOINT, 1] = add_compensated(into[_JOINT, 0], into[_JOINT, 1], joint)
    if ours == 0.0 or other[_LOWEST, 0] < into[_LOWEST, 0]:
        into[_LOWEST, 0] = other[_LOWEST, 0]
    if ours == 0.0 or other[_HIGHEST, 0] > into[_HIGHEST, 0]:
        into[_HIGHEST, 0] = other[_HIGHEST, 0]


@helper
def _fold(prediction: In, truth: In | None, weights: In | None, start: Any, stop: int, block: Out, into: Out) -> None:
    while start < stop:
        if weights is not None and weights[start] == 0.0:
            start += 1
            continue
        # Measuring from one of the block's own rows keeps targets near 1e9 exact, and a constant's spread 0.
        y, p = 0.0 if truth is None else np.float64(truth[start]), np.float64(prediction[start])
        block[_MEANS, 0], block[_MEANS + 1, 0], block[_MEANS + 2, 0] = y, p, p - y
        end = min(start + _BLOCK, stop)
        for attempt in range(3):
            if _sweep(prediction, truth, weights, start, end, block) or attempt == 2:
                break
            for mean in range(_MEANS, _SPREADS):  # that row was an outlier: go again from the mean
                block[mean, 0] += block[mean, 1]
        _combine(into, block, 1.0)
        start = end


@kernel
def _add_runs(
    prediction: In, truth: In | None, weights: In | None, starts: In, slots: In, rows: Out, moments: Out
) -> None:
    block = stack_zeros(_FIELDS, 2, np.float64)
    for run in range(slots.size):
        start, stop = starts[run], starts[run + 1]
        rows[slots[run]] += stop - start
        for output in range(prediction.shape[0]):
            into = moments[slots[run], output]
            _fold(prediction[output], None if truth is None else truth[output], weights, start, stop, block, into)


@kernel
def _add_if_ordinary(prediction: In, truth: In | None, rows: Out, moments: Out) -> bool:
    """`_add_runs` for the first slot and unchecked values. NaN or a huge value changes nothing and gives False."""
    if truth is not None and truth.size != prediction.size:
        return False
    block, batch = stack_zeros(_FIELDS, 2, np.float64), stack_zeros(_FIELDS, 2, np.float64)
    _fold(prediction, truth, None, np.int64(0), prediction.size, block, batch)
    for k in range(2):
        if not abs(batch[_MEANS + k, 0] + batch[_MEANS + k, 1]) + math.sqrt(batch[_SPREADS + k, 0]) < LARGEST / 2:
            return False
    _combine(moments[0, 0], batch, 1.0)
    rows[0] += prediction.size
    return True


@kernel
def _add_slots(source: In, sources: In, targets: In, factors: In, moments: Out) -> None:
    for move in range(sources.size):
        for output in range(moments.shape[1]):
            _combine(moments[targets[move], output], source[sources[move], output], factors[move])


class Moments(BaseStatistic):
    """Its columns are the values and, if there is one, the truth that they predict."""

    def __init__(self, outputs: int, *columns: str) -> None:
        self._outputs, self.columns = outputs, columns
        self.clear()

    @property
    def slot_bytes(self) -> int:
        return 8 + 16 * _FIELDS * self._outputs

    def clear(self) -> None:
        self.rows = np.zeros(0, np.int64)
        self.moments = np.zeros((0, self._outputs, _FIELDS, 2))

    def reserve(self, slots: int) -> None:
        self.rows, self.moments = extended(self.rows, slots), extended(self.moments, slots)

    def direct_kernel(self) -> tuple[Any, ...]:
        return _add_if_ordinary, *[None] * (2 - len(self.columns)), self.rows, self.moments

    def plan_add(self, placed: Placed) -> list[Step]:
        runs = placed.runs()
        values, truth = (*map(runs.by_output, self.columns), None)[:2]
        return [step(_add_runs, values, truth, runs.rows.weight, runs.starts, runs.slots, self.rows, self.moments)]

    def accepts(self, rows: Rows) -> bool:
        return all(between(column, -LARGEST, LARGEST) for column in rows.of(self))

    def plan_merge(self, other: Self, moves: Moves) -> list[Step]:
        return [
            (np.add.at, self.rows, moves.target, other.rows[moves.source]),
            step(_add_slots, other.moments, moves.source, moves.target, moves.factors(), self.moments),
        ]

    def read(self, slot: int) -> list[Fields]:
        """The fields of each output."""
        return list(map(Fields._make, np.add.reduce(self.moments[slot], -1).tolist()))

    def truth_offset(self, slot: int, output: int, reference: float) -> float:
        """The mean truth less `reference`, taken before the mean is rounded to one float."""
        high, low = self.moments[slot, output, _MEANS].tolist()
        return (high - reference) + low

    def totals(self, slot: int) -> Totals:
        weight, squared = self.moments[slot, 0, :_MEANS].tolist()
        return Totals(int(self.rows[slot]), sum(weight), sum(squared))

    def row_counts(self) -> np.ndarray:
        return self.rows

    def dump(self) -> dict[str, np.ndarray]:
        return {"rows": self.rows, "moments": self.moments}

    def restore(self, arrays: Mapping[str, np.ndarray], slots: int) -> None:
        self.rows = stored(arrays, "rows", np.int64, (slots,))
        self.moments = stored(arrays, "moments", np.float64, (slots, self._outputs, _FIELDS, 2))
        demand((self.rows >= 0).all() and self.rows.sum(dtype=np.float64) <= MOST_ROWS, "a count is impossible")
        with np.errstate(all="ignore"):
            values = self.moments.sum(axis=-1)
        demand(
            between(values[..., _WEIGHT], 0, MOST_WEIGHT)
            and between(
                values[..., [_SQUARED_WEIGHT, *range(_SPREADS, _JOINT), *range(_SUMS + 1, _LOWEST)]], 0, math.inf
            )
            and between(values[..., [*range(_MEANS, _SPREADS), _LOWEST, _HIGHEST]], -4 * LARGEST, 4 * LARGEST)
            and not np.isnan(values).any(),
            "a moment is impossible",
        )
