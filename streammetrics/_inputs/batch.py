"""The arguments of one `update`, with their shapes checked and their rows lined up."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from streammetrics._errors import InputError
from streammetrics._inputs.arrays import Column, as_array, as_key_array, widened_if_missing
from streammetrics._inputs.keys import Key, group_key
from streammetrics._inputs.times import as_time_array

Shape = tuple[int, ...]


class Pair(NamedTuple):
    """Truth and prediction, and the shape of their rows before flattening."""

    truth: Column
    prediction: Column
    shape: Shape


def same_rows(a: Shape, b: Shape) -> bool:
    """Whether two shapes hold the same rows: they are equal but for a last axis of length 1."""
    return a == b or a == (*b, 1) or b == (*a, 1) or (math.prod(a) == math.prod(b) <= 1)


def pair_up(truth: np.ndarray, prediction: np.ndarray, hint: str = "") -> Pair:
    """Rows of one value each."""
    if not same_rows(truth.shape, prediction.shape):
        raise shape_error(truth, prediction, f"they must be the same, and are never broadcast{hint}")
    return Pair(Column(truth, truth.ndim), Column(prediction, prediction.ndim), truth.shape)


def pair_up_wide(truth: np.ndarray, prediction: np.ndarray, width: int, what: str) -> Pair:
    """Rows of `width` values each, along the last axis."""
    if truth.shape == prediction.shape == (0,):
        return pair_up(truth, prediction)
    if truth.shape != prediction.shape or truth.shape[-1:] != (width,):
        given, rank = (truth, prediction), max(truth.ndim, prediction.ndim)
        truth, prediction = (
            widened_if_missing(array, width) if array.ndim < rank or array.shape[-1:] != (width,) else array
            for array in given
        )
        if truth.shape != prediction.shape or truth.shape[-1:] != (width,):
            raise shape_error(*given, f"they must be the same, with the {width} {what} on the last axis")
    return Pair(Column(truth, truth.ndim - 1), Column(prediction, truth.ndim - 1), truth.shape[:-1])


def shape_error(truth: np.ndarray, prediction: np.ndarray, rule: str) -> InputError:
    return InputError(f"y_true has shape {truth.shape} and y_pred has shape {prediction.shape}, but {rule}")


class Batch:
    """A pair with its weights, groups and times. Values are not looked at yet."""

    __slots__ = ("group", "groups", "prediction", "size", "times", "truth", "weights")

    def __init__(self, pair: Pair, weight: Any = None, group: Any = None, time: Any = None) -> None:
        self.truth, self.prediction, shape = pair
        self.size = math.prod(shape)
        self.weights = None if weight is None else _per_row(as_array(weight, "sample_weight"), "sample_weight", shape)
        self.times = None if time is None else _per_row(as_time_array(time), "time", shape)
        #: A key for each row or, where there is none, the key of all rows.
        self.groups: Column | None = None
        self.group: Key = None
        if isinstance(group, list):
            self.groups = _per_row(_key_list(group), "group", shape)
        elif isinstance(group, tuple | str | int | None):
            self.group = group_key(group)
        elif (keys := as_key_array(group, "group")).ndim == 0:
            self.group = group_key(keys[()])
        else:
            self.groups = _per_row(keys, "group", shape)


def _key_list(keys: list[Any]) -> np.ndarray:
    """numpy would take the parts of tuple keys for columns."""
    if keys and isinstance(keys[0], list):
        return as_key_array(keys, "group")
    return np.fromiter(keys, object, len(keys))


def _per_row(array: np.ndarray, name: str, shape: Shape) -> Column:
    size = math.prod(shape)
    if array.ndim == 0:
        return Column(np.broadcast_to(array, size), 1)
    if not (same_rows(array.shape, shape) or same_rows(array.shape, (size,))):
        raise InputError(
            f"{name} has shape {array.shape}, but must be one scalar or one value for each of the {size} rows"
        )
    return Column(array, array.ndim)
