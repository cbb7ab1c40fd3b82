"""Counts of rows by outcome: confusion matrices and other small histograms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics._jit.kernel import In, Out, helper, kernel
from streammetrics._jit.vector_math import accumulate, product, stack_zeros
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

#: With more classes than this, only per-class counts are kept.
LARGEST_MATRIX = 1024
_BLOCK = 256


@helper
def _times(a: int, b: int) -> np.uint64:
    """The product of two numbers that fit 32 bits, which AVX2 multiplies in one instruction."""
    return np.uint64(np.uint32(a)) * np.uint64(np.uint32(b))


@kernel
def _tally(major: In, stride: int, minor: In | None, slots: In | None, amounts: In | None, table: Out) -> None:
    # Working out a block's cells apart vectorises that half. Unsigned indices spare numba its test for negative ones.
    cells, flat = stack_zeros(1, _BLOCK, np.uint64)[0], table.reshape(table.size)
    for start in range(0, major.size, _BLOCK):
        first, count = np.uint64(start), np.uint64(min(_BLOCK, major.size - start))
        for j in range(count):
            cell = _times(major[first + j], stride) + np.uint64(0 if minor is None else minor[first + j])
            cells[j] = cell if slots is None else cell + _times(slots[first + j], table.shape[1])
        for j in range(count):
            flat[cells[j]] += 1 if amounts is None else amounts[first + j]


@helper
def _as_integer(value: Any) -> Any:
    """0 and 1 as themselves, and anything else as an integer with some higher bit set."""
    if isinstance(value, (np.float32, np.float64)):
        return np.int64(value == 1) + 2 * np.int64((value != 0) & (value != 1))
    return np.int64(value)


@kernel
def count_binary(actual: In, predicted: In, table: Out, slot: int) -> bool:
    """`_tally` for one slot of unweighted 0s and 1s. Any other value leaves the table alone and gives False."""
    positives = alarms = hits = stray = 0
    for i in range(actual.size):
        a_bits, p_bits = _as_integer(actual[i]), _as_integer(predicted[i])
        stray |= a_bits | p_bits
        positives += a_bits
        alarms += p_bits
        hits += a_bits & p_bits
    if stray & ~1:
        return False
    table[slot, 0] += actual.size - positives - alarms + hits
    table[slot, 1] += alarms - hits
    table[slot, 2] += positives - hits
    table[slot, 3] += hits
    return True


@kernel
def _weigh_binary(actual: In, predicted: In, amounts: In | None, weights: Out, squares: Out) -> None:
    """`_tally` for one slot's weights and squared weights, in registers and so vectorised."""
    tn = fp = fn = tp = tn2 = fp2 = fn2 = tp2 = 0.0
    for i in range(actual.size):
        w = 1.0 if amounts is None else amounts[i]
        positive = w * actual[i]  # each of these is exactly w or 0
        hit, alarm = positive * predicted[i], (w - positive) * predicted[i]
        miss, quiet = positive - hit, w - positive - alarm
        tn, fp, fn, tp = accumulate(tn, quiet), accumulate(fp, alarm), accumulate(fn, miss), accumulate(tp, hit)
        tn2, fp2 = accumulate(tn2, product(quiet, w)), accumulate(fp2, product(alarm, w))
        fn2, tp2 = accumulate(fn2, product(miss, w)), accumulate(tp2, product(hit, w))
    for cell, (weight, square) in enumerate(((tn, tn2), (fp, fp2), (fn, fn2), (tp, tp2))):
        weights[cell] += weight
        squares[cell] += square


@kernel
def count_classes(actual: In, predicted: In, classes: int, table: Out) -> bool:
    """`_tally` for the first slot's matrix. Anything but a class number leaves it alone and gives False."""
    valid = 0
    for i in range(actual.size):
        a, p = actual[i], predicted[i]
        valid += (a >= 0) & (a < classes) & (a == np.floor(a)) & (p >= 0) & (p < classes) & (p == np.floor(p))
    if valid < actual.size:
        return False
    for i in range(actual.size):
        table[0, np.uint64(np.int64(actual[i]) * classes + np.int64(predicted[i]))] += 1
    return True


@kernel
def _add_slots(source: In, sources: In, targets: In, factors: In | None, table: Out) -> None:
    for move in range(sources.size):
        into, taken = table[targets[move]], source[sources[move]]
        for cell in range(into.size):
            into[cell] += taken[cell] if factors is None else taken[cell] * factors[move]


