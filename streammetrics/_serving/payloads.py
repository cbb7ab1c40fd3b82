"""Half a row, checked and packed into bytes to wait for its other half.

A payload is a fixed number of little-endian float64s and then a JSON array of keys. This is part of
the stored layouts:

    prediction    [time, with a window of time] [y_pred, if numbers]    [group, y_pred if a label]
    label         [y_true, if numbers]                                  [y_true if a label]

In the store, a prediction also ends with the number of its version: see `pairs.py`.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import struct
import time as system_time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics._declarations.task import Part
from streammetrics._errors import FormatError, InputError, brief
from streammetrics._inputs.arrays import Column, objects
from streammetrics._inputs.batch import Batch, LinedUp
from streammetrics._inputs.declared import Input
from streammetrics._inputs.keys import Key, group_key, key_from_json, key_to_json
from streammetrics._inputs.rules import Numbers, copy_checked, sum_to_one
from streammetrics._inputs.screen import Screen
from streammetrics._inputs.times import EARLIEST, LATEST, as_seconds, screen_times
from streammetrics._inputs.vocabulary import Vocabulary
from streammetrics._intake.feeding import check_before_values, read_chunk
from streammetrics._serving.join import LABEL, PREDICTION, Limits, Pairs
from streammetrics._serving.memory import MemoryJoin
from streammetrics._settings.windows import timed
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import add_batch, task_of, trial_of
from streammetrics._windows.kinds import new_state

_NUMBER = struct.Struct("<d")
_PLAIN_GROUPS = (type(None), str, int, tuple)


class Joined(NamedTuple):
    """Joined pairs: an array for each input, with any classes or outputs on the last axis."""

    inputs: list[np.ndarray]
    groups: list[Key]
    times: np.ndarray | None

    def update(self, accumulator: Accumulator) -> None:
        rows = LinedUp([Column(values, 1) for values in self.inputs], (len(self.groups),))
        groups = None if self.groups.count(None) == len(self.groups) else self.groups
        add_batch(accumulator, Batch(rows, None, groups, self.times))


def _width(declared: Input) -> int:
    """How many numbers a payload has for this input. A label has none."""
    return math.prod(declared.shapes[0]) if declared.shapes[0] or isinstance(declared.rule, Numbers) else 0


class Payloads:
    """Each half is checked by the task itself, beside a valid stand-in for the other half."""

    def __init__(self, template: Accumulator) -> None:
        self._trial = trial_of(template)
        self._task = task = task_of(self._trial)
        self._window = timed(task.settings.window)
        self._truth, self._prediction = task.inputs[0], task.inputs[-1]
        self._joins = task.joins and len(task.inputs) == 2
        self._truth_width, self._prediction_width = _width(self._truth), _width(self._prediction)
        tests: list[Any] = task.recognisers if self._joins else [lambda value: False] * 2
        self._takes_truth, self._takes_prediction = tests
        self._times = int(self._window is not None)
        #: Roughly how many bytes a payload takes.
        self.size = 8 * (self._prediction_width + 2)

    def prediction(self, y_pred: Any, group: Any, time: Any, now: float) -> bytes:
        """`predictions` for one row, with a short cut for values that are certainly valid."""
        moment = self._plain_time(time, now)
        if moment is not None and type(group) in _PLAIN_GROUPS:
            if _passes(self._takes_prediction, y_pred):
                if self._prediction_width:
                    return moment + _NUMBER.pack(y_pred) + _keys_json(group_key(group))
                return moment + _keys_json(group_key(group), group_key(y_pred))
            if (scores := self._plain_scores(y_pred)) is not None:
                return moment + scores.tobytes() + _keys_json(group_key(group))
        return self.predictions(1, y_pred, group, time, now)[0]

    def label(self, y_true: Any) -> bytes:
        if not _passes(self._takes_truth, y_true):
            return self.labels(1, y_true)[0]
        return _NUMBER.pack(y_true) + _keys_json() if self._truth_width else _keys_json(group_key(y_true))

    def predictions(self, count: int, y_pred: Any, group: Any, time: Any, now: float) -> np.ndarray:
        window = self._window
        time = now if time is None and window is not None and window.clock == "wall" else time
        batch = Batch(self._line_up(1, y_pred, count), None, group, time)
        if not count:
            return objects([])
        self._check(batch, now)
        values = batch.columns[1].take(0, count)
        numbers, keys = [], [objects([batch.group]) if batch.groups is None else batch.groups.take(0, count)]
        if window is not None and batch.times is not None:
            screen = Screen(0, omit=True)
            times = screen_times(batch.times.take(0, count), screen, LATEST)
            numbers.append(times if screen.keep is None else np.where(screen.keep, times, math.nan))
        if self._prediction_width:
            scores = Screen(0, omit=True).floats("y_pred", values)
            if (stored := self._task.waiting_form(1, scores)) is not scores:
                stored = np.where(np.isnan(scores).any(axis=1), math.nan, stored)
            numbers.append(stored)
        else:
            keys.append(values)
        return _pack(count, numbers, keys)

    def labels(self, count: int, y_true: Any) -> np.ndarray:
        batch = Batch(self._line_up(0, y_true, count), time=system_time.time())
        if not count:
            return objects([])
        values = batch.columns[0].take(0, count)
        if self._truth_width:
            self._check(batch, system_time.time())
            return _pack(count, [Screen(0, omit=True).floats("y_true", values)], [])
        # Checked alone, a label does not cost a row of scores.
        part = Part(batch.columns, 0, count, Screen(0, self._task.settings.nan_policy == "omit"))
        self._task.ignore(part)
        self._truth.rule.check("y_true", values, part.screen)
        return _pack(count, [], [values])

    def decode(self, pairs: Pairs, now: float) -> Joined:
        try:
            numbers, keys = _unpack(pairs.predictions, self._times + self._prediction_width)
            prediction = _shaped(numbers[:, self._times :], self._prediction) if self._prediction_width else keys[1]
            truth_numbers, truth_keys = _unpack(pairs.labels, self._truth_width)
            truth = _shaped(truth_numbers, self._truth) if self._truth_width else truth_keys[0]
            groups = keys[0].tolist()
        except (ValueError, TypeError, IndexError) as error:
            raise FormatError("a waiting prediction or label is damaged, or was recorded for another task") from error
        if self._window is None:
            return Joined([truth, prediction], groups, None)
        # The host that recorded the prediction may have a clock ahead of this one's.
        latest = now + self._window.max_future.total_seconds()
        return Joined([truth, prediction], groups, np.minimum(numbers[:, 0], latest))

    def warm_up(self) -> None:
        """Put a row through the join and into a spare accumulator."""
        if self._joins:
            now = system_time.time()
            truth, prediction = (column.take(0, 1)[0] for column in self._task.line_up(self._task.example()).columns)
            halves = [self.predictions(1, prediction, "a", now, now)[0], self.labels(1, truth)[0]]
            self.prediction(prediction, "a", now, now)
            pairs = MemoryJoin(Limits(1, 1, 1)).add([PREDICTION, LABEL], [0, 0], halves, now)
            self.decode(pairs, now).update(self._trial)
            self._trial.compute(reset=True)

    def _plain_time(self, time: Any, now: float) -> bytes | None:
        if self._window is None:
            return b""
        moment = now if time is None and self._window.clock == "wall" else as_seconds(time)
        return _NUMBER.pack(moment) if moment is not None and EARLIEST <= moment <= now else None

    def _plain_scores(self, y_pred: Any) -> np.ndarray | None:
        """One row of `predict_proba` or of logits, as it is stored."""
        rule, shape = self._prediction.rule, self._prediction.shapes[-1]
        if not (self._joins and shape and isinstance(rule, Numbers) and self._task.settings.class_axis == -1):
            return None
        if type(y_pred) is list and set(map(type, y_pred)) == {float}:
            y_pred = np.array(y_pred)
        if type(y_pred) is not np.ndarray or y_pred.dtype.kind != "f" or y_pred.shape not in (shape, (1, *shape)):
            return None
        scores = y_pred.astype("<f8").reshape(1, -1)
        if not copy_checked(scores[0], *rule.limits, math.nan, scores[0], 0):
            return None
        return None if self._prediction.sums_to_one and not sum_to_one(scores) else self._task.waiting_form(1, scores)

    def _check(self, batch: Batch, now: float) -> None:
        state = new_state(self._task)
        check_before_values(self._task, state, batch)
        read_chunk(state, self._task, batch, 0, batch.size, now)

    def _line_up(self, position: int, values: Any, count: int) -> LinedUp:
        """`values`, as the input at this position of `count` rows."""
        task = self._task
        if not self._joins:
            names = ", ".join(each.name for each in task.inputs)
            raise InputError(
                f"a {task.name.capitalize()} has no single prediction and label for an id to join. "
                f"Call update({names}) with whole rows"
            )
        example = [column.take(0, 1)[0, ...] for column in task.line_up(task.example()).columns]
        other = example[1 - position]
        # One id's values may come with or without an axis of rows.
        for leading in [(count,), ()] if count == 1 else [(count,)]:
            stand_in = np.broadcast_to(other, (*leading, *other.shape)) if count else np.empty(0)
            with contextlib.suppress(InputError):
                rows = self._beside(stand_in, values, position)
                if math.prod(rows.shape) == count and rows.columns[position].row_shape in (
                    *task.inputs[position].shapes,
                    *[()] * (not count),
                ):
                    return rows
        each = example[position].size
        raise InputError(
            f"{task.inputs[position].name} must have {'one value' if each == 1 else f'{each} values'} for each id, "
            f"and there {'is 1 id' if count == 1 else f'are {count:,} ids'}, but it is {brief(values)}"
        )

    def _beside(self, stand_in: np.ndarray, values: Any, position: int) -> LinedUp:
        arrays: Sequence[Any] = self._task.convert([stand_in, values] if position else [values, stand_in])
        if not position and not self._truth_width:  # a label's shape does not depend on where the classes lie
            return LinedUp([Column(arrays[0], arrays[0].ndim)], arrays[0].shape)
        return self._task.line_up(arrays)


def _shaped(numbers: np.ndarray, declared: Input) -> np.ndarray:
    return numbers.reshape(len(numbers), *declared.shapes[0])


def _passes(test: Any, value: Any) -> bool:
    try:
        return bool(test(value))
    except (TypeError, OverflowError):
        return False


@functools.lru_cache(maxsize=4096, typed=True)
def _keys_json(*keys: Key) -> bytes:
    return json.dumps(list(map(key_to_json, keys)), separators=(",", ":")).encode()


def _pack(count: int, numbers: list[np.ndarray], keys: list[np.ndarray]) -> np.ndarray:
    """A payload for each row. A column of keys may have one key for all."""
    vocabulary = Vocabulary([], group_key)
    codes = np.zeros(count, np.int64)
    for column in keys:
        encoded = vocabulary.encode(column)
        vocabulary.extend(encoded.new)
        codes = codes << 32 | encoded.codes
    distinct, positions = np.unique(codes, return_inverse=True)
    shifts = range(32 * len(keys) - 32, -1, -32)
    texts = [_keys_json(*(vocabulary.keys[code >> s & 0xFFFFFFFF] for s in shifts)) for code in distinct.tolist()]
    tails = objects(texts)[positions]
    if not numbers:
        return tails
    table = np.ascontiguousarray(np.column_stack(numbers), "<f8")
    return table.view(f"V{table[0].nbytes}").ravel().astype(object) + tails


def _unpack(payloads: list[bytes], width: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The payloads' numbers, and their columns of keys."""
    heads, tails = b"", payloads
    if size := 8 * width:
        heads, tails = b"".join([payload[:size] for payload in payloads]), [payload[size:] for payload in payloads]
    places = {tail: place for place, tail in enumerate(dict.fromkeys(tails))}
    positions = np.fromiter(map(places.__getitem__, tails), np.int64, len(tails))
    keys = zip(*(map(key_from_json, json.loads(tail)) for tail in places), strict=True)
    numbers = np.frombuffer(heads, "<f8").reshape(len(payloads), width)
    return numbers, [objects(column)[positions] for column in keys]
