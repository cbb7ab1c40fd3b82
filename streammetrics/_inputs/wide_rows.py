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
        return cls(*np.zeros((2, rows), np.int32), *np.zeros((4, rows)))


class ReducedColumn(Column):
    """Wide rows that a GPU has reduced: some fields of `Reduced`, and each row's forbidden value or else 0."""

    def __init__(self, fields: dict[str, np.ndarray]) -> None:
        self._fields = fields

    def fill(self, out: Reduced, offenders: np.ndarray, start: int) -> None:
        for name, field in self._fields.items():
            (offenders if name == "offender" else getattr(out, name))[:] = field[start : start + len(offenders)]
        out.predicted[offenders != 0] = -1


@helper
def _highest(row: In, low: Any, high: Any) -> tuple[Any, bool]:
    top, allowed = row[0], np.int32(0)
    for j in range(row.size):
        top = larger(top, row[j])
        allowed = narrow_add(allowed, (row[j] >= low) & (row[j] <= high))
    return top, allowed == row.size


@helper
def _positions(row: In, top: Any, actual: int) -> tuple[Any, Any, Any]:
    """The first class at `top`, the number of classes there, and the rank of the true class."""
    first, ties, rank = np.int32(row.size), np.int32(0), np.int32(0)
    own, last, true_class, j32 = row[actual], np.int32(row.size), np.int32(actual), np.int32(0)
    for j in range(row.size):
        first = narrow_min(first, j32 if row[j] == top else last)
        ties = narrow_add(ties, row[j] == top)
        rank = narrow_add(rank, (row[j] > own) | ((row[j] == own) & (j32 < true_class)))
        j32 = narrow_add(j32, 1)
    return first, ties, rank


@helper
def _sum_exp(block: In, top: Any) -> tuple[Any, Any]:
    """Sums of e**(x - top) and of its square, over the values below `top`."""
    zero = total = squares = block.dtype.type(0)
    for j in range(block.size):
        gap = block[j] - top
        value = exp_negative32(gap) if isinstance(gap, np.float32) else exp_negative(gap)
        value = value if block[j] < top else zero
        total = accumulate(total, value)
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
    scores: In, actual: In, limits: In, mode: int,
    predicted: Out, rank: Out, loss: Out, confidence: Out, brier: Out, total: Out,
) -> bool:  # fmt: skip
    clean = True
    for i in range(scores.shape[0]):
        if actual[i] < 0:  # a row that is left out
            continue
        row = scores[i]
        top, allowed = _highest(row, limits[0], limits[1])
        if not allowed:
            predicted[i], clean = -1, False
            continue
        predicted[i], ties, rank[i] = _positions(row, top, actual[i])
        own = np.float64(row[actual[i]])
        if mode == PROBABILITIES:
            total[i], brier[i] = _sum_probabilities(row, actual[i])
            loss[i] = -math.log(min(max(own, EPSILON), 1.0 - EPSILON))
            confidence[i] = top
        elif mode == LOGITS:
            # Leaving the highest logit's 1 out of the sum keeps a confident row's tiny loss accurate.
            rest = squares = ties - 1.0
            for start in range(0, row.size, _BLOCK):
                block_rest, block_squares = _sum_exp(row[start : start + _BLOCK], top)
                rest += block_rest
                squares += block_squares
            gap = 0.0 if own == top else top - own
            total[i] = rest
            loss[i] = math.log1p(rest) + gap
            confidence[i] = 1.0 / (1.0 + rest)
            missing = rest * rest + squares
            brier[i] = (missing + 2.0 * (1.0 + rest) * (1.0 - exp_negative(-gap))) * confidence[i] ** 2
    return clean


def reduce_rows(scores: np.ndarray, actual: np.ndarray, limits: tuple[float, float], mode: int, out: Reduced) -> bool:
    """Fill `out` from float32 or float64 scores. Rows whose true class is -1 are not read.

    Returns whether every other row was within the limits.
    """
    return _reduce(scores, actual, np.array(limits, scores.dtype), mode, *out)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log probabilities, which rank rows for one class as softmax would, without its rounding to 0 or 1."""
    top = logits.max(axis=1, keepdims=True)
    gaps = np.subtract(logits, top, out=np.zeros(logits.shape), where=logits != top, dtype=np.float64)
    # Sorting makes the sum independent of column order, so that equal probabilities stay tied.
    rest = np.exp(np.sort(gaps, axis=1)[:, :-1]).sum(axis=1, keepdims=True)
    return gaps - np.log1p(rest)
