"""Counts of rows by outcome: confusion matrices and other small histograms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics._jit.kernel import step
from streammetrics._jit.steps import Step
from streammetrics._statistics.counting import add_slots, count_binary, count_classes, count_labels, tally, weigh_binary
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
        return self._plan(tally, (*placed.rows.of(self), 1, None), placed.slots, placed.rows.weight)

    def accepts(self, rows: Rows) -> bool:
        return between(rows.of(self)[0], 0, self.width - 1)

    def _plan(self, count: Any, cells: tuple[Any, ...], slots: int | np.ndarray, weight: Any) -> list[Step]:
        """The steps of a kernel like `tally`, whose first arguments are `cells`."""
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
        steps = [step(add_slots, other.rows, source, target, None, self.rows)]
        if factor is not None or self.weights is not None or other.weights is not None:
            their_weights, their_squares = (np.asarray(sums, np.float64) for sums in other.tallies(slice(None))[1:])
            weights, squares = self._weighted()
            steps.append(step(add_slots, their_weights, source, target, factor, weights))
            steps.append(step(add_slots, their_squares, source, target, None if factor is None else factor**2, squares))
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
        return count_binary, 0, self.rows, self.weights, self.squares

    def plan_add(self, placed: Placed) -> list[Step]:
        (actual, predicted), weight, slots = placed.rows.of(self), placed.rows.weight, placed.slots
        if not isinstance(slots, int):
            return self._plan(tally, (actual, 2, predicted), slots, weight)
        if weight is None:
            return [step(count_binary, predicted, actual, slots, self.rows, self.weights, self.squares)]
        weights, squares = self._weighted()
        return [
            step(count_binary, predicted, actual, slots, self.rows, None, None),
            step(weigh_binary, actual, predicted, weight, weights[slots], squares[slots]),
        ]

    def accepts(self, rows: Rows) -> bool:
        return all(between(column, 0, 1) for column in rows.of(self))


class LabelCounts(Counts):
    """Cells tn, fp, fn, tp for each of several labels."""

    def __init__(self, labels: int) -> None:
        super().__init__(4 * labels, "actual", "predicted")

    def plan_add(self, placed: Placed) -> list[Step]:
        return self._plan(count_labels, tuple(placed.rows.of(self)), placed.slots, placed.rows.weight)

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
        return count_classes, self.classes, self.rows, self.weights, self.squares

    def plan_add(self, placed: Placed) -> list[Step]:
        (actual, predicted), weight, slots = placed.rows.of(self), placed.rows.weight, placed.slots
        if self.has_matrix:
            return self._plan(tally, (actual, self.classes, predicted), slots, weight)
        missed = actual != predicted
        wrong = predicted[missed]
        return self._plan(tally, (actual, 3, missed.astype(np.int32)), slots, weight) + self._plan(
            tally,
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
