"""Counts of rows by outcome: confusion matrices and other small histograms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics._jit.kernel import In, Out, helper, kernel, step
from streammetrics._jit.steps import Step
from streammetrics._jit.vector_math import accumulate, product, stack_zeros
from streammetrics._statistics.rows import Placed, Rows
from streammetrics._statistics.statistic import (
    MOST_ROWS,
    MOST_WEIGHT,
    BaseStatistic,
    Moves,
    Redraw,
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
def _tally(
    major: In, stride: int, minor: In | None, slots: In | None, amounts: In | None,
    rows: Out, weights: Out | None, squares: Out | None,
) -> None:  # fmt: skip
    # Working out a block's cells apart vectorises that half. Unsigned indices spare numba its test for negative ones.
    cells, size = stack_zeros(1, _BLOCK, np.uint64)[0], rows.size
    for start in range(0, major.size, _BLOCK):
        first, count = np.uint64(start), np.uint64(min(_BLOCK, major.size - start))
        for j in range(count):
            cell = _times(major[first + j], stride) + np.uint64(0 if minor is None else minor[first + j])
            cells[j] = cell if slots is None else cell + _times(slots[first + j], rows.shape[1])
        flat = rows.reshape(size)
        for j in range(count):
            flat[cells[j]] += 1
        if weights is not None and squares is not None:
            flat_weights, flat_squares = weights.reshape(size), squares.reshape(size)
            for j in range(count):
                amount = 1.0 if amounts is None else amounts[first + j]
                flat_weights[cells[j]] += amount
                flat_squares[cells[j]] += amount * amount


@helper
def _as_integer(value: Any) -> Any:
    """0 and 1 as themselves, and anything else as an integer with some higher bit set."""
    if isinstance(value, (np.float32, np.float64)):
        return np.int64(value == 1) + 2 * np.int64((value != 0) & (value != 1))
    return np.int64(value)


@kernel
def _count_binary(actual: In, predicted: In, slot: int, rows: Out, weights: Out | None, squares: Out | None) -> bool:
    """`_tally` for one slot of unweighted 0s and 1s. Any other value changes nothing and gives False."""
    if actual.size != predicted.size:
        return False
    positives = alarms = hits = stray = 0
    for i in range(actual.size):
        a_bits, p_bits = _as_integer(actual[i]), _as_integer(predicted[i])
        stray |= a_bits | p_bits
        positives += a_bits
        alarms += p_bits
        hits += a_bits & p_bits
    if stray & ~1:
        return False
    for cell, count in enumerate((actual.size - positives - alarms + hits, alarms - hits, positives - hits, hits)):
        rows[slot, cell] += count
        if weights is not None and squares is not None:
            weights[slot, cell] += count
            squares[slot, cell] += count
    return True


@kernel
def _weigh_binary(actual: In, predicted: In, amounts: In, weights: Out, squares: Out) -> None:
    """`_tally` for one slot's weights and squared weights, in registers and so vectorised."""
    tn = fp = fn = tp = tn2 = fp2 = fn2 = tp2 = 0.0
    for i in range(actual.size):
        w = amounts[i]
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
def _count_classes(
    actual: In, predicted: In, classes: int, rows: Out, weights: Out | None, squares: Out | None
) -> bool:
    """`_tally` for the first slot's matrix. Anything but a class number changes nothing and gives False."""
    if actual.size != predicted.size or actual.size > 1 << 18:  # a larger batch gains more from threads
        return False
    valid = 0
    for i in range(actual.size):
        a, p = actual[i], predicted[i]
        valid += (a >= 0) & (a < classes) & (a == np.floor(a)) & (p >= 0) & (p < classes) & (p == np.floor(p))
    if valid < actual.size:
        return False
    for i in range(actual.size):
        cell = np.uint64(np.int64(actual[i]) * classes + np.int64(predicted[i]))
        rows[0, cell] += 1
        if weights is not None and squares is not None:
            weights[0, cell] += 1
            squares[0, cell] += 1
    return True


