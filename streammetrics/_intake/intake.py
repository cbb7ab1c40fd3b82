"""One accumulator's state, its lock, and the rows that are on their way to it."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from operator import call
from typing import Any

from numpy import ndarray

from streammetrics._declarations.task import Task
from streammetrics._errors import InputError
from streammetrics._inputs.arrays import FLAT_STRIDES, Column
from streammetrics._inputs.batch import Batch, LinedUp, as_keys
from streammetrics._inputs.containers import CONVERTERS, as_array
from streammetrics._inputs.names import check_indexes
from streammetrics._inputs.rules import LearnedLabels
from streammetrics._inputs.times import as_time_array
from streammetrics._intake.feeding import feed
from streammetrics._intake.gpu_queue import GpuQueue, on_gpu
from streammetrics._intake.inbox import Inbox
from streammetrics._intake.locks import new_lock
from streammetrics._jit.steps import Step, assign, commit
from streammetrics._windows.state import State

#: Plain single rows join the state when their list is this long.
LONGEST_LIST = 1 << 13
_flat_strides = FLAT_STRIDES.get
#: A weight, group or time of one of these types needs no converter.
_PLAIN = frozenset({type(None), ndarray, str, int, float})


class Intake:
    """A batch takes the first way that accepts it: one kernel that checks as it counts, the inbox, or `feed`."""

    __slots__ = ("_busy", "_gpu", "_inbox", "_plain", "lock", "singles", "state", "takes", "task")

    def __init__(self, task: Task, state: State) -> None:
        self.task, self.lock = task, new_lock()
        #: The inputs of plain single rows, end to end. A list grows atomically, so adding needs no lock.
        self.singles: list[Any] = []
        #: Batches on their way from a GPU. While there are any, the inbox is not used.
        self._gpu: GpuQueue | None = None
        self._inbox: Inbox | None = None
        #: Whether the lock's holder is changing something. If it finds this set, it is a signal handler.
        self._busy = False
        self.state = state
        self._prepare()

    def _prepare(self) -> None:
        """After any change of the state: find out what a row without a weight, group or time may skip."""
        task, state = self.task, self.state
        plain = task.settings.window is None and not task.row_functions
        plain = plain and state.takes_ungrouped() and state.fits_any_rows()
        self._plain = plain and task.direct
        if self._plain:
            state.bundle.reserve(1)
        #: For each input, a quick test that a single value may join `singles`.
        self.takes = [_recogniser(declared, state) if plain else _never for declared in task.inputs]

    def add(self, inputs: Sequence[Any], weight: Any, group: Any, time: Any) -> None:
        arrays, flat = inputs, True
        for value in inputs:
            if type(value) is not ndarray:
                if on_gpu(inputs[-1]):
                    return self._add_from_gpu(inputs, weight, group, time)
                arrays = self.task.convert(inputs)
                if CONVERTERS[type(value)].indexed:
                    check_indexes((*inputs, weight, group, time), self.task.doubts)
                break
        count = arrays[0].size
        for array in arrays:
            if array.strides != _flat_strides(array.dtype, 0) or array.size != count:
                flat = False
        if weight is None and group is None and flat and self._plain:
            with self.lock:
                if self._plain and self.state.bundle.members["base"].add_directly(*arrays):
                    return
        if type(weight) not in _PLAIN:
            weight = as_array(weight, "sample_weight")
        if type(group) not in _PLAIN:
            group = as_keys(group, "group")
        if type(time) not in _PLAIN:
            time = None if self.state.clock is None else as_time_array(time)
        if not flat:
            if arrays is inputs:
                arrays = self.task.convert(inputs)
            if not any(array.ndim for array in arrays):  # such as a loss
                return self.add_single(
                    [array.item() if array.dtype.kind in "biuf" else array for array in arrays], weight, group, time
                )
        with self.lock:
            if not (
                arrays[0].ndim and self.task.rows_first and self._offer(arrays, len(arrays[0]), weight, group, time)
            ):
                self.add_batch(Batch(self.task.line_up(arrays), weight, group, time))

    def add_single(self, values: Sequence[Any], weight: Any, group: Any, time: Any) -> None:
        try:
            plain = weight is None and group is None and all(map(call, self.takes, values))
        except (TypeError, OverflowError):
            plain = False
        if not plain:
            return self.add_one(values, weight, group, time)
        self.singles.extend(values)
        if len(self.singles) >= LONGEST_LIST:
            self.drain(wait=False)

    def add_one(self, values: Sequence[Any], weight: Any, group: Any, time: Any) -> None:
        with self.lock:
            inbox = self._inbox
            if inbox is None or inbox.size == inbox.capacity:
                inbox = self._inbox_with_room(1, values)
            try:
                self._busy = True
                if inbox is not None and inbox.put_one(values, weight, group, time):
                    return
            except (KeyError, TypeError, OverflowError):
                pass
            finally:
                self._busy = False
            if on_gpu(values[-1]):
                values = [as_array(value, "a tensor") for value in values]
            batch = Batch(self.task.line_up(self.task.convert(values)), weight, group, time)
            if batch.size != 1:
                raise InputError(f"update_one takes one row, but was given {batch.size}. Use update for a batch")
            self.add_batch(batch)

    def add_batch(self, batch: Batch) -> None:
        """Add rows that are lined up. Their new shape may suit a quicker way than that of the arguments did."""
        with self.lock:
            if len(batch.shape) > 1:
                self.task.review(batch)
            extras = (batch.weights, batch.groups, batch.times)
            if self._plain and extras[:2] == (None, None) and batch.group is None:
                arrays = [column.array for column in batch.columns]
                flat = all(array.strides == _flat_strides(array.dtype, 0) for array in arrays)
                if flat and self.state.bundle.members["base"].add_directly(*arrays):
                    return
            if 0 < batch.size * max(math.prod(column.row_shape) for column in batch.columns) <= 1 << 12:
                weight, groups, times = (column and column.take(0, batch.size) for column in extras)
                arrays = [column.take(0, batch.size) for column in batch.columns]
                if self._offer(arrays, batch.size, weight, batch.group if groups is None else groups, times):
                    return
            self.drain()
            self._change(feed, self.state, self.task, batch)

    def _offer(self, arrays: Sequence[Any], count: int, weight: Any, group: Any, time: Any) -> bool:
        inbox = self._inbox
        if inbox is None or inbox.size + count > inbox.capacity:
            inbox = self._inbox_with_room(count, arrays)
        try:
            self._busy = True
            return inbox is not None and count > 0 and inbox.put(arrays, count, weight, group, time)
        except (TypeError, OverflowError):
            return False
        finally:
            self._busy = False

    def _inbox_with_room(self, count: int, inputs: Sequence[Any]) -> Inbox | None:
        if not self.task.waits or (self._gpu is not None and self._gpu.batches):
            return None
        rows = count
        if (inbox := self._inbox) is not None:
            if inbox.make_room(inbox.size + count, inputs):
                return inbox
            rows = max(count, inbox.size)  # a stream that has filled one will fill the next
            self._drain_inbox()
        inbox = Inbox(self.task, self.state)
        self._inbox = inbox if 0 < 4 * count <= inbox.most_rows and inbox.make_room(rows, inputs) else None
        return self._inbox

    def _add_from_gpu(self, *arguments: Any) -> None:
        from streammetrics._intake.gpu_batches import start_copy

        with self.lock:
            batch = start_copy(self.task, self.state, *arguments)
            self._drain_inbox()
            self._gpu = self._gpu or GpuQueue()
            self._gpu.append(batch)
            self.drain(wait=False)

    def _change(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            self._busy = True
            return function(*arguments, **keywords)
        finally:
            self._busy = False
            self._prepare()

    def _drain_inbox(self) -> None:
        if count := len(self.singles):
            values, each = self.singles[:count], len(self.task.inputs)
            columns = [Column(declared.convert(values[i::each]), 1) for i, declared in enumerate(self.task.inputs)]
            # The rows of the inbox have their groups' codes, which feeding these cannot change.
            self._feed_waiting(Batch(LinedUp(columns, (count // each,))), (self.singles.__delitem__, slice(count)))
        if self._inbox is not None and self._inbox.size:
            self._feed_waiting(self._inbox.batch(), *assign(self, _inbox=None))
        self._inbox = None

    def _feed_waiting(self, batch: Batch, *also: Step) -> None:
        self._change(feed, self.state, self.task, batch, admitted=True, also=also)

    def drain(self, wait: bool = True) -> None:
        """Bring waiting rows into the state. Without `wait`, those still on their way from a GPU stay."""
        with self.lock:
            self._drain_inbox()
            if self._gpu is not None:
                self._change(self._gpu.deliver, self.state, wait)

    def settled(self) -> State:
        """The state, with every row given so far in it. The lock must be held."""
        if self._busy:  # the call that was interrupted may go on, and must find everything as it left it
            return self._copy().settled()
        if self.singles or self._inbox is not None or self._gpu is not None:
            self.drain()
            if self._gpu is not None:
                self._gpu.raise_once()
        return self.state

    def _copy(self) -> Intake:
        twin = Intake(self.task, self.state.copy())
        twin.state.forget_unused_labels()
        twin.singles, twin._inbox = self.singles.copy(), copy.copy(self._inbox)
        return twin

    def absorb(self, other: State, overflow: Any = None) -> int:
        with self.lock:
            return self._change(self.settled().absorb, other, overflow)

    def replace(self, state: State) -> None:
        """Forget every row, waiting or not, and go on from `state`."""
        with self.lock:
            if self._gpu is not None:
                self._gpu.discard()
            self._drain_inbox()
            self.install(state)

    def install(self, state: State, *also: Step) -> None:
        """Go on from another state. The lock must be held, and the inbox drained."""
        self._plain = False
        commit([*assign(self, state=state, _inbox=None), *also])
        self._prepare()

    def take(self) -> State:
        """Move everything accumulated out, keeping only the clock.

        Background threads call this, so it waits for a GPU without the lock, which would stall `update`,
        and it leaves a GPU batch's error for `settled` to raise.
        """
        if self._gpu is not None:
            with self.lock:
                links = self._gpu.links()
            for link in links:
                link.wait()
        with self.lock:
            self.drain(wait=False)
            state = self.state
            self.install(state.emptied())
        return state


def _never(value: Any) -> bool:
    return False


def _recogniser(declared: Any, state: State) -> Any:
    if isinstance(declared.rule, LearnedLabels):
        assert state.learned is not None
        return state.learned.codes.__contains__
    return declared.rule.recogniser() if () in declared.shapes else _never
