"""Where small batches and single rows wait, so that many of them share the fixed cost of one large batch.

Whatever is put here is sure to be accepted later. On any doubt a method gives False and changes nothing, and the
batch takes the general path, which words the error.
"""

from __future__ import annotations

import math
import time as system_time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from streammetrics._declarations.task import Task
from streammetrics._inputs.arrays import FLAT_STRIDES, NATIVE, Coded, Column
from streammetrics._inputs.batch import Batch, LinedUp
from streammetrics._inputs.declared import Input
from streammetrics._inputs.rules import WEIGHTS, Labels, LearnedLabels, copy_checked, sum_to_one
from streammetrics._inputs.times import EARLIEST, as_seconds, datetime_seconds
from streammetrics._inputs.vocabulary import Vocabulary
from streammetrics._windows.state import State

#: A full inbox, with the columns that are made of it, should stay in cache.
MOST_ROWS, MOST_VALUES = 1 << 14, 1 << 18
#: It starts this small, and grows.
_FIRST_ROWS = 1 << 8
_is_weight = WEIGHTS.recogniser()
_flat_strides = FLAT_STRIDES.get


class _Numbers:
    """A column of numbers or of numbered labels. A wide one takes the row shape and float dtype of its first batch."""

    __slots__ = ("array", "cells", "dtype", "high", "low", "shapes", "spare", "takes", "total")

    def __init__(self, declared: Input, spare: Any, total: bool) -> None:
        rule = declared.rule
        assert not isinstance(rule, LearnedLabels)
        (self.low, self.high), self.shapes, self.total = rule.limits, declared.shapes, total
        self.dtype: Any = np.int32 if isinstance(rule, Labels) else np.float64
        #: A value outside the limits that is allowed, since its row will be ignored.
        self.spare = float(spare) if isinstance(spare, int) and abs(spare) < 2**31 else math.nan
        self.takes = rule.recogniser()

    def allocate(self, rows: int, first: Any) -> bool:
        shape = getattr(first, "shape", ())[1:]
        if shape not in self.shapes:
            return False
        narrow = shape and first.dtype == np.float32 and self.dtype is np.float64
        self.use(np.empty((rows, *shape), np.float32 if narrow else self.dtype))
        return True

    def use(self, array: ndarray) -> None:
        self.array, self.cells = array, memoryview(array) if array.ndim == 1 else None

    def put(self, values: Any, start: int) -> bool:
        if self.cells is not None:
            return values.strides == _flat_strides(values.dtype, 0) and copy_checked(
                values, self.low, self.high, self.spare, self.array, start
            )
        array = self.array
        if type(values) is not ndarray or values.shape[1:] != array.shape[1:] or values.dtype not in NATIVE:
            return False
        if array.dtype.kind == "f" and (array.dtype == np.float32) != (values.dtype == np.float32):
            return False
        if not copy_checked(values.ravel(), self.low, self.high, self.spare, array.ravel(), start * array.shape[1]):
            return False
        return not self.total or sum_to_one(array[start : start + len(values)])

    def put_one(self, value: Any, row: int) -> bool:
        if self.cells is None or not self.takes(value):
            return False
        self.cells[row] = value
        return True

    def rows(self, count: int) -> Any:
        return self.array[:count]


class _Keys:
    """A column of codes of keys that a vocabulary has."""

    __slots__ = ("array", "cells", "vocabulary")

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def allocate(self, rows: int, first: Any) -> bool:
        self.use(np.empty(rows, np.int32))
        return True

    def use(self, array: ndarray) -> None:
        self.array, self.cells = array, memoryview(array)

    def put(self, values: Any, start: int) -> bool:
        return values.ndim == 1 and self.vocabulary.look_up(values, self.array, start)

    def put_one(self, value: Any, row: int) -> bool:
        self.cells[row] = self.vocabulary.codes[value]
        return True

    def rows(self, count: int) -> Coded:
        return Coded(self.array[:count], self.vocabulary.keys)


