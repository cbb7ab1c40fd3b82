"""Counting a very large batch, such as segmentation masks, so that only its confusion matrix leaves the device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from streammetrics._declarations.task import Task
from streammetrics._devices.blocks import blocks
from streammetrics._devices.link import Link
from streammetrics._devices.wide_rows import best_class
from streammetrics._inputs.containers import as_array
from streammetrics._inputs.rules import Labels, Numbers

# Most pixels of a mask fall in one cell, and additions to one address queue up. So neighbouring rows are
# counted in different lanes of the table, which are added up at the end.
_MOST_LANES = 1024
_TABLE_CELLS = 1 << 19


class _Suspect(NamedTuple):
    """The first row of a block that is not allowed, if `found`."""

    start: int
    found: torch.Tensor
    position: torch.Tensor
    truth: torch.Tensor
    prediction: torch.Tensor


class Counted:
    """The counts of actual by predicted class. Read them only once the link has delivered."""

    def __init__(self, link: Link, truth: torch.Tensor, prediction: torch.Tensor, task: Task) -> None:
        settings, classes = task.settings, len(task.settings.classes)
        left_out = classes**2  # one more cell takes those rows, since removing them would wait for the device
        lanes = max(1, min(_MOST_LANES, _TABLE_CELLS // left_out))
        table = torch.zeros((left_out + 1, lanes), dtype=torch.int64, device=link.device)
        self._suspects = []
        for rows, truths, predictions in blocks(truth, prediction):
            truths = _comparable(truths)
            actual, known = _class_numbers(truths, classes)
            predicted, allowed, evidence = _decide(predictions, task)
            wrong = ~(known & allowed)
            cells = torch.add(predicted, actual, alpha=classes)
            if isinstance(settings.ignore_label, int):
                ignored = truths == int(settings.ignore_label)
                cells.masked_fill_(wrong | ignored, left_out)
                wrong &= ~ignored
            else:
                cells.masked_fill_(wrong, left_out)
            _tally(cells.reshape(-1), table)
            found, position = wrong.reshape(-1).view(torch.uint8).max(0, keepdim=True)
            suspect = found, position, truths.take(position), evidence.take(position)
            self._suspects.append(_Suspect(rows.start, *map(link.fetch, suspect)))
        self._cells = link.fetch(table[:left_out].sum(1))

    def cells(self) -> np.ndarray:
        return self._cells.numpy()

    def wrong_rows(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """A row's number, truth and prediction. Of a row of scores, the prediction is the worst one."""
        for start, found, position, truth, prediction in self._suspects:
            if found.numpy()[0]:
                yield start + int(position.numpy()[0]), as_array(truth, "y_true"), as_array(prediction, "y_pred")


def _comparable(values: torch.Tensor) -> torch.Tensor:
    """In a dtype that holds any label, where a narrow one would round or wrap it."""
    return values.double() if values.is_floating_point() else values.long()


def _class_numbers(values: torch.Tensor, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    numbers = values.long().clamp(0, classes - 1)
    return numbers, numbers == values


def _decide(predictions: torch.Tensor, task: Task) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The predicted classes, which rows are allowed, and the values to show for those that are not."""
    declared = task.inputs[1]
    if isinstance(declared.rule, Labels):
        labels = _comparable(predictions)
        return *_class_numbers(labels, len(declared.rule.classes)), labels
    assert isinstance(declared.rule, Numbers)
    if () not in declared.shapes:
        _, predicted, offender = best_class(predictions, declared.rule)
        return predicted, offender == 0, offender
    scores, (low, high) = predictions.double(), declared.rule.limits
    positive = scores.clamp(declared.rule.low, declared.rule.high) >= task.settings.threshold
    return positive.long(), (scores >= low) & (scores <= high), scores


def _tally(cells: torch.Tensor, table: torch.Tensor) -> None:
    """`bincount` would wait for the device, to learn the size of its output."""
    lanes = table.shape[1]
    whole = len(cells) - len(cells) % lanes
    one = table.new_ones(())
    for index in (cells[:whole].view(whole // lanes, lanes), cells[whole:].unsqueeze(0)):
        table.scatter_add_(0, index, one.expand(index.shape))
