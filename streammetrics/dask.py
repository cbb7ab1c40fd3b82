"""Accumulating over a Dask data frame."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, TypeVar

from streammetrics._errors import InputError, brief
from streammetrics._extras import require
from streammetrics._settings.windows import timed
from streammetrics._tasks.accumulator import Accumulator, from_bytes
from streammetrics._tasks.interface import blank_like, check_mergeable, task_of

__all__ = ["accumulate"]

_Task = TypeVar("_Task", bound=Accumulator)
_STATES_PER_MERGE = 8


class _Unnamed(str):
    """The column that is read if the caller names none."""


_LABEL, _SCORE = _Unnamed("label"), _Unnamed("score")


def accumulate(
    accumulator: _Task,
    /,
    frame: Any,
    y_true: Hashable | list[Hashable] = _LABEL,
    y_pred: Hashable | list[Hashable] = _SCORE,
    *,
    sample_weight: Hashable | None = None,
    group: Hashable | list[Hashable] | None = None,
    time: Hashable | None = None,
    cluster: Hashable | list[Hashable] | None = None,
    query: Hashable | list[Hashable] | None = None,
) -> _Task:
    """A copy of the accumulator, updated with every row of a Dask data frame. This one is unchanged.

    The arguments are those of `update`, as names of columns. A list of names gives wide rows, such as
    a score for each class, or tuple keys for `group`. A `Comparison`'s `y_pred` lists one for each model, a
    `Drift` reads `y_pred` alone, and a `Summary` reads its values from `y_true`.
    It runs at once on Dask's current scheduler, and only states leave the workers. The exception is a
    `Ranking`'s `query`: the rows are first shuffled, so that each query is whole in one partition.
    """
    dask, dataframe = require("dask", "dask"), require("dask.dataframe", "dask")
    if not isinstance(accumulator, Accumulator):
        raise InputError(f"accumulate takes an accumulator first, not {type(accumulator).__name__}")
    if not isinstance(frame, dataframe.DataFrame):
        raise InputError(f"frame must be a Dask DataFrame, not {type(frame).__name__}. For other data, use update")
    check_mergeable(accumulator)
    task = task_of(accumulator)
    window = timed(task.settings.window)
    if time is None and window is not None and window.clock == "event":
        raise InputError('time= must name a column with clock="event"')
    if query is not None and not task.has_queries:
        raise InputError(f"query= gathers the candidates of a Ranking, and a {type(accumulator).__name__} has none")
    columns = _input_columns([declared.name for declared in task.inputs], y_true, y_pred)
    optional = {"sample_weight": sample_weight, "group": group, "time": time, "cluster": cluster, "query": query}
    columns |= {argument: name for argument, name in optional.items() if name is not None}
    frame = frame[_needed(columns, dict.fromkeys(frame.columns))]
    partitions = (frame if query is None else frame.shuffle(query)).to_delayed()
    result = accumulator.copy()
    # Each task starts from an empty state and returns new bytes, so one that is run again counts nothing twice.
    job = dask.delayed(_PartitionJob(blank_like(accumulator), columns))
    states = [job(partition, number) for number, partition in enumerate(partitions)]
    while len(states) > 1:
        starts = range(0, len(states), _STATES_PER_MERGE)
        states = [dask.delayed(_merged)(*states[start : start + _STATES_PER_MERGE]) for start in starts]
    pooled: Any = from_bytes(states[0].compute())
    return result.merge(pooled)


def _input_columns(inputs: list[str], y_true: Any, y_pred: Any) -> dict[str, Any]:
    first, *predictions = inputs
    if first == "y_pred":  # it may have been given by position, and so as y_true
        return {first: y_true if y_pred is _SCORE and y_true is not _LABEL else y_pred}
    if len(predictions) < 2:
        return dict(zip(inputs, (y_true, y_pred), strict=False))
    if not isinstance(y_pred, list | tuple) or len(y_pred) != len(predictions):
        raise InputError(f"y_pred must list the columns of {' and '.join(predictions)}, not {brief(y_pred)}")
    return dict(zip(inputs, (y_true, *y_pred), strict=True))


def _needed(columns: dict[str, Any], available: dict[Hashable, None]) -> list[Hashable]:
    """Each column once. Selecting them first lets Dask read no others."""
    needed = []
    for argument, names in columns.items():
        for name in names if isinstance(names, list) and names else [names]:
            if not isinstance(name, Hashable) or name not in available:
                listed = brief(list(available))
                raise InputError(f"{argument} must name a column, but {brief(name)} is not among {listed}")
            needed.append(name)
    return list(dict.fromkeys(needed))


class _PartitionJob:
    def __init__(self, empty: Accumulator, columns: dict[str, Any]) -> None:
        self._empty, self._columns = empty, columns

    def __call__(self, partition: Any, number: int) -> bytes:
        accumulator = self._empty.copy()
        if len(partition):
            arguments = {argument: partition[names] for argument, names in self._columns.items()}
            if isinstance(names := self._columns.get("group"), list) and len(names) == 1:  # a list always gives tuples
                arguments["group"] = list(zip(partition[names[0]]))
            try:
                accumulator.update(**arguments)
            except InputError as error:
                error.args = (f"in partition {number}, {error}",)
                raise
        return accumulator.to_bytes()


def _merged(first: bytes, *others: bytes) -> bytes:
    return from_bytes(first).merge(*map(from_bytes, others)).to_bytes()
