"""Half a row, checked and packed into bytes to wait for its other half.

A payload is a fixed number of little-endian float64s and then a JSON array of keys. This is part of
the stored layouts:

    prediction    [time, with a window of time] [y_pred, if numbers]    [group, y_pred if a label]
    label         [y_true, if numbers]                                  [y_true if a label]
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import struct
import time as system_time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from streammetrics._errors import FormatError, InputError, brief
from streammetrics._inputs.arrays import Column
from streammetrics._inputs.batch import Batch, Pair
from streammetrics._inputs.keys import LONGEST_TEXT, Key, group_key, key_from_json, key_to_json
from streammetrics._inputs.screen import Screen, score_range
from streammetrics._inputs.times import EARLIEST, LATEST, as_seconds, screen_times
from streammetrics._inputs.vocabulary import Vocabulary
from streammetrics._serving.join import LABEL, PREDICTION, Limits, Pairs, objects
from streammetrics._serving.memory import MemoryJoin
from streammetrics._settings.windows import timed
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.binary import _positive_score
from streammetrics._tasks.feeding import read_chunk
from streammetrics._tasks.multiclass import Multiclass

_NUMBER = struct.Struct("<d")
_PLAIN_GROUPS = (type(None), str, int, tuple)


class Rows(NamedTuple):
    """Joined pairs, with any classes or outputs on the last axis."""

    truth: np.ndarray
    prediction: np.ndarray
    groups: list[Key]
    times: np.ndarray | None

    def update(self, accumulator: Accumulator) -> None:
        pair = Pair(Column(self.truth, 1), Column(self.prediction, 1), (len(self.groups),))
        groups = None if self.groups.count(None) == len(self.groups) else self.groups
        accumulator._feed(Batch(pair, None, groups, self.times))

    def split(self, groups: Collection[Key], other: Key) -> tuple[Rows, Rows]:
        """The rows of these groups, and the rest under the key `other`."""
        inside = np.array([key in groups for key in self.groups], bool)
        keys = [key for key in self.groups if key in groups], [other] * int((~inside).sum())
        first, second = (
            Rows(self.truth[rows], self.prediction[rows], part, None if self.times is None else self.times[rows])
            for rows, part in zip((inside, ~inside), keys, strict=True)
        )
        return first, second


class Payloads:
    """Each half is checked by the template's own reader, beside a valid stand-in for the other half."""

    def __init__(self, template: Accumulator) -> None:
        self._settings = settings = template._settings
        self._window = timed(settings.window)
        self._for_predictions = self._for_truths = template._blank()
        if settings.task == "multiclass":  # so that checking a label does not cost a row of scores
            rules = {name: getattr(settings, name) for name in ("labels", "nan_policy", "ignore_label")}
            self._for_truths = Multiclass(metrics=["accuracy"], **rules)
        self._one_class = settings.task in ("binary", "multiclass")
        width = settings.n_outputs if settings.task in ("binary", "regression") else len(settings.classes)
        # How many numbers each half has. A label has none.
        self._truth_width = 0 if self._one_class else width
        self._prediction_width = 0 if self._one_class and settings.input == "labels" else width
        self._scalars = settings.task == "binary" or (settings.task == "regression" and width == 1)
        self._times = int(self._window is not None)
        #: Roughly how many bytes a payload takes.
        self.size = 8 * (self._prediction_width + 2)

    def prediction(self, y_pred: Any, group: Any, time: Any, now: float) -> bytes:
        """`predictions` for one row, with a short cut for values that are certainly valid."""
        moment = self._plain_time(time, now)
        if moment is not None and type(group) in _PLAIN_GROUPS:
            if self._is_plain(self._for_predictions._plain_prediction, y_pred):
                if self._prediction_width:
                    return moment + _NUMBER.pack(y_pred) + _keys_json(group_key(group))
                return moment + _keys_json(group_key(group), group_key(y_pred))
            if (scores := self._plain_scores(y_pred)) is not None:
                return moment + scores.tobytes() + _keys_json(group_key(group))
        return self.predictions(1, y_pred, group, time, now)[0]

    def label(self, y_true: Any) -> bytes:
        if not self._is_plain(self._for_truths._plain_truth, y_true):
            return self.labels(1, y_true)[0]
        return _NUMBER.pack(y_true) + _keys_json() if self._truth_width else _keys_json(group_key(y_true))

    def predictions(self, count: int, y_pred: Any, group: Any, time: Any, now: float) -> np.ndarray:
        window = self._window
        if window is not None and time is None:
            if window.clock == "event":
                raise InputError('time= is required with clock="event"')
            time = now
        batch = self._checked(self._for_predictions, "y_pred", y_pred, count, group, time, now)
        if not count:
            return objects([])
        values = batch.prediction.take(0, count)
        numbers, keys = [], [objects([batch.group]) if batch.groups is None else batch.groups.take(0, count)]
        if window is not None and batch.times is not None:
            screen = Screen(0, omit=True)
            times = screen_times(batch.times.take(0, count), screen, LATEST)
            numbers.append(times if screen.keep is None else np.where(screen.keep, times, math.nan))
        if self._prediction_width:
            scores = Screen(0, omit=True).floats("y_pred", values)
            if self._settings.task == "binary" and scores.ndim == 2:
                missing = np.isnan(scores).any(axis=1)
                scores = np.where(missing, math.nan, _positive_score(scores, self._settings.input))
            numbers.append(scores)
        else:
            keys.append(values)
        return _pack(count, numbers, keys)

    def labels(self, count: int, y_true: Any) -> np.ndarray:
        batch = self._checked(self._for_truths, "y_true", y_true, count, None, None, 0.0)
        if not count:
            return objects([])
        values = batch.truth.take(0, count)
        if self._truth_width:
            return _pack(count, [Screen(0, omit=True).floats("y_true", values)], [])
        return _pack(count, [], [values])

    def decode(self, pairs: Pairs, now: float) -> Rows:
        try:
            numbers, keys = _unpack(pairs.predictions, self._times + self._prediction_width)
            prediction = self._shaped(numbers[:, self._times :]) if self._prediction_width else keys[1]
            truth_numbers, truth_keys = _unpack(pairs.labels, self._truth_width)
            truth = self._shaped(truth_numbers) if self._truth_width else truth_keys[0]
            groups = keys[0].tolist()
        except (ValueError, TypeError, IndexError) as error:
            raise FormatError("a waiting prediction or label in the store is damaged") from error
        if self._window is None:
            return Rows(truth, prediction, groups, None)
        # The host that recorded the prediction may have a clock ahead of this one's.
        latest = now + self._window.max_future.total_seconds()
        return Rows(truth, prediction, groups, np.minimum(numbers[:, 0], latest))

    def warm_up(self) -> None:
        """Put a row through the join and into a spare accumulator."""
        if self._settings.task != "summary":
            reader, now = self._for_predictions._reader, system_time.time()
            truth, prediction = (column.take(0, 1)[0] for column in reader.pair(*reader.example())[:2])
            halves = [self.predictions(1, prediction, "a", now, now)[0], self.labels(1, truth)[0]]
            pairs = MemoryJoin(Limits(1, 1, 1)).add([PREDICTION, LABEL], [0, 0], halves, now)
            self.decode(pairs, now).update(self._for_predictions._blank())

    def _shaped(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[:, 0] if self._scalars else numbers

    def _plain_time(self, time: Any, now: float) -> bytes | None:
        if self._window is None:
            return b""
        moment = now if time is None and self._window.clock == "wall" else as_seconds(time)
        return _NUMBER.pack(moment) if moment is not None and EARLIEST <= moment <= now else None

    def _plain_scores(self, y_pred: Any) -> np.ndarray | None:
        """One row of `predict_proba` or of logits, as it is stored."""
        settings, width = self._settings, len(self._settings.classes)
        if settings.input == "labels" or settings.class_axis != -1:
            return None
        if type(y_pred) is list and set(map(type, y_pred)) == {float}:
            y_pred = np.array(y_pred)
        if type(y_pred) is not np.ndarray or y_pred.dtype.kind != "f" or y_pred.shape not in ((width,), (1, width)):
            return None
        scores, (low, high) = y_pred.astype("<f8").reshape(1, width), score_range(settings.input)
        if not low <= scores.min() <= scores.max() <= high:
            return None
        if settings.task == "binary":
            return _positive_score(scores, settings.input)
        doubtful = settings.task == "multiclass" and settings.input == "probabilities" and abs(scores.sum() - 1) > 0.01
        return None if doubtful else scores

    def _is_plain(self, test: Callable[[Any], bool], value: Any) -> bool:
        if self._settings.learns_labels:
            return (type(value) is str and len(value) <= LONGEST_TEXT) or (type(value) is int and abs(value) < 2**63)
        return self._settings.task != "summary" and test(value)

    def _checked(
        self, checker: Accumulator, name: str, values: Any, count: int, group: Any, time: Any, now: float
    ) -> Batch:
        if self._settings.task == "summary":
            raise InputError("a Summary has one stream of values, so there are no predictions and labels to join")
        batch = Batch(_pair(checker, name, values, count), None, group, time)
        if count:
            read_chunk(checker._new_state(), checker._reader, batch, 0, count, now)
        return batch


def _pair(checker: Accumulator, name: str, values: Any, count: int) -> Pair:
    """`values`, as the half called `name` of `count` rows."""
    reader = checker._reader
    example = reader.pair(*reader.example())
    row = (example.truth if name == "y_pred" else example.prediction).take(0, 1)[0, ...]
    # One id's values may come with or without an axis of rows.
    for leading in [(count,), ()] if count == 1 else [(count,)]:
        stand_in = np.broadcast_to(row, (*leading, *row.shape)) if count else np.empty(0)
        with contextlib.suppress(InputError):
            pair = reader.pair(stand_in, values) if name == "y_pred" else reader.pair(values, stand_in)
            if math.prod(pair.shape) == count:
                return pair
    each = (example.prediction if name == "y_pred" else example.truth).take(0, 1).size
    raise InputError(
        f"{name} must have {'one value' if each == 1 else f'{each} values'} for each id, "
        f"and there {'is 1 id' if count == 1 else f'are {count:,} ids'}, but it is {brief(values)}"
    )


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