class Tallies(NamedTuple):
    """One slot's cells. Without weights, all three are the same int64 array."""

    rows: np.ndarray
    weights: np.ndarray
    squares: np.ndarray


class Counts(BaseStatistic):
    """Rows in each of `width` cells, the cell being the value in `column`.

    Sums of weights and of squared weights join the int64 counts when the first weight arrives.
    """

    rows: np.ndarray
    weights: np.ndarray | None
    squares: np.ndarray | None

    def __init__(self, width: int, column: str = "") -> None:
        self.width, self._column = width, column
        self.clear()

    def clear(self) -> None:
        self.rows = np.zeros((0, self.width), np.int64)
        self.weights = self.squares = None

    def reserve(self, slots: int) -> None:
        self.rows = extended(self.rows, slots)
        if self.weights is not None and self.squares is not None:
            self.weights, self.squares = extended(self.weights, slots), extended(self.squares, slots)

    def _weighted(self) -> tuple[np.ndarray, np.ndarray]:
        if self.weights is None or self.squares is None:
            self.weights, self.squares = self.rows.astype(np.float64), self.rows.astype(np.float64)
        return self.weights, self.squares

    def add(self, placed: Placed) -> None:
        self._count(placed.rows.columns[self._column], 1, None, placed.slots, placed.rows.weight)

    def accepts(self, rows: Rows) -> bool:
        return between(rows.columns[self._column], 0, self.width - 1)

    def _count(
        self,
        major: np.ndarray,
        stride: int,
        minor: np.ndarray | None,
        slots: int | np.ndarray,
        weight: np.ndarray | None,
    ) -> None:
        """Count each row in cell `major * stride + minor`."""
        tables: list[tuple[np.ndarray, np.ndarray | None]] = [(self.rows, None)]
        if weight is not None or self.weights is not None:
            tables += zip(self._weighted(), (weight, None if weight is None else weight * weight), strict=True)
        for table, amounts in tables:
            if not isinstance(slots, int):
                _tally(major, stride, minor, slots, amounts, table)
            elif amounts is None or self.width > len(major):
                _tally(major, stride, minor, None, amounts, table[slots : slots + 1])
            else:  # summing the batch apart keeps its weights from being rounded against a large total
                subtotal = np.zeros((1, self.width))
                _tally(major, stride, minor, None, amounts, subtotal)
                table[slots] += subtotal[0]

    def merge(self, other: Self, moves: Moves) -> None:
        source, target, factor = moves
        if factor is not None or self.weights is not None or other.weights is not None:
            their_weights, their_squares = (np.asarray(sums, np.float64) for sums in other.tallies(slice(None))[1:])
            weights, squares = self._weighted()
            _add_slots(their_weights, source, target, factor, weights)
            _add_slots(their_squares, source, target, None if factor is None else factor * factor, squares)
        _add_slots(other.rows, source, target, None, self.rows)

    def tallies(self, slot: int | slice) -> Tallies:
        rows = self.rows[slot]
        if self.weights is None or self.squares is None:
            return Tallies(rows, rows, rows)
        return Tallies(rows, self.weights[slot], self.squares[slot])

    def _each_row_once(self, cells: np.ndarray) -> np.ndarray:
        return np.add.reduce(cells, -1)

    def totals(self, slot: int) -> Totals:
        rows = self.rows[slot]
        count = sum(rows.tolist()) if self.width <= 64 else int(self._each_row_once(rows))  # numpy is slow to start
        if self.weights is None or self.squares is None:
            return Totals(count, float(count), float(count))
        return Totals(count, *(float(self._each_row_once(sums[slot])) for sums in (self.weights, self.squares)))

    def row_counts(self) -> np.ndarray:
        return self._each_row_once(self.rows)

    def dump(self) -> dict[str, np.ndarray]:
        if self.weights is None or self.squares is None:
            return {"rows": self.rows}
        return {"rows": self.rows, "weights": self.weights, "squares": self.squares}

    def restore(self, arrays: Mapping[str, np.ndarray], slots: int) -> None:
        shape = (slots, self.width)
        self.rows = stored(arrays, "rows", np.int64, shape)
        demand((self.rows >= 0).all() and self.rows.sum(dtype=np.float64) <= MOST_ROWS, "a count is impossible")
        if "weights" in arrays or "squares" in arrays:
            self.weights = stored(arrays, "weights", np.float64, shape)
            self.squares = stored(arrays, "squares", np.float64, shape)
            possible = between(self.weights, 0, MOST_WEIGHT) and between(self.squares, 0, MOST_WEIGHT**2)
            demand(possible, "a weight is impossible")


