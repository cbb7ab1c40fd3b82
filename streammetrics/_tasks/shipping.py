"""Choosing how a GPU batch travels: whole, reduced to a few numbers a row, or counted.

Shapes are checked at once. Values are checked on arrival, by the code that checks any other batch.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from streammetrics._devices.counting import Counted
from streammetrics._devices.link import Link
from streammetrics._devices.wide_rows import reduce_rows
from streammetrics._inputs.arrays import Column, as_array
from streammetrics._inputs.batch import Batch
from streammetrics._inputs.screen import Screen
from streammetrics._statistics.counts import LARGEST_MATRIX
from streammetrics._tasks.feeding import demand_times, feed, one_group_too_many, read_chunk
from streammetrics._tasks.reader import Reader
from streammetrics._tasks.staging import Shipment
from streammetrics._windows.state import NoRoomError, State

#: Below this many predicted values, starting the device's kernels costs more than the CPU's would.
SMALLEST_FOR_DEVICE = 1 << 17
_FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_REALS = _FLOATS | {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_NATIVE = _REALS - {torch.float16, torch.bfloat16}


def ship(reader: Reader, y_true: Any, y_pred: torch.Tensor, weight: Any, group: Any, moment: Any) -> Shipment:
    clock, link = time.time(), Link(y_pred.device)
    large = y_pred.numel() >= SMALLEST_FOR_DEVICE and y_pred.dtype in _REALS
    add_to: Callable[[State], None]
    if large and weight is None and _countable(link, reader, y_true, y_pred, group):
        batch = Batch(reader.pair(_hollow(y_true), _hollow(y_pred)), None, group)
        counted = Counted(link, *_lined_up(reader, y_true, y_pred), reader.settings)
        add_to = partial(_add_counts, reader=reader, batch=batch, counted=counted)
    elif reader.direct and weight is None and group is None and moment is None and _flat(link, y_true, y_pred):
        prediction = link.fetch(y_pred).numpy().reshape(-1)
        truth = prediction if y_true is y_pred else link.fetch(y_true).numpy().reshape(-1)
        add_to = partial(_add_flat, reader=reader, truth=truth, prediction=prediction)
    else:
        reducible = large and _reducible(link, reader, y_true, y_pred)
        batch = _travelling_batch(link, reader, y_true, _hollow(y_pred) if reducible else y_pred, weight, group, moment)
        if reducible:
            actual = y_true if link.reaches(y_true) else link.send(_class_numbers(reader, batch))
            actual, scores = _lined_up(reader, actual, y_pred)
            batch.prediction = reduce_rows(link, actual, scores, reader.settings.input, reader.needs)
        add_to = partial(feed, reader=reader, batch=batch, clock=clock)
    link.seal()
    return Shipment(link, add_to)


def _travelling_batch(link: Link, reader: Reader, y_true: Any, y_pred: Any, *others: Any) -> Batch:
    """A batch over memory of its own, which the link is yet to fill."""
    prediction = as_array(link.fetch(y_pred), "y_pred") if link.reaches(y_pred) else y_pred
    truth = prediction if y_true is y_pred else _fetched(link, y_true)
    pair = reader.pair(truth, prediction)
    weight, group, moment = [_fetched(link, value) for value in others]
    if group is not others[1] and group.ndim == 0:  # one key would be read now, and a column is read on arrival
        group = np.broadcast_to(as_array(group, "group"), math.prod(pair.shape))
    batch = Batch(pair, weight, group, moment)
    demand_times(reader.settings, batch)
    for name, value in zip(("truth", "weights", "groups", "times"), (y_true, *others), strict=True):
        if batch.size and (column := getattr(batch, name)) is not None and not link.reaches(value):
            rows = column.take(0, batch.size).copy()  # the caller may overwrite what is on the host
            setattr(batch, name, Column(rows, 1))
            link.size += rows.nbytes
    return batch


def _fetched(link: Link, value: Any) -> Any:
    return link.fetch(value) if value is not None and link.reaches(value) else value


def _hollow(tensor: torch.Tensor) -> np.ndarray:
    """An array of the tensor's shape that takes no memory."""
    return np.broadcast_to(np.float32(0), tensor.shape)