@kernel
def _count_labels(
    actual: In, predicted: In, slots: In | None, amounts: In | None, rows: Out, weights: Out | None, squares: Out | None
) -> None:
    """`_tally` for rows of labels. A truth of -1 is unknown, and is not counted."""
    for i in range(actual.shape[0]):
        slot, amount = np.uint64(0 if slots is None else slots[i]), 1.0 if amounts is None else amounts[i]
        for j in range(actual.shape[1]):
            if actual[i, j] >= 0:
                cell = np.uint64(4 * j + 2 * actual[i, j] + predicted[i, j])
                rows[slot, cell] += 1
                if weights is not None and squares is not None:
                    weights[slot, cell] += amount
                    squares[slot, cell] += amount * amount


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
    """Rows in each of `width` cells, the cell being the value in its column.

    Sums of weights and of squared weights join the int64 counts when the first weight arrives.
    """

    rows: np.ndarray
    weights: np.ndarray | None
    squares: np.ndarray | None

    def __init__(self, width: int, *columns: str) -> None:
        self.width, self.columns = width, columns
        self.clear()

    @property
    def slot_bytes(self) -> int:
        return self.width * (8 if self.weights is None else 24)

    def clear(self) -> None:
        self.rows = np.zeros((0, self.width), np.int64)
        self.weights = self.squares = None

    def reserve(self, slots: int) -> None:
        if self.weights is None or self.squares is None:
            self.rows = extended(self.rows, slots)
        else:
            tables = [extended(table, slots) for table in (self.rows, self.weights, self.squares)]
            self.rows, self.weights, self.squares = tables

    def _weighted(self) -> tuple[np.ndarray, np.ndarray]:
        if self.weights is None or self.squares is None:
            self.weights, self.squares = self.rows.astype(np.float64), self.rows.astype(np.float64)
        return self.weights, self.squares

    def plan_add(self, placed: Placed) -> list[Step]:
        return self._plan(_tally, (*placed.rows.of(self), 1, None), placed.slots, placed.rows.weight)

    def accepts(self, rows: Rows) -> bool:
        return between(rows.of(self)[0], 0, self.width - 1)

    def _plan(self, count: Any, cells: tuple[Any, ...], slots: int | np.ndarray, weight: Any) -> list[Step]:
        """The steps of a kernel like `_tally`, whose first arguments are `cells`."""
        if weight is not None:
            self._weighted()
        if not isinstance(slots, int):
            return [step(count, *cells, slots, weight, self.rows, self.weights, self.squares)]
        tables = [
            None if table is None else table[slots : slots + 1] for table in (self.rows, self.weights, self.squares)
        ]
        if weight is None or self.width > len(weight):
            return [step(count, *cells, None, weight, *tables)]
        # Summing the batch apart keeps its weights from being rounded against a large total.
        subtotals = list(map(np.zeros_like, tables))
        count(*cells, None, weight, *subtotals)
        return [(np.add, table, subtotal, table) for table, subtotal in zip(tables, subtotals, strict=True)]

    def plan_merge(self, other: Self, moves: Moves) -> list[Step]:
        source, target, factor = moves
        steps = [step(_add_slots, other.rows, source, target, None, self.rows)]
        if factor is not None or self.weights is not None or other.weights is not None:
            their_weights, their_squares = (np.asarray(sums, np.float64) for sums in other.tallies(slice(None))[1:])
            weights, squares = self._weighted()
            steps.append(step(_add_slots, their_weights, source, target, factor, weights))
            steps.append(
                step(_add_slots, their_squares, source, target, None if factor is None else factor**2, squares)
            )
        return steps

    def redrawn(self, slot: int, totals: Totals, redraw: Redraw) -> Any:
        rows, weights, squares = self.tallies(slot)
        # A cell that happens to be empty may not be so in another sample, so it is given one row.
        unseen, typical = self._could_have_rows(rows), totals.squared_weight / totals.weight
        cells = np.flatnonzero((weights > 0) | unseen)
        draws = redraw(weights[cells] + typical * unseen[cells], squares[cells] + typical**2 * unseen[cells])
        return _RedrawnCounts(self, slot, cells, draws)

    def _could_have_rows(self, rows: np.ndarray) -> np.ndarray:
        return (rows == 0) & (self.width <= 4)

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


