"""What the tasks with classes have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics._declarations.catalogue import find
from streammetrics._declarations.metric import Columns
from streammetrics._declarations.task import Task
from streammetrics._inputs.arrays import objects
from streammetrics._inputs.batch import Batch
from streammetrics._inputs.containers import as_array

NO_THRESHOLD = "a threshold. Pass threshold= to the accumulator, or call at_threshold()"
#: So many values are enough to tell one-hot rows from chance.
_VALUES_REVIEWED = 1 << 12


def decide(scores: np.ndarray, threshold: Any) -> np.ndarray:
    """1 for positive. Without a threshold all rows count as negative, which no metric then reads."""
    return np.zeros(scores.shape, np.int8) if threshold is None else (scores >= threshold).view(np.int8)


class Classifier(Task):
    def advice(self, key: str) -> str:
        def has(**settings: Any) -> bool:
            other = object.__new__(type(self))
            other.settings = self.settings.replace(**settings)
            return find(other, other.catalogue(), key) is not None

        if has(threshold=0.5):
            return f"{key!r} needs threshold=, since scores have no default one"
        if has(input="probabilities", threshold=0.5):
            return f'{key!r} cannot be had from input="{self.settings.input}". Pass input="probabilities" or "logits"'
        return ""

    def example_labels(self) -> np.ndarray:
        """Two rows of valid labels that are not ignored."""
        usable = [label for label in (self.settings.classes or range(3))[:3] if label != self.settings.ignore_label]
        return as_array([usable[0], usable[-1]], "labels", keys=True)

    def labelled_rows(self, columns: Columns, scores: str) -> Sequence[np.ndarray]:
        """The true labels, and the predicted ones or else the column `scores`."""
        predictions = _as_labels(columns, "predicted") if self.settings.input == "labels" else columns[scores]
        return _as_labels(columns, "actual"), predictions


def _as_labels(columns: Columns, name: str) -> np.ndarray:
    """Class numbers as the labels that they stand for."""
    if isinstance(columns.labels, range):
        return columns[name].astype(np.int64)
    small = all(isinstance(label, int) and abs(label) < 2**63 for label in columns.labels)
    return (np.array(columns.labels, np.int64) if small else objects(columns.labels))[columns[name]]


def at_class_axis(rows: np.ndarray, axis: int) -> np.ndarray:
    """Rows with their classes last, as `update` takes them. Axes of length 1 make room for a distant axis."""
    return np.moveaxis(rows.reshape(len(rows), *(1,) * max(axis - 1, -axis - 2, 0), -1), -1, axis)


def doubt_one_hot(task: Task, batch: Batch, remedy: str, classes: int = 0) -> None:
    """Warn if the first input has one 1 among 0s along its second or last axis, though each cell counts as a row.

    If the number of classes is given, only an axis of that length is looked at.
    """
    for axis in {1, len(batch.shape) - 1} if "one-hot" not in task.doubts.causes else ():
        shape = batch.shape[axis:]
        block = int(np.prod(shape))
        if shape[0] < 2 or classes not in (0, shape[0]) or batch.size < 3 or block > _VALUES_REVIEWED << 12:
            continue
        cells = batch.columns[0].take(0, min(batch.size, max(_VALUES_REVIEWED // block, 1) * block))
        few_ones = cells.dtype.kind in "biuf" and np.count_nonzero(cells) * shape[0] == cells.size
        if few_ones and ((cells == 1).reshape(-1, *shape).sum(axis=1) == 1).all():
            cause = f"{task.inputs[0].name} has shape {batch.shape} and looks one-hot"
            task.doubts.warn("one-hot", f"{cause}, but each of its cells counts as a row. {remedy}")
