"""Compensated sums of per-row values: losses, and the bins of a calibration curve."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from streammetrics._jit.kernel import In, Out, helper, kernel, step
from streammetrics._jit.steps import Step
from streammetrics._jit.vector_math import accumulate, add_compensated, product, stack_zeros
from streammetrics._statistics.rows import Placed, Rows
from streammetrics._statistics.statistic import Moves, Redraw, Statistic, Totals, between, demand, extended, stored

CALIBRATION_BINS = 15
_CALIBRATION_CELLS = 3 * CALIBRATION_BINS
# As in scikit-learn's calibration_curve, a probability on an edge belongs to the bin below.
CALIBRATION_EDGES = np.linspace(0.0, 1.0, CALIBRATION_BINS + 1)
#: Its multiples are exactly those edges.
_CALIBRATION_STEP = 1 / CALIBRATION_BINS
_BLOCK = 256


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
    """A row adds to the weight and the confidence of its bin's cell for its outcome, which is 0 or 1."""
    by_bin, cells = stack_zeros(CALIBRATION_BINS, 4, np.float64), stack_zeros(1, _BLOCK, np.uint32)[0]
    subtotals = by_bin.reshape(by_bin.size)
    for run in range(slots.size):
        for start in range(starts[run], starts[run + 1], _BLOCK):
            first, count = np.uint64(start), np.uint64(min(_BLOCK, starts[run + 1] - start))
            for j in range(count):  # apart, so that it is vectorised
                # The product can only round up to the next bin, never down to the one before.
                above = np.int32(confidence[first + j] * CALIBRATION_BINS)
                on_edge = (above > 0) & (confidence[first + j] <= above * _CALIBRATION_STEP)
                cells[j] = 4 * (above - on_edge) + 2 * (outcome[first + j] != 0)
            for j in range(count):
                weight = 1.0 if weights is None else weights[first + j]
                subtotals[cells[j]] += weight
                subtotals[cells[j] + np.uint64(1)] += weight * confidence[first + j]
        for cell in range(CALIBRATION_BINS):
            own = by_bin[cell]
            if own[0] + own[2] != 0.0:
                _add_to(sums, slots[run], 3 * cell, own[0] + own[2])
                _add_to(sums, slots[run], 3 * cell + 1, own[1] + own[3])
                _add_to(sums, slots[run], 3 * cell + 2, own[2])
                own[0] = own[1] = own[2] = own[3] = 0.0


@kernel
def _add_slots(source: In, sources: In, targets: In, factors: In, sums: Out) -> None:
    for move in range(sources.size):
        for cell in range(sums.shape[1]):
            _add_to(sums, targets[move], cell, source[sources[move], cell, 0] * factors[move])
            sums[targets[move], cell, 1] += source[sources[move], cell, 1] * factors[move]


class _CompensatedSums(Statistic):
    """`width` sums that are linear in the weights, each as a high and a low part."""

    def __init__(self, width: int, *columns: str, lowest: float = 0.0) -> None:
        self._width, self.columns, self._lowest = width, columns, lowest
        self.clear()

    @property
    def slot_bytes(self) -> int:
        return 16 * self._width

    def clear(self) -> None:
        self._sums = np.zeros((0, self._width, 2))

    def reserve(self, slots: int) -> None:
        self._sums = extended(self._sums, slots)

    def plan_merge(self, other: Self, moves: Moves) -> list[Step]:
        return [step(_add_slots, other._sums, moves.source, moves.target, moves.factors(), self._sums)]

    def _holding(self, sums: np.ndarray) -> Self:
        twin = self.blank()
        twin._sums = np.stack([sums.reshape(len(sums), -1), np.zeros((len(sums), self._width))], axis=-1)
        return twin

    def dump(self) -> dict[str, np.ndarray]:
        return {"sums": self._sums}

    def restore(self, arrays: Mapping[str, np.ndarray], slots: int) -> None:
        self._sums = stored(arrays, "sums", np.float64, (slots, self._width, 2))
        possible = between(self._sums[..., 0], self._lowest, math.inf) and np.isfinite(self._sums[..., 1]).all()
        demand(possible, "a sum is impossible")


class Sums(_CompensatedSums):
    """Weighted sums of a column and of its square. Unless `signed`, it is never negative."""

    def __init__(self, column: str, outputs: int = 1, signed: bool = False) -> None:
        super().__init__(2 * outputs, column, lowest=-math.inf if signed else 0.0)

    def plan_add(self, placed: Placed) -> list[Step]:
        runs = placed.runs()
        return [step(_add_values, runs.by_output(*self.columns), runs.rows.weight, runs.starts, runs.slots, self._sums)]

    def accepts(self, rows: Rows) -> bool:
        return between(rows.of(self)[0], self._lowest, math.inf)

    def redrawn(self, slot: int, totals: Totals, redraw: Redraw) -> Self:
        """Its outputs move together, which errs wide."""
        sums, squares = self.read(slot)
        spreads = np.sqrt(np.maximum(squares - sums * sums / totals.weight, 0) * totals.squared_weight / totals.weight)
        moved = sums + redraw(np.zeros(1), np.ones(1)) * spreads
        return self._holding(np.stack([moved, np.broadcast_to(squares, moved.shape)], axis=-1))

    def read(self, slot: int) -> np.ndarray:
        """The sums and the sums of squares, as (2, outputs)."""
        return self._sums[slot].sum(axis=-1).reshape(-1, 2).T


class Calibration(_CompensatedSums):
    def __init__(self, confidence: str, outcome: str) -> None:
        super().__init__(_CALIBRATION_CELLS, confidence, outcome)

    def plan_add(self, placed: Placed) -> list[Step]:
        rows, starts, slots = placed.runs()
        return [step(_add_to_bins, *rows.of(self), rows.weight, starts, slots, self._sums)]

    def accepts(self, rows: Rows) -> bool:
        return all(between(column, 0, 1) for column in rows.of(self))

    def redrawn(self, slot: int, totals: Totals, redraw: Redraw) -> Self:
        weights, confidences, outcomes = self.read(slot)
        cells = np.maximum(np.concatenate([weights - outcomes, outcomes]), 0)
        draws = redraw(cells, cells * (totals.squared_weight / totals.weight))
        draws *= totals.weight / draws.sum(axis=1, keepdims=True)
        drawn = draws[:, :CALIBRATION_BINS] + draws[:, CALIBRATION_BINS:]
        means = confidences / np.where(weights > 0, weights, 1)
        return self._holding(np.stack([drawn, drawn * means, draws[:, CALIBRATION_BINS:]], axis=-1))

    def read(self, slot: int) -> np.ndarray:
        """Weighted sums of 1, of the confidence and of the outcome, as (3, bins)."""
        return self._sums[slot].sum(axis=-1).reshape(-1, 3).T
