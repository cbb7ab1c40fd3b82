"""Compensated sums of per-row values: losses, and the bins of a calibration curve."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from streammetrics._jit.kernel import In, Out, helper, kernel
from streammetrics._jit.vector_math import accumulate, add_compensated, product, stack_zeros
from streammetrics._statistics.rows import Placed, Rows
from streammetrics._statistics.statistic import Moves, Statistic, between, demand, extended, stored

CALIBRATION_BINS = 15
_CALIBRATION_CELLS = 3 * CALIBRATION_BINS
# As in scikit-learn's calibration_curve, a probability on an edge belongs to the bin below.
_EDGES = np.linspace(0.0, 1.0, CALIBRATION_BINS + 1)
_EDGES[0] = -1.0


@helper
def _add_to(sums: Out, slot: int, cell: int, value: float) -> None:
    sums[slot, cell, 0], sums[slot, cell, 1] = add_compensated(sums[slot, cell, 0], sums[slot, cell, 1], value)


@kernel
def _add_values(values: In, weights: In | None, starts: In, slots: In, sums: Out) -> None:
    for output in range(values.shape[0]):
        for run in range(slots.size):
            total = squares = 0.0
            for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
                value = weighted = values[output, i]
                if weights is not None:
                    value = value if weights[i] > 0.0 else 0.0  # or an infinite loss would make NaN
                    weighted = value * weights[i]
                total = accumulate(total, weighted)
                squares = accumulate(squares, product(weighted, value))
            _add_to(sums, slots[run], 2 * output, total)
            _add_to(sums, slots[run], 2 * output + 1, squares)


@kernel
def _add_to_bins(confidence: In, outcome: In, weights: In | None, starts: In, slots: In, sums: Out) -> None:
    subtotals = stack_zeros(1, _CALIBRATION_CELLS, np.float64)[0]
    for run in range(slots.size):
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            # The product can only round up to the next bin, never down to the one before.
            above = np.uint64(np.int64(confidence[i] * CALIBRATION_BINS))
            cell = np.uint64(3) * (above - np.uint64(confidence[i] <= _EDGES[above]))
            weight = 1.0 if weights is None else weights[i]
            subtotals[cell] += weight
            subtotals[cell + np.uint64(1)] += weight * confidence[i]
            subtotals[cell + np.uint64(2)] += weight * outcome[i]
        for j in range(subtotals.size):
            if subtotals[j] != 0.0:
                _add_to(sums, slots[run], j, subtotals[j])
                subtotals[j] = 0.0


@kernel
def _add_slots(source: In, sources: In, targets: In, factors: In, sums: Out) -> None:
    for move in range(sources.size):
        for cell in range(sums.shape[1]):
            _add_to(sums, targets[move], cell, source[sources[move], cell, 0] * factors[move])
            sums[targets[move], cell, 1] += source[sources[move], cell, 1] * factors[move]


class _CompensatedSums(Statistic):
    """`width` sums that are linear in the weights, each as a high and a low part."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.clear()

    def clear(self) -> None:
        self._sums = np.zeros((0, self._width, 2))

    def reserve(self, slots: int) -> None:
        self._sums = extended(self._sums, slots)

    def merge(self, other: Self, moves: Moves) -> None:
        _add_slots(other._sums, moves.source, moves.target, moves.factors(), self._sums)

    def dump(self) -> dict[str, np.ndarray]:
        return {"sums": self._sums}

    def restore(self, arrays: Mapping[str, np.ndarray], slots: int) -> None:
        self._sums = stored(arrays, "sums", np.float64, (slots, self._width, 2))
        demand((self._sums[..., 0] >= 0).all() and np.isfinite(self._sums[..., 1]).all(), "a sum is impossible")


class Sums(_CompensatedSums):
    """Weighted sums of a column that is never negative, and of its square."""

    def __init__(self, column: str, outputs: int = 1) -> None:
        self._column = column
        super().__init__(2 * outputs)

    def add(self, placed: Placed) -> None:
        runs = placed.runs()
        _add_values(runs.by_output(self._column), runs.rows.weight, runs.starts, runs.slots, self._sums)

    def accepts(self, rows: Rows) -> bool:
        return between(rows.columns[self._column], 0, math.inf)

    def read(self, slot: int) -> np.ndarray:
        """The sums and the sums of squares, as (2, outputs)."""
        return self._sums[slot].sum(axis=-1).reshape(-1, 2).T


class Calibration(_CompensatedSums):
    def __init__(self, outcome: str) -> None:
        self._outcome = outcome
        super().__init__(_CALIBRATION_CELLS)

    def add(self, placed: Placed) -> None:
        (columns, weight), starts, slots = placed.runs()
        _add_to_bins(columns["confidence"], columns[self._outcome], weight, starts, slots, self._sums)

    def accepts(self, rows: Rows) -> bool:
        return between(rows.columns["confidence"], 0, 1) and between(rows.columns[self._outcome], 0, 1)

    def read(self, slot: int) -> np.ndarray:
        """Weighted sums of 1, of the confidence and of the outcome, as (3, bins)."""
        return self._sums[slot].sum(axis=-1).reshape(-1, 3).T
