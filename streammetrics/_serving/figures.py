"""The numbers that a scrape takes from results. A result can hold megabytes, so it is not kept."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streammetrics._declarations.task import Task
from streammetrics._inputs.keys import Key, Label, key_order
from streammetrics._results.result import Result
from streammetrics._serving.log import Notice
from streammetrics._statistics.counts import LARGEST_MATRIX

MOST_CONFUSION_SERIES = 100_000
OUTCOMES = ("tp", "fp", "fn", "tn")

_failure = Notice()


class ResultFigures(NamedTuple):
    metrics: dict[str, float]
    rows: int
    #: A list for each of the `OUTCOMES`, with an entry for each class. None where there are none, or too many.
    confusion: list[list[float]] | None


class Figures(NamedTuple):
    task: Task
    pooled: ResultFigures
    groups: dict[Key, ResultFigures]
    #: Whether results have confusion counts, and their classes unless they speak of one positive class.
    has_confusion: bool
    classes: tuple[Label, ...] | None
    skipped: int
    late: int


def figures_of(task: Task, pooled: Result, groups: Iterable[tuple[Key, Result]]) -> Figures:
    has_confusion = task.settings.window is None and hasattr(pooled, "tp")
    classes = pooled.labels if has_confusion and np.ndim(pooled.tp) else None
    room = MOST_CONFUSION_SERIES // (len(OUTCOMES) * len(classes or [None])) if has_confusion else 0
    found = {key: _of_result(result, place < room) for place, (key, result) in enumerate(groups)}
    by_group = {
        key: found[key] if len(found) <= room else found[key]._replace(confusion=None)
        for key in sorted(found, key=key_order)
    }
    return Figures(task, _of_result(pooled, room > 0), by_group, has_confusion, classes, pooled.skipped, pooled.late)


def _of_result(result: Result, with_confusion: bool) -> ResultFigures:
    metrics = {}
    for key in result:
        try:
            metrics[key] = float(result[key])
        except Exception as error:  # a user's function may raise anything, and the other series are still wanted
            metrics[key] = math.nan
            _failure.warn("the metric %r is NaN in scrapes, because it raised %s: %s", key, type(error).__name__, error)
    return ResultFigures(metrics, result.count, _confusion(result) if with_confusion else None)


def _confusion(result: Result) -> list[list[float]]:
    counts = [np.atleast_1d(getattr(result, outcome)).tolist() for outcome in OUTCOMES]
    if len(counts[-1]) > LARGEST_MATRIX and isinstance(counts[-1][0], float):
        # Without a matrix `tn` is a difference, whose last digits can go down while it should stand still.
        least = 1e-12 * result.weight
        counts[-1] = [float(f"{count:.10g}") if count > least else 0.0 for count in counts[-1]]
    return counts