def _flat(link: Link, y_true: Any, y_pred: torch.Tensor) -> bool:
    """Whether one kernel can read both as they arrive, as with a batch of labels or a loss."""
    if y_pred.ndim > 1 or y_pred.dtype not in _NATIVE:
        return False
    return link.reaches(y_true) and y_true.shape == y_pred.shape and y_true.dtype in _NATIVE


def _has_wide_rows(reader: Reader) -> bool:
    return reader.settings.task == "multiclass" and reader.settings.input != "labels"


def _holds_class_numbers(link: Link, reader: Reader, y_true: Any) -> bool:
    labels = reader.settings.labels
    numbered = isinstance(labels, int) or (labels is not None and labels == tuple(range(len(labels))))
    return numbered and link.reaches(y_true) and y_true.dtype in _REALS


def _reducible(link: Link, reader: Reader, y_true: Any, y_pred: torch.Tensor) -> bool:
    if not _has_wide_rows(reader) or "sketch" in reader.needs or y_pred.dtype not in _FLOATS or y_pred.ndim < 2:
        return False
    return not link.reaches(y_true) or _holds_class_numbers(link, reader, y_true)


def _countable(link: Link, reader: Reader, y_true: Any, y_pred: torch.Tensor, group: Any) -> bool:
    """Whether one confusion matrix is all that this batch adds, and is smaller than the batch."""
    settings, classes = reader.settings, len(reader.settings.classes)
    if settings.task not in ("binary", "multiclass") or reader.needs or settings.window is not None:
        return False
    if not _holds_class_numbers(link, reader, y_true) or not isinstance(group, tuple | str | int | None):
        return False
    if settings.nan_policy == "omit" and (y_true.is_floating_point() or y_pred.is_floating_point()):
        return False
    if isinstance(settings.ignore_label, int) and abs(settings.ignore_label) > 2**53:
        return False
    one_value_a_row = y_true.numel() == y_pred.numel()
    decidable = y_pred.dtype in _FLOATS if _has_wide_rows(reader) else one_value_a_row and settings.decides
    return decidable and classes <= LARGEST_MATRIX and classes**2 <= y_true.numel()


def _lined_up(reader: Reader, truth: torch.Tensor, prediction: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Views with the same leading axes, and any classes last. The shapes have been checked."""
    truth, prediction = truth.detach(), prediction.detach()
    if not _has_wide_rows(reader):
        return truth.reshape(prediction.shape), prediction
    scores = prediction.movedim(reader.settings.class_axis, -1)
    return truth.reshape(scores.shape[:-1]), scores


def _class_numbers(reader: Any, batch: Batch) -> np.ndarray:
    """Of truths that are on the host. Wrong ones are -1 here, and are reported on arrival like any other."""
    lenient = Screen(0, omit=False)
    lenient.ignore(np.ones(batch.size, bool))
    return reader._labels.encode("y_true", batch.truth.take(0, batch.size), lenient)


def _add_flat(state: State, reader: Reader, truth: np.ndarray, prediction: np.ndarray) -> None:
    if not (state.has_place(None) and reader.add_directly(truth, prediction, state.bundle)):
        feed(state, reader, Batch(reader.pair(truth, prediction)))


def _add_counts(state: State, reader: Reader, batch: Batch, counted: Counted) -> None:
    for row, truth, prediction in counted.wrong_rows():
        # The usual checks word the error, given a batch in which every row is this one.
        width = (len(reader.settings.classes),) if _has_wide_rows(reader) else ()
        batch.truth = Column(np.broadcast_to(truth, row + 1), 1)
        batch.prediction = Column(np.broadcast_to(prediction, (row + 1, *width)), 1)
        read_chunk(state, reader, batch, row, row + 1, 0.0)
    part = state.sequel()
    groups = part.groups.encode_list([batch.group], normal=True)
    part.groups.extend(groups.new)
    part.bundle.reserve(len(part.groups))
    part.bundle.members["base"].rows[groups.codes[0]] = counted.cells()
    try:
        state.absorb(part)
    except NoRoomError as error:
        raise one_group_too_many(error.key, batch, state.settings.max_groups) from None
