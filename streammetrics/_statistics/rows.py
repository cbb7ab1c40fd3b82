"""Checked rows, and the slots that they are added to."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from streammetrics._jit.kernel import In, Out, kernel


@kernel
def _order_by_slot(slots: In, starts: Out, order: Out) -> None:
    """A counting sort. `starts` comes as zeros, and leaves with the end of each slot's rows."""
    for i in range(slots.size):
        starts[np.uint32(slots[i])] += 1
    total = 0
    for slot in range(starts.size):
        starts[slot], total = total, total + starts[slot]
    for i in range(slots.size):
        order[np.uint64(starts[np.uint32(slots[i])])] = i
        starts[np.uint32(slots[i])] += 1


def sorting(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts rows by slot, and where each slot's rows then start, and the last one's end."""
    ends, order = np.zeros(int(slots.max()) + 2, np.int64), np.empty(len(slots), np.intp)
    _order_by_slot(slots, ends[1:], order)
    return order, ends


class Rows(NamedTuple):
    """Named columns, each with the row axis first. Every value has been checked."""

    columns: dict[str, np.ndarray]
    weight: np.ndarray | None

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    def of(self, statistic: Any) -> list[np.ndarray]:
        """The columns that it reads."""
        return [self.columns[name] for name in statistic.columns]

    def take(self, rows: np.ndarray | slice) -> Rows:
        if isinstance(rows, np.ndarray) and rows.dtype != bool:
            columns = {name: column.take(rows, axis=0) for name, column in self.columns.items()}
        else:
            columns = {name: column[rows] for name, column in self.columns.items()}
        return Rows(columns, None if self.weight is None else self.weight[rows])


class Runs(NamedTuple):
    """Rows in stretches that share a slot: run `r` is rows `starts[r]` to `starts[r + 1]`."""

    rows: Rows
    starts: np.ndarray
    slots: np.ndarray

    def by_output(self, name: str) -> np.ndarray:
        """A column as (outputs, rows), so that each output's values are contiguous."""
        column = self.rows.columns[name]
        return column[None] if column.ndim == 1 else np.ascontiguousarray(column.T)


class Placed:
    """Rows with one slot for them all, or an int32 slot for each."""

    __slots__ = ("_by_part", "_runs", "rows", "slots")

    def __init__(self, rows: Rows, slots: int | np.ndarray) -> None:
        self.rows, self.slots = rows, slots
        self._runs: Runs | None = None
        self._by_part: Placed | None = None

    def by_part(self, parts: int) -> Placed:
        """With a slot for each part of each slot."""
        if self._by_part is None:
            self._by_part = Placed(self.rows, self.rows.columns["part"] + np.int32(parts) * np.int32(self.slots))
        return self._by_part

    def runs(self) -> Runs:
        """The rows sorted by slot, which lets one vectorised kernel serve plain, grouped and windowed state."""
        if self._runs is None:
            rows, slots = self.rows, self.slots
            if isinstance(slots, int):
                self._runs = Runs(rows, np.array([0, rows.size]), np.array([slots]))
                return self._runs
            changes = slots[1:] != slots[:-1]
            if np.count_nonzero(changes) <= len(slots) // 32:
                starts = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(slots)]])
                self._runs = Runs(rows, starts, slots[starts[:-1]].astype(np.int64))
            else:
                order, ends = sorting(slots)
                used = np.flatnonzero(ends[1:] != ends[:-1])
                self._runs = Runs(rows.take(order), np.append(ends[used], len(slots)), used)
        return self._runs
