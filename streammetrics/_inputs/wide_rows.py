"""Reducing a row of class scores to the few numbers that statistics need."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from streammetrics._inputs.arrays import Column
from streammetrics._inputs.binary_losses import EPSILON
from streammetrics._jit.kernel import In, Out, helper, kernel
from streammetrics._jit.vector_math import (
    accumulate,
    exp_negative,
    exp_negative32,
    larger,
    narrow_add,
    narrow_min,
    product,
    smaller,
)

# What `_reduce` works out besides the predicted class and the rank.
RANKS, PROBABILITIES, LOGITS = range(3)
# float32 partial sums cover this many terms at most before they move to float64.
_BLOCK = 2048


class Reduced(NamedTuple):
    #: The first class with the highest score, or -1 where the row holds a value that is not allowed.
    predicted: np.ndarray
    #: How many classes come before the true one.
    rank: np.ndarray
    loss: np.ndarray
    #: The predicted class's probability.
    confidence: np.ndarray
    brier: np.ndarray
    #: For probabilities their sum. For logits the sum of exp(logit - highest logit), less one.
    total: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> Reduced:
        zeros = np.zeros
        return cls(zeros(rows, np.int32), zeros(rows, np.int32), zeros(rows), zeros(rows), zeros(rows), zeros(rows))


class ReducedColumn(Column):
    """Wide rows that a GPU has reduced: some fields of `Reduced`, and each row's forbidden value or else 0."""

    def __init__(self, fields: dict[str, np.ndarray]) -> None:
        self._fields = fields

    def fill(self, out: Reduced, offenders: np.ndarray, start: int) -> None:
        for name, field in self._fields.items():
            (offenders if name == "offender" else getattr(out, name))[:] = field[start : start + len(offenders)]
        out.predicted[offenders != 0] = -1


@helper
def _survey(row: In, own: Any) -> tuple[Any, Any, Any]:
    """The highest score, and how many lie above and below `own`. NaN is in neither count."""
    top, above, below = own, np.int32(0), np.int32(0)
    for j in range(row.size):
        top = larger(top, row[j])
        above, below = narrow_add(above, row[j] > own), narrow_add(below, row[j] < own)
    return top, above, below


@helper
def _matches(row: In, value: Any) -> tuple[Any, Any]:
    """The first class with this score, and how many have it."""
    first, count, last, j32 = np.int32(row.size), np.int32(0), np.int32(row.size), np.int32(0)
    for j in range(row.size):
        first = narrow_min(first, j32 if row[j] == value else last)
        count, j32 = narrow_add(count, row[j] == value), narrow_add(j32, 1)
    return first, count


@helper
def _lowest(row: In) -> Any:
    bottom = row[0]
    for j in range(row.size):
        bottom = smaller(bottom, row[j])
    return bottom


@helper
def _sum_exp(block: In, top: Any, brier: Out | None) -> tuple[Any, Any]:
    """Sums of e**(x - top) and, for the Brier score, of its square, over the values below `top`."""
    zero = total = squares = block.dtype.type(0)
    for j in range(block.size):
        gap = block[j] - top
        value = exp_negative32(gap) if isinstance(gap, np.float32) else exp_negative(gap)
        value = value if gap < zero else zero
        total = accumulate(total, value)
        if brier is not None:
            squares = accumulate(squares, product(value, value))
    return total, squares


@helper
def _sum_probabilities(row: In, actual: int) -> tuple[float, float]:
    total = brier = 0.0
    for j in range(row.size):
        value = np.float64(row[j])
        miss = value - (1.0 if j == actual else 0.0)
        total = accumulate(total, value)
        brier = accumulate(brier, product(miss, miss))
    return total, brier


@kernel
def _reduce(
    scores: In, actual: In, bounded: bool, mode: int,
    predicted: Out, rank: Out, loss: Out, confidence: Out, brier: Out | None, total: Out,
) -> bool:  # fmt: skip
    clean = True
    for i in range(scores.shape[0]):
        if actual[i] < 0:  # a row that is left out
            continue
        row = scores[i]
        own = row[actual[i]]
        top, above, below = _survey(row, own)
        level = 1 if own == own else 0
        if above + below + level < row.size:  # others tie with the true class, or some are NaN
            earlier = _matches(row[: actual[i]], own)[1]
            level, rank[i] = earlier + _matches(row[actual[i] :], own)[1], above + earlier
        else:
            rank[i] = above
        if above + below + level < row.size or (bounded and not (_lowest(row) >= 0 and top <= 1)):
            predicted[i], clean = -1, False
            continue
        ties = level
        if rank[i] == 0:
            predicted[i] = actual[i]
        else:
            predicted[i], ties = _matches(row, top)
        if mode == PROBABILITIES:
            total[i], squares = _sum_probabilities(row, actual[i])
            loss[i] = -math.log(min(max(np.float64(own), EPSILON), 1.0 - EPSILON))
            confidence[i] = top
            if brier is not None:
                brier[i] = squares
        elif mode == LOGITS:
            # Leaving the highest logit's 1 out of the sum keeps a confident row's tiny loss accurate.
            rest = squares = ties - 1.0
            for start in range(0, row.size, _BLOCK):
                block_rest, block_squares = _sum_exp(row[start : start + _BLOCK], top, brier)
                rest += block_rest
                squares += block_squares
            gap = 0.0 if own == top else top - np.float64(own)
            total[i] = rest
            loss[i] = math.log1p(rest) + gap
            confidence[i] = 1.0 / (1.0 + rest)
            if brier is not None:
                missing = rest * rest + squares
                brier[i] = (missing + 2.0 * (1.0 + rest) * (1.0 - exp_negative(-gap))) * confidence[i] ** 2
    return clean


class Reducer:
    """Works out as much of `Reduced` as these statistics need, from scores of this kind."""

    def __init__(self, kind: str, needs: frozenset[str]) -> None:
        self._bounded, self._brier, self._mode = kind == "probabilities", "brier" in needs, RANKS
        if needs & {"log_loss", "calibration", "brier"}:
            self._mode = LOGITS if kind == "logits" else PROBABILITIES

    def fill(self, scores: np.ndarray, actual: np.ndarray, out: Reduced) -> bool:
        """Returns whether every row was allowed. Rows whose true class is -1 are not read.

        The scores are float32 or float64.
        """
        predicted, rank, loss, confidence, brier, total = out
        brier_if_needed = brier if self._brier else None
        return _reduce(
            scores, actual, self._bounded, self._mode, predicted, rank, loss, confidence, brier_if_needed, total
        )

    def doubtful(self, totals: np.ndarray) -> bool:
        """Whether a metric reads as probabilities rows that do not sum to 1."""
        return self._mode == PROBABILITIES and bool((np.abs(totals - 1) > 0.05).any())


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log probabilities, which rank rows for one class as softmax would, without its rounding to 0 or 1."""
    top = logits.max(axis=1, keepdims=True)
    gaps = np.subtract(logits, top, out=np.zeros(logits.shape), where=logits != top, dtype=np.float64)
    # Sorting makes the sum independent of column order, so that equal probabilities stay tied.
    rest = np.exp(np.sort(gaps, axis=1)[:, :-1]).sum(axis=1, keepdims=True)
    return gaps - np.log1p(rest)
