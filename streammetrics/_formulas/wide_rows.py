"""Reducing a row of class scores to the few numbers that statistics need."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from streammetrics._formulas.binary_losses import EPSILON
from streammetrics._inputs.arrays import Column
from streammetrics._jit.kernel import In, Out, helper, kernel
from streammetrics._jit.vector_math import (
    accumulate,
    exp_negative,
    exp_negative32,
    larger,
    log_positive,
    narrow_add,
    narrow_min,
    product,
    smaller,
)

# float32 partial sums cover this many terms at most before they move to float64.
_BLOCK = 2048
#: `reduce_planes` takes this many rows at a time, so that what it holds of them stays in the first cache.
TILE = 1024
_TURNED_AT_ONCE = 128


class Reduced(NamedTuple):
    """A column for each number. Those that no metric needs are None."""

    #: The first class with the highest score, or -1 where the row holds a value that is not allowed.
    predicted: Any
    #: How many classes come before the true one.
    rank: Any
    #: The true class's score, and the highest.
    own: Any
    top: Any
    #: For probabilities their sum. For logits the sum of exp(logit - highest logit), less one.
    total: Any
    #: The sum of the squares of the other classes' probabilities, or of the terms of a logit's `total`.
    squares: Any

    @classmethod
    def empty(cls, rows: int, needs: frozenset[str]) -> Reduced:
        def column(needed: object, dtype: type = np.float64) -> Any:
            return np.zeros(rows, dtype) if needed else None

        losses = needs & {"log_loss", "calibration", "brier"}
        ranks = column("top_k" in needs, np.int32)
        return cls(
            column(True, np.int32), ranks, column(losses), column(losses), column(losses), column("brier" in needs)
        )

    def take(self, rows: slice) -> Reduced:
        return Reduced._make([None if column is None else column[rows] for column in self])


class ReducedColumn(Column):
    """Wide rows that a GPU has reduced: some fields of `Reduced`, and each row's forbidden value or else 0."""

    def __init__(self, fields: dict[str, np.ndarray]) -> None:
        self._fields = fields
        super().__init__(fields["predicted"], 1)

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
def _odds(score: Any, top: Any) -> Any:
    """e**(score - top), but 0 at the top. An infinite top less itself is NaN, which also gives 0."""
    gap = score - top
    value = exp_negative32(gap) if isinstance(gap, np.float32) else exp_negative(gap)
    return value if gap < 0 else type(gap)(0)


@helper
def _sum_exp(block: In, top: Any, squares: Out | None) -> tuple[Any, Any]:
    total = square_sum = block.dtype.type(0)
    for j in range(block.size):
        value = _odds(block[j], top)
        total = accumulate(total, value)
        if squares is not None:
            square_sum = accumulate(square_sum, product(value, value))
    return total, square_sum


@helper
def _sum_probabilities(row: In, actual: int) -> tuple[float, float]:
    total = squares = 0.0
    for j in range(row.size):
        value = min(max(np.float64(row[j]), 0.0), 1.0)
        total = accumulate(total, value)
        squares = accumulate(squares, product(value, 0.0 if j == actual else value))
    return total, squares


@kernel
def reduce_rows(
    scores: In, actual: In, low: float, high: float, logits: bool,
    predicted: Out, rank: Out | None, own: Out | None, top: Out | None, total: Out | None, squares: Out | None,
) -> bool:  # fmt: skip
    """For (rows, classes), vectorised along each row. Returns whether all rows were allowed.

    Rows whose true class is -1 are not read.
    """
    clean = True
    for i in range(scores.shape[0]):
        if actual[i] < 0:
            continue
        row = scores[i]
        mine = row[actual[i]]
        best, above, below = _survey(row, mine)
        level, place = (1 if mine == mine else 0), above + 0
        if above + below + level < row.size:  # others tie with the true class, or some are NaN
            earlier = _matches(row[: actual[i]], mine)[1]
            level, place = earlier + _matches(row[actual[i] :], mine)[1], above + earlier
        if above + below + level < row.size or best > high or (low > -math.inf and _lowest(row) < low):
            predicted[i], clean = -1, False
            continue
        ties = level
        if place == 0:
            predicted[i] = actual[i]
        else:
            predicted[i], ties = _matches(row, best)
        if rank is not None:
            rank[i] = place
        if own is not None and top is not None and total is not None:
            if logits:
                # Leaving the highest logit's 1 out of the sum keeps a confident row's tiny loss accurate.
                row_total = row_squares = ties - 1.0
                for start in range(0, row.size, _BLOCK):
                    block_total, block_squares = _sum_exp(row[start : start + _BLOCK], best, squares)
                    row_total += block_total
                    row_squares += block_squares
            else:
                row_total, row_squares = _sum_probabilities(row, actual[i])
            own[i], top[i], total[i] = mine, best, row_total
            if squares is not None:
                squares[i] = row_squares
    return clean


@kernel
def _turn(scores: In, planes: Out) -> None:
    flat, classes = scores.reshape(scores.size), np.uint64(scores.shape[1])
    for start in range(0, scores.shape[0], _TURNED_AT_ONCE):
        first, stop = np.uint64(start), np.uint64(min(start + _TURNED_AT_ONCE, scores.shape[0]))
        for j in range(classes):
            plane = planes[j]
            for i in range(first, stop):
                plane[i] = flat[i * classes + j]


def turned(scores: np.ndarray) -> np.ndarray:
    """(rows, classes) as (classes, rows). numpy would go through all the rows once for each class."""
    planes = np.empty(scores.shape[::-1], scores.dtype)
    _turn(scores, planes)
    return planes


