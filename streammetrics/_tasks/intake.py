"""The half of an accumulator that takes rows in."""

from __future__ import annotations

import time as system_time
from typing import Any

from numpy import dtype, ndarray

from streammetrics._errors import InputError
from streammetrics._inputs.arrays import FLAT_STRIDES
from streammetrics._inputs.batch import Batch
from streammetrics._inputs.keys import group_key
from streammetrics._inputs.screen import LARGEST
from streammetrics._inputs.times import EARLIEST, as_seconds
from streammetrics._settings.settings import Settings
from streammetrics._settings.windows import timed
from streammetrics._tasks.feeding import feed
from streammetrics._tasks.locks import new_lock
from streammetrics._tasks.reader import Reader, number_between
from streammetrics._tasks.staging import Staging, on_gpu
from streammetrics._windows.pane_table import PaneTable
from streammetrics._windows.state import State

#: `update_one` buffers this many rows before they go through the batch path.
_BUFFERED_ROWS = 1024
_BUFFERED_VALUES = 2 * _BUFFERED_ROWS
_FLOATS = frozenset(map(dtype, "fd"))
_flat_strides = FLAT_STRIDES.get
_is_weight = number_between(0.0, LARGEST)


class Intake:
    __slots__ = ("_is_prediction", "_is_truth", "_lock", "_open", "_pairs", "_rows", "_staging", "_state", "_timeline")

    _settings: Settings
    _reader: Reader

    def _start(self, state: State) -> None:
        self._lock = new_lock()
        #: Truths and predictions, alternating. A list grows atomically, so adding needs no lock.
        self._pairs: list[Any] = []
        #: Rows with a weight, a group or a place in a window, five values each. These are added under the lock.
        self._rows: list[Any] = []
        #: Batches on their way from a GPU. While there are any, `_rows` stays empty.
        self._staging: Staging | None = None
        by_time = timed(self._settings.window) is not None
        self._timeline = state.timeline if by_time and isinstance(state, PaneTable) else None
        self._install(state)

    def _install(self, state: State) -> None:
        reader = self._reader
        self._is_truth, self._is_prediction = reader.is_truth, reader.is_prediction
        if state.learned is not None:
            self._is_truth = self._is_prediction = state.learned.codes.__contains__
        if reader.direct or reader.direct_wide:
            state.bundle.reserve(1)
        self._state = state
        self._note_room()

    def _note_room(self) -> None:
        #: Whether a row without a group can go straight to the first slot.
        self._open = self._settings.window is None and self._state.has_place(None)

    def update(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, group: Any = None, time: Any = None
    ) -> None:
        """Add a batch. If any of it is wrong, raise `InputError` and add none of it.

        `sample_weight`, `group` and `time` are each one value, or one for each row. `time` is in
        epoch seconds or datetimes, and only windows of time look at it.

        When `y_pred` is on a GPU this does not wait for it, so a wrong value raises at the next read.
        """
        reader = self._reader
        if type(y_true) is not ndarray or type(y_pred) is not ndarray:
            if on_gpu(y_pred):
                return self._stage(y_true, y_pred, sample_weight, group, time)
            y_true, y_pred = reader.arrays(y_true, y_pred)
        # The commonest batches skip the general path, which costs more than their kernels do.
        if sample_weight is None and group is None and time is None:
            if reader.direct:
                if y_true.ndim > 1 and y_true.shape == y_pred.shape and y_true.flags.carray and y_pred.flags.carray:
                    y_true, y_pred = y_true.reshape(-1), y_pred.reshape(-1)
                flat = y_true.strides == _flat_strides(y_true.dtype) and y_pred.strides == _flat_strides(y_pred.dtype)
                if flat and len(y_true) == len(y_pred):
                    with self._lock:
                        if self._open and reader.add_directly(y_true, y_pred, self._state.bundle):
                            return
            elif reader.direct_wide:
                flat = y_true.strides == _flat_strides(y_true.dtype)
                if flat and y_pred.dtype in _FLOATS and y_pred.flags.c_contiguous:
                    with self._lock:
                        if self._open and reader.add_wide_directly(y_true, y_pred, self._state.bundle):
                            return
        self._feed(Batch(reader.pair(y_true, y_pred), sample_weight, group, time))

    def _stage(self, *arguments: Any) -> None:
        from streammetrics._tasks.shipping import ship

        with self._lock:
            shipment = ship(self._reader, *arguments)
            self._staging = self._staging or Staging()
            self._staging.append(shipment)
            self._land(self._staging, wait=False)

    def _land(self, staging: Staging, wait: bool) -> None:
        """Bring GPU batches into the state, after the buffered rows. The lock must be held."""
        self._drain()
        staging.land(self._state, wait)
        self._note_room()

    def _feed(self, batch: Batch) -> None:
        with self._lock:
            if self._staging is not None:
                self._land(self._staging, wait=True)
            if self._rows or batch.groups is not None or batch.group is not None:
                self._drain()  # earlier rows keep their order in a window, and their group's place
            feed(self._state, self._reader, batch)
            self._note_room()

    def update_one(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, group: Any = None, time: Any = None
    ) -> None:
        """Add one row. It is checked now, and every later read includes it."""
        try:
            ordinary = self._is_truth(y_true) and self._is_prediction(y_pred)
        except (TypeError, OverflowError):
            ordinary = False
        if ordinary and self._open and sample_weight is None and group is None:
            pairs = self._pairs
            pairs += (y_true, y_pred)
            if len(pairs) >= _BUFFERED_VALUES:
                with self._lock:
                    self._drain()
        elif not (ordinary and self._buffer(y_true, y_pred, sample_weight, group, time)):
            batch = Batch(self._reader.pair(y_true, y_pred), sample_weight, group, time)
            if batch.size != 1:
                raise InputError(f"update_one takes one row, but was given {batch.size}. Use update for a batch")
            self._feed(batch)

    def _buffer(self, truth: Any, prediction: Any, weight: Any, group: Any, moment: Any) -> bool:
        """Keep a row for later if it is sure to be accepted. Otherwise the batch path must decide."""
        try:
            if weight is not None and not _is_weight(weight):
                return False
            if group is not None and type(group) is not str and type(group) is not int:
                group = group_key(group)
        except (InputError, OverflowError):
            return False
        if (line := self._timeline) is not None:
            now = system_time.time()
            if moment is None and line.wall:
                moment = now
            else:
                moment = moment if type(moment) is float else as_seconds(moment)
                earliest = now - line.span if line.wall else EARLIEST
                if moment is None or not earliest <= moment <= now + line.max_future:
                    return False
        with self._lock:
            if not self._state.has_place(group) or (self._staging is not None and self._staging.queue):
                return False
            rows = self._rows
            rows += (truth, prediction, weight, group, moment)
            if len(rows) >= 5 * _BUFFERED_ROWS:
                self._drain()
        return True

    def _drain(self) -> None:
        """Bring buffered rows into the state. The lock must be held."""
        if count := len(self._pairs):
            pairs = self._pairs[:count]
            del self._pairs[:count]
            self._add_buffered(pairs[0::2], pairs[1::2])
        if self._rows:
            truths, predictions, weights, groups, moments = (self._rows[i::5] for i in range(5))
            self._rows.clear()
            self._add_buffered(
                truths,
                predictions,
                None if weights.count(None) == len(weights) else [1.0 if w is None else w for w in weights],
                None if groups.count(None) == len(groups) else groups,
                None if self._timeline is None else moments,
            )

    def _add_buffered(self, truths: list[Any], predictions: list[Any], *others: Any) -> None:
        feed(self._state, self._reader, Batch(self._reader.pair(truths, predictions), *others), admitted=True)

    def _plain_truth(self, value: Any) -> bool:
        """True if this is certainly a valid truth. False leaves the question to the batch path."""
        return _passes(self._is_truth, value)

    def _plain_prediction(self, value: Any) -> bool:
        return _passes(self._is_prediction, value)


def _passes(test: Any, value: Any) -> bool:
    try:
        return bool(test(value))
    except (TypeError, OverflowError):
        return False