class _RedrawnCounts:
    """Makes one draw's cells at a time, since many draws of a large matrix would not fit in memory."""

    def __init__(self, counts: Counts, slot: int, cells: np.ndarray, draws: np.ndarray) -> None:
        self._counts, self._slot, self._cells, self._draws = counts, slot, cells, draws
        self._totals, self._last = counts.totals(slot), (-1, np.zeros(0))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._counts, name)

    def tallies(self, slot: int) -> Tallies:
        if self._last[0] != slot:
            weights = np.zeros(self._counts.width)
            weights[self._cells] = self._draws[slot]
            self._last = slot, weights * (self._totals.weight / self._counts._each_row_once(weights))
        rows, _, squares = self._counts.tallies(self._slot)
        return Tallies(rows, self._last[1], squares)

    def totals(self, slot: int) -> Totals:
        return self._totals


class BinaryCounts(Counts):
    """Cells tn, fp, fn, tp."""

    def __init__(self) -> None:
        super().__init__(4, "actual", "predicted")

    def direct_kernel(self) -> tuple[Any, ...]:
        return _count_binary, 0, self.rows, self.weights, self.squares

    def plan_add(self, placed: Placed) -> list[Step]:
        (actual, predicted), weight, slots = placed.rows.of(self), placed.rows.weight, placed.slots
        if not isinstance(slots, int):
            return self._plan(_tally, (actual, 2, predicted), slots, weight)
        if weight is None:
            return [step(_count_binary, actual, predicted, slots, self.rows, self.weights, self.squares)]
        weights, squares = self._weighted()
        return [
            step(_count_binary, actual, predicted, slots, self.rows, None, None),
            step(_weigh_binary, actual, predicted, weight, weights[slots], squares[slots]),
        ]

    def accepts(self, rows: Rows) -> bool:
        return all(between(column, 0, 1) for column in rows.of(self))


class LabelCounts(Counts):
    """Cells tn, fp, fn, tp for each of several labels."""

    def __init__(self, labels: int) -> None:
        super().__init__(4 * labels, "actual", "predicted")

    def plan_add(self, placed: Placed) -> list[Step]:
        return self._plan(_count_labels, tuple(placed.rows.of(self)), placed.slots, placed.rows.weight)

    def _could_have_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows == 0

    def accepts(self, rows: Rows) -> bool:
        actual, predicted = rows.of(self)
        return between(actual, -1, 1) and between(predicted, 0, 1)


class ClassCounts(Counts):
    """A confusion matrix of actual by predicted class or, for many classes, tp, fn and fp for each."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.has_matrix = classes <= LARGEST_MATRIX
        super().__init__(classes * (classes if self.has_matrix else 3), "actual", "predicted")

    def direct_kernel(self) -> tuple[Any, ...]:
        return _count_classes, self.classes, self.rows, self.weights, self.squares

    def plan_add(self, placed: Placed) -> list[Step]:
        (actual, predicted), weight, slots = placed.rows.of(self), placed.rows.weight, placed.slots
        if self.has_matrix:
            return self._plan(_tally, (actual, self.classes, predicted), slots, weight)
        missed = actual != predicted
        wrong = predicted[missed]
        return self._plan(_tally, (actual, 3, missed.astype(np.int32)), slots, weight) + self._plan(
            _tally,
            (wrong, 3, np.full(len(wrong), 2, np.int32)),
            slots if isinstance(slots, int) else slots[missed],
            None if weight is None else weight[missed],
        )

    def accepts(self, rows: Rows) -> bool:
        return all(between(column, 0, self.classes - 1) for column in rows.of(self))

    def _each_row_once(self, cells: np.ndarray) -> np.ndarray:
        if self.has_matrix:
            return cells.sum(axis=-1)
        return cells[..., 0::3].sum(axis=-1) + cells[..., 1::3].sum(axis=-1)

    def _could_have_rows(self, rows: np.ndarray) -> np.ndarray:
        """For a class that has been seen, a hit if it has none, and a miss if it has none."""
        counts = self.per_class(rows)
        seen = np.flatnonzero(counts.any(axis=1))
        unseen = np.zeros((self.classes, self.width // self.classes), bool)
        hit, miss = (seen, np.roll(seen, -1)) if self.has_matrix else (0, 1)
        unseen[seen, miss] = counts[seen, 1] == 0
        unseen[seen, hit] = counts[seen, 0] == 0
        return unseen.reshape(-1)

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

    def renumbered(self, positions: np.ndarray, classes: int) -> Self:
        result = type(self)(classes)
        result.columns = self.columns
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