class BinaryCounts(Counts):
    """Cells tn, fp, fn, tp, for each of `labels` columns."""

    def __init__(self, labels: int = 1) -> None:
        super().__init__(4 * labels)

    def add(self, placed: Placed) -> None:
        (columns, weight), slots = placed.rows, placed.slots
        actual, predicted = columns["actual"], columns["predicted"]
        if actual.ndim == 2:
            labels = actual.shape[1]
            cells = np.arange(0, 4 * labels, 4, dtype=np.int32) + (2 * actual + predicted)
            slots = slots if isinstance(slots, int) else slots.repeat(labels)
            self._count(cells.reshape(-1), 1, None, slots, None if weight is None else weight.repeat(labels))
        elif isinstance(slots, int):
            if weight is not None or self.weights is not None:
                weights, squares = self._weighted()
                _weigh_binary(actual, predicted, weight, weights[slots], squares[slots])
            count_binary(actual, predicted, self.rows, slots)
        else:
            self._count(actual, 2, predicted, slots, weight)

    def accepts(self, rows: Rows) -> bool:
        return between(rows.columns["actual"], 0, 1) and between(rows.columns["predicted"], 0, 1)


class ClassCounts(Counts):
    """A confusion matrix of actual by predicted class or, for many classes, tp, fn and fp for each."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.has_matrix = classes <= LARGEST_MATRIX
        super().__init__(classes * (classes if self.has_matrix else 3))

    def add(self, placed: Placed) -> None:
        (columns, weight), slots = placed.rows, placed.slots
        actual, predicted = columns["actual"], columns["predicted"]
        if self.has_matrix:
            self._count(actual, self.classes, predicted, slots, weight)
            return
        missed = actual != predicted
        self._count(actual, 3, missed.astype(np.int32), slots, weight)
        wrong = predicted[missed]
        slots = slots if isinstance(slots, int) else slots[missed]
        self._count(wrong, 3, np.full(len(wrong), 2, np.int32), slots, None if weight is None else weight[missed])

    def accepts(self, rows: Rows) -> bool:
        return all(between(rows.columns[name], 0, self.classes - 1) for name in ("actual", "predicted"))

    def _each_row_once(self, cells: np.ndarray) -> np.ndarray:
        if self.has_matrix:
            return cells.sum(axis=-1)
        return cells[..., 0::3].sum(axis=-1) + cells[..., 1::3].sum(axis=-1)

    def per_class(self, cells: np.ndarray) -> np.ndarray:
        """Cells of any slots as (..., classes, 3): tp, fn, fp."""
        if not self.has_matrix:
            return cells.reshape(*cells.shape[:-1], self.classes, 3)
        matrix = cells.reshape(*cells.shape[:-1], self.classes, self.classes)
        hits = matrix.diagonal(axis1=-2, axis2=-1)
        if cells.dtype.kind == "i":
            return np.stack([hits, matrix.sum(axis=-1) - hits, matrix.sum(axis=-2) - hits], axis=-1)
        misses = np.where(np.eye(self.classes, dtype=bool), 0.0, matrix)  # subtracting would round them away
        return np.stack([hits, misses.sum(axis=-1), misses.sum(axis=-2)], axis=-1)

    def renumbered(self, positions: np.ndarray, classes: int) -> ClassCounts:
        """A copy with `classes` classes, in which class `c` has become `positions[c]`."""
        result = ClassCounts(classes)
        known = min(len(positions), self.classes)
        positions = positions[:known]
        for name, cells in self.dump().items():
            slots = len(cells)
            if result.has_matrix:
                moved = np.zeros((slots, classes, classes), cells.dtype)
                matrix = cells.reshape(slots, self.classes, self.classes)
                moved[:, positions[:, None], positions] = matrix[:, :known, :known]
            else:
                moved = np.zeros((slots, classes, 3), cells.dtype)
                moved[:, positions] = self.per_class(cells)[:, :known]
            setattr(result, name, moved.reshape(slots, result.width))
        return result
