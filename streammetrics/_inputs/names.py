"""Pairing by name: the columns of frames, the keys of mappings and the dimensions of xarrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streammetrics._errors import Doubts, InputError, brief
from streammetrics._inputs.arrays import widen
from streammetrics._inputs.containers import CONVERTERS
from streammetrics._inputs.declared import Input
from streammetrics._inputs.keys import label_key


def has_names(value: Any, declared: Input) -> bool:
    """Whether it takes more than the container's converter to read this."""
    converter = CONVERTERS[type(value)]
    return converter.named or bool(
        declared.columns and (converter.indexed or (converter.nested and _holds_mappings(value)))
    )


def convert_by_name(inputs: Sequence[Input], values: Sequence[Any], class_axis: int, doubts: Doubts) -> list[Any]:
    """An array for each value, with its columns in the order of the labels or else of the first value's."""
    arrays: list[Any] = []
    first = None
    for declared, value in zip(inputs, values, strict=True):
        if hasattr(value, "dims") and hasattr(values[0], "dims"):
            value = _transposed(value, values[0].dims, class_axis)
        axis = class_axis if hasattr(value, "dims") else -1
        one_row = () not in declared.shapes or (len(arrays) > 0 and arrays[0].ndim == 0)
        value, names = _with_names(value, declared, axis, one_row)
        array = declared.convert(value)
        wanted = next((known for known in (declared.columns, first) if _same_names(names, known)), None)
        if names is not None and wanted is not None:
            position = {name: index for index, name in enumerate(names)}
            if (order := [position[str(name)] for name in wanted]) != sorted(order):
                array = widen(np.asarray(array)).take(order, axis)
            names = list(map(str, wanted))
        elif isinstance(value, _FromMappings):
            if not declared.columns:
                raise InputError(f"{declared.name} is a mapping, but there are no labels to pair it with. Pass a list")
            raise InputError(f"{declared.name} has the keys {brief(names)}, but the labels are {_listed(declared)}")
        elif names and (theirs := first or [str(label) for label in declared.columns[: len(names) + 1]]):
            _doubt_order(declared.name, names, theirs, doubts)
        first = names if declared is inputs[0] else first
        arrays.append(array)
    return arrays


def _listed(declared: Input) -> str:
    return brief(list(declared.columns[:20]))


def _same_names(names: list[str] | None, known: Sequence[Any] | None) -> bool:
    if names is None or known is None or not len(names) == len(known) == len(set(names)):
        return False
    return set(names) == set(map(str, known))


def _doubt_order(argument: str, names: list[str], theirs: list[str], doubts: Doubts) -> None:
    places = {name: index for index, name in enumerate(theirs) if not name.isdigit()}
    if moved := [name for index, name in enumerate(names) if places.get(name, index) != index]:
        doubts.warn(
            "columns",
            f"the columns of {argument} are paired by position, since their names are not all among {brief(theirs)}, "
            f"but {brief(moved[0])} is in another place there. Rename or reorder them",
        )


class _FromMappings(list[Any]):
    """Rows that were made from mappings, whose order means nothing."""


def _holds_mappings(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Mapping)


def _with_names(value: Any, declared: Input, axis: int, one_row: bool) -> tuple[Any, list[str] | None]:
    """Something that a converter can read, and the names along its class axis. Names are compared as text."""
    if isinstance(value, Mapping):
        if all(np.ndim(column) == 0 for column in value.values()):
            return _FromMappings(value.values()), _texts(value)
        columns = [declared._replace(shapes=((),)).convert(column) for column in value.values()]
        return _FromMappings(zip(*map(np.asarray, columns), strict=True)), _texts(value)
    if _holds_mappings(value):
        keys = value[0].keys()
        for row, mapping in enumerate(value):
            if not isinstance(mapping, Mapping) or mapping.keys() != keys:
                raise InputError(f"{declared.name} has {brief(mapping)} at row {row}: each row needs the same keys")
        return _FromMappings([mapping[key] for key in keys] for mapping in value), _texts(keys)
    if hasattr(value, "dims"):
        dimension = value.dims[axis] if -value.ndim <= axis < value.ndim else None
        return value, _texts(value[dimension].values) if dimension in value.coords else None
    if CONVERTERS[type(value)].named:
        return value, _texts(getattr(value, "column_names", None) or value.columns)
    one_row = one_row and CONVERTERS[type(value)].indexed and len(value) == len(declared.columns)
    return value, _texts(value.index) if one_row else None


def _texts(names: Any) -> list[str]:
    def text(name: Any) -> str:
        try:
            return str(label_key(name))
        except InputError:
            return str(name)

    return list(map(text, names))


def _transposed(value: Any, dims: Sequence[Any], class_axis: int) -> Any:
    """With the truth's dimensions in the truth's order, and one of its own at the class axis."""
    order, own = [name for name in dims if name in value.dims], [name for name in value.dims if name not in dims]
    if len(order) < len(dims) or len(own) > 1:
        return value
    if own:
        order.insert(class_axis % value.ndim, own[0])
    return value.transpose(*order)


def check_indexes(values: Sequence[Any], doubts: Doubts) -> None:
    """Warn of pandas indexes that have the same labels in different orders."""
    first = None
    for value in values:
        if CONVERTERS[type(value)].indexed and type(index := value.index).__name__ != "RangeIndex":
            if first is None:
                first = index
            elif "indexes" not in doubts.causes and not index.is_(first) and _reordered(first, index):
                doubts.warn(
                    "indexes",
                    "two pandas indexes have the same labels in different orders, and rows are paired by position. "
                    "To pair them by label, reindex one first, as in y_pred.loc[y_true.index]",
                )


def _reordered(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.equals(second):
        return False
    plain = any(index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))) for index in (first, second))
    return not plain and bool(first.isin(second).all() and second.isin(first).all())
