"""Pairing by name: the columns of frames, the keys of mappings and the dimensions of xarrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streammetrics._errors import Doubts, InputError, brief
from streammetrics._inputs.arrays import widen
from streammetrics._inputs.containers import CONVERTERS, column_names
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
        if _is_xarray(value) and _is_xarray(values[0]):
            value = _transposed(_in_order_of(values[0], value), values[0].dims, class_axis)
        axis = class_axis if _is_xarray(value) else -1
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
        if declared is inputs[0]:
            first = names
            if names and wanted is None and declared.shapes[0] not in ((), (-1,)):
                _doubt_reordering(declared.name, names, doubts)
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


def _doubt_reordering(argument: str, names: list[str], doubts: Doubts) -> None:
    """Outputs and numbered labels are kept by position, so a name must stay in its place from batch to batch."""
    doubts.first_columns = earlier = doubts.first_columns or names
    if names != earlier and _same_names(names, earlier):
        doubts.warn(
            "reordered",
            f"the columns of {argument} are {brief(names)}, but were {brief(earlier)} in an earlier batch, and each "
            "is counted by its position. Give them in one order",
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
    if _is_xarray(value):
        dimension = value.dims[axis] if -value.ndim <= axis < value.ndim else None
        return value, _texts(value[dimension].values) if dimension in value.coords else None
    if (columns := column_names(value)) is not None:
        return value, _texts(columns)
    one_row = one_row and CONVERTERS[type(value)].indexed and len(value) == len(declared.columns)
    return value, _texts(value.index) if one_row else None


def _texts(names: Any) -> list[str]:
    def text(name: Any) -> str:
        try:
            return str(label_key(name))
        except InputError:
            return str(name)

    return list(map(text, names))


def _is_xarray(value: Any) -> bool:
    return all(hasattr(type(value), name) for name in ("dims", "coords", "ndim"))


def _in_order_of(model: Any, value: Any) -> Any:
    """Along each dimension where both have the same coordinates, such as latitudes that one of them has reversed."""
    for dimension in set(value.dims) & set(model.dims):
        own, wanted = value.indexes.get(dimension), model.indexes.get(dimension)
        if own is not None and wanted is not None and own.is_unique and _reordered(own, wanted):
            value = value.isel({dimension: own.get_indexer(wanted)})
    return value


def spread_by_name(inputs: Sequence[Input], values: Sequence[Any], class_axis: int, others: Sequence[Any]) -> list[Any]:
    """Weights, groups and the like. One that is an xarray, say of latitudes alone, goes along the rows' dimensions."""
    first, last = values[0], values[-1]
    if not _is_xarray(first):
        return list(others)
    rows = list(first.dims)
    if () not in inputs[-1].shapes and np.ndim(last) == first.ndim and -first.ndim <= class_axis < first.ndim:
        del rows[class_axis]

    def spread(value: Any) -> Any:
        if not (_is_xarray(value) and value.ndim and set(value.dims) <= set(rows)):
            return value
        leading = rows[: max(map(rows.index, value.dims)) + 1]
        lacking = {name: first.sizes[name] for name in leading if name not in value.dims}
        return _in_order_of(first, value).expand_dims(lacking).transpose(*leading)

    return list(map(spread, others))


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
            elif "indexes" not in doubts.causes and not index.is_(first) and _doubtful(first, index):
                doubts.warn(
                    "indexes",
                    "two pandas indexes have the same labels in different orders, and rows are paired by position. "
                    "To pair them by label, reindex one first, as in y_pred.loc[y_true.index]",
                )


def _doubtful(first: Any, second: Any) -> bool:
    """A plain range is what a model's fresh output has, so it says nothing of the order."""
    return _reordered(first, second) and not any(
        index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))) for index in (first, second)
    )


def _reordered(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.equals(second):
        return False
    return bool(first.isin(second).all() and second.isin(first).all())