@helper
def _keep_best(plane: In, j: Any, least: Any, most: Any, best: Out, chosen: Out) -> None:
    """A score that is not allowed makes its row's best NaN, which it then stays."""
    for i in range(best.size):
        value, so_far = plane[i], best[i]
        chosen[i] = j if value > so_far else chosen[i]
        allowed = (value >= least) & (value <= most)
        best[i] = (value if value > so_far else so_far) if allowed else plane.dtype.type(math.nan)


@helper
def _add_terms(plane: In, j: Any, best: In, skipped: In, logits: bool, total: Out, squares: Out | None) -> None:
    """One class's part of `total` and `squares`. `skipped` is the predicted class for logits, and else the true one."""
    zero, one = plane.dtype.type(0), plane.dtype.type(1)
    if logits:
        for i in range(total.size):
            term = _odds(plane[i], best[i]) + (one if (plane[i] == best[i]) & (skipped[i] != j) else zero)
            total[i] += term
            if squares is not None:
                squares[i] += term * term
    else:
        for i in range(total.size):
            share = np.float64(min(max(plane[i], zero), one))
            total[i] += share
            if squares is not None:
                squares[i] += 0.0 if skipped[i] == j else share * share


@kernel
def reduce_planes(
    scores: In, first: int, actual: In, least: Any, most: Any, logits: bool, scratch: Out,
    predicted: Out, rank: Out | None, own: Out | None, top: Out | None, total: Out | None, squares: Out | None,
) -> bool:  # fmt: skip
    """The same for (classes, rows) from row `first` on, vectorised across rows.

    `scratch` has `TILE` values. It and the limits have the scores' dtype, so that comparisons keep all their lanes.
    """
    wrong = 0
    for start in range(0, actual.size, TILE):
        stop = min(start + TILE, actual.size)
        truth, chosen, best = actual[start:stop], predicted[start:stop], scratch[: stop - start]
        for i in range(best.size):
            best[i] = -math.inf
        for j in range(scores.shape[0]):
            _keep_best(scores[j, first + start :], np.int32(j), least, most, best, chosen)
        for i in range(best.size):
            chosen[i] = chosen[i] if best[i] == best[i] else -1
            wrong += (chosen[i] < 0) & (truth[i] >= 0)
        if own is not None and top is not None and total is not None:
            for i in range(np.uint64(start), np.uint64(stop)):
                own[i], top[i] = scores[np.uint32(max(actual[i], 0)), np.uint64(first) + i], best[i - np.uint64(start)]
            for j in range(scores.shape[0]):
                _add_terms(
                    scores[j, first + start :], np.int32(j), best, chosen if logits else truth, logits,
                    total[start:stop], None if squares is None else squares[start:stop],
                )  # fmt: skip
        if rank is not None:
            mine, places = best, rank[start:stop]
            for i in range(mine.size):
                mine[i] = scores[max(truth[i], 0), first + start + i]
            for j in range(scores.shape[0]):
                plane, j32 = scores[j, first + start :], np.int32(j)
                for i in range(mine.size):
                    places[i] += (plane[i] > mine[i]) | ((plane[i] == mine[i]) & (j32 < truth[i]))
    return wrong == 0


@kernel
def _log_losses(own: In, top: In, total: In, logits: bool, losses: Out) -> None:
    for i in range(own.size):
        rounded = 1.0 + total[i] if logits else min(max(own[i], EPSILON), 1.0 - EPSILON)
        logarithm = log_positive(rounded)
        # The middle term restores what rounding took from 1 + total, which makes this log1p.
        loss = logarithm + (total[i] - (rounded - 1.0)) / rounded + (0.0 if own[i] == top[i] else top[i] - own[i])
        losses[i] = loss if logits else -logarithm


def log_losses(own: np.ndarray, top: np.ndarray, total: np.ndarray, logits: bool) -> np.ndarray:
    losses = np.empty_like(own)
    _log_losses(own, top, total, logits, losses)
    return losses


def confidences(top: np.ndarray, total: np.ndarray, logits: bool) -> np.ndarray:
    """The predicted class's probability."""
    return 1 / (1 + total) if logits else np.minimum(np.maximum(top, 0.0), 1.0)


def brier(own: np.ndarray, top: np.ndarray, total: np.ndarray, squares: np.ndarray, logits: bool) -> np.ndarray:
    if not logits:
        return squares + (1 - own.clip(0, 1)) ** 2
    with np.errstate(over="ignore"):
        gaps = np.subtract(own, top, out=np.zeros_like(own), where=own != top)
    return (total * total + squares - 2 * (1 + total) * np.expm1(gaps)) / (1 + total) ** 2


def cross_entropy(targets: np.ndarray, scores: np.ndarray, logits: bool) -> np.ndarray:
    """The log loss against a share of the truth for each class."""
    logs = log_softmax(scores) if logits else np.log(scores.clip(EPSILON, 1 - EPSILON))
    return -np.multiply(targets, logs, out=np.zeros(logs.shape), where=targets > 0).sum(axis=1)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log probabilities, which rank rows for one class as softmax would, without its rounding to 0 or 1."""
    top = logits.max(axis=1, keepdims=True)
    gaps = np.subtract(logits, top, out=np.zeros(logits.shape), where=logits != top, dtype=np.float64)
    # Sorting makes the sum independent of column order, so that equal probabilities stay tied.
    rest = np.exp(np.sort(gaps, axis=1)[:, :-1]).sum(axis=1, keepdims=True)
    return gaps - np.log1p(rest)