class Inbox:
    """It belongs to a state as that is now, so it is drained and dropped before any other change to the state."""

    def __init__(self, task: Task, state: State) -> None:
        self.size = self.capacity = 0
        widest = max(math.prod(shape) for declared in task.inputs for shape in declared.shapes)
        #: A batch of more than a quarter of this gains nothing from waiting.
        self.most_rows = min(MOST_ROWS, MOST_VALUES // widest) if state.fits_any_rows() else 0
        self._inputs = [self._column(task, state, position) for position in range(len(task.inputs))]
        self._numbered = list(enumerate(self._inputs))  # quicker to go through than a zip
        self._state, self._timeline, self._ungrouped = state, state.clock, state.takes_ungrouped()
        #: Each of these is None until some row needs it.
        self._weights: Any = None
        self._groups: Any = None
        self._times: Any = None

    @staticmethod
    def _column(task: Task, state: State, position: int) -> _Numbers | _Keys:
        declared = task.inputs[position]
        if isinstance(declared.rule, LearnedLabels):
            assert state.learned is not None
            return _Keys(state.learned)
        if isinstance(declared.rule, Labels) and not declared.rule.numbered:
            return _Keys(declared.rule.vocabulary)
        spare = task.settings.ignore_label if position == 0 and task.ignores_silently else None
        return _Numbers(declared, spare, declared.sums_to_one and "sum" not in task.doubts.causes)

    def make_room(self, rows: int, inputs: Sequence[Any]) -> bool:
        """Grow to hold this many rows in all, if it may."""
        if rows > self.most_rows:
            return False
        capacity = min(max(4 * rows if self.size else rows, _FIRST_ROWS), self.most_rows)
        if not self.capacity:
            if not all(column.allocate(capacity, first) for column, first in zip(self._inputs, inputs, strict=True)):
                return False
            self._times = None if self._timeline is None else np.empty(capacity)
        else:
            for column in self._inputs:
                column.use(self._grown(column.array, capacity))
            extras = (self._weights, self._groups, self._times)
            self._weights, self._groups, self._times = (e if e is None else self._grown(e, capacity) for e in extras)
        self.capacity = capacity
        return True

    def _grown(self, array: ndarray, capacity: int) -> ndarray:
        grown = np.empty((capacity, *array.shape[1:]), array.dtype)
        grown[: self.size] = array[: self.size]
        return grown

    def put(self, inputs: Sequence[Any], count: int, weight: Any, group: Any, time: Any) -> bool:
        """A batch of `count` rows, for which there is room. The other arguments are each one value or a flat column."""
        start = self.size
        for position, column in self._numbered:
            values = inputs[position]
            if len(values) != count or not column.put(values, start):
                return False
        if weight is not None or self._weights is not None:
            if self._weights is None:
                self._weights = np.ones(self.capacity)
            if type(weight) is ndarray:
                if not _put_floats(weight, count, WEIGHTS.low, WEIGHTS.high, self._weights, start):
                    return False
            elif weight is None or _is_weight(weight):
                self._weights[start : start + count] = 1.0 if weight is None else weight
            else:
                return False
        if group is not None or self._groups is not None:
            if self._groups is None:
                self._groups = np.zeros(self.capacity, np.int32)
            if type(group) is ndarray or type(group) is Coded:
                if group.shape != (count,) or not self._state.groups.look_up(group, self._groups, start):
                    return False
                if not (self._ungrouped or self._groups[start : start + count].all()):
                    return False
            elif (code := self._code(group)) is not None:
                self._groups[start : start + count] = code
            else:
                return False
        elif not self._ungrouped:
            return False
        if self._timeline is not None:
            if type(time) is ndarray:
                seconds = datetime_seconds(time) if time.dtype.kind == "M" else time
                if seconds.dtype == bool or not _put_floats(seconds, count, *self._span(), self._times, start):
                    return False
            elif (moment := self._moment(time)) is not None:
                self._times[start : start + count] = moment
            else:
                return False
        self.size = start + count
        return True

    def put_one(self, values: Sequence[Any], weight: Any, group: Any, time: Any) -> bool:
        """One row, for which there is room. It may raise `KeyError`, `TypeError` or `OverflowError` for False."""
        row = self.size
        for position, column in self._numbered:
            if not column.put_one(values[position], row):
                return False
        if weight is not None or self._weights is not None:
            if weight is not None and not _is_weight(weight):
                return False
            if self._weights is None:
                self._weights = np.ones(self.capacity)
            self._weights[row] = 1.0 if weight is None else weight
        if (code := self._code(group)) is None:
            return False
        if code or self._groups is not None:
            if self._groups is None:
                self._groups = np.zeros(self.capacity, np.int32)
            self._groups[row] = code
        if self._timeline is not None:
            if (moment := self._moment(time)) is None:
                return False
            self._times[row] = moment
        self.size = row + 1
        return True

    def _code(self, key: Any) -> int | None:
        """Of a group that is sure of a place."""
        if key is None:
            return 0 if self._ungrouped else None
        code = self._state.groups.codes.get(key)
        return self._state.make_place(key) if code is None else code

    def _span(self) -> tuple[float, float]:
        """The times that are sure to be accepted, and not late by the system clock."""
        line, now = self._timeline, system_time.time()
        assert line is not None
        return now - line.span if line.wall else EARLIEST, now + line.max_future

    def _moment(self, time: Any) -> float | None:
        assert self._timeline is not None
        if time is None:
            return system_time.time() if self._timeline.wall else None
        moment, (earliest, latest) = time if type(time) is float else as_seconds(time), self._span()
        return moment if moment is not None and earliest <= moment <= latest else None

    def batch(self) -> Batch:
        """The rows that wait, as views of this inbox."""
        count = self.size
        rows = LinedUp([Column(column.rows(count), 1) for column in self._inputs], (count,))
        weight, times = (None if column is None else column[:count] for column in (self._weights, self._times))
        group = None
        if self._groups is not None:
            codes, keys = self._groups[:count], self._state.groups.keys
            group = keys[codes[0]] if codes[0] == codes[-1] and (codes == codes[0]).all() else Coded(codes, keys)
        return Batch(rows, weight, group, times)


def _put_floats(values: ndarray, count: int, low: float, high: float, column: ndarray, start: int) -> bool:
    flat = values.strides == _flat_strides(values.dtype) and values.size == count
    return flat and copy_checked(values, low, high, math.nan, column, start)
