"""From a block's cells to the arguments of `update`, leaving out the bad rows."""

from __future__ import annotations

import dataclasses
import re
import time
import unicodedata
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from streammetrics._cli.job import Job
from streammetrics._cli.logs.block import Block, LogError
from streammetrics._cli.values.cells import MISSING, LogColumn
from streammetrics._cli.values.labels import Labels
from streammetrics._cli.values.numbers import MOST_CLASSES, Numbers, as_lists, holds_lists
from streammetrics._cli.values.times import Times
from streammetrics._errors import brief
from streammetrics._inputs.keys import LONGEST_TEXT
from streammetrics._inputs.screen import LARGEST

#: Arrays of equal length: the arguments of `update` by name, with labels as codes, and "line" and "id".
Arrays: TypeAlias = dict[str, np.ndarray]

_MAX_FUTURE_SECONDS = 60
_LONG_KEY = f"a group's name may be up to {LONGEST_TEXT:,} characters long"
#: What looks like a space or like nothing, and would split one group in two.
_ODD_SPACES = re.compile("[\0\u00a0\u2000-\u200a\u202f\u3000]")
_ADVICE = {
    "binary": "Name the two with --labels NEGATIVE,POSITIVE",
    "multiclass": "List the classes with --labels, in the order of their scores",
}


def take(batch: Arrays, rows: np.ndarray | slice) -> Arrays:
    return {name: values[rows] for name, values in batch.items()}


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How a log writes its times and numbers, where that cannot be seen."""

    time_format: str | None
    timezone: str | None
    decimal: str | None


class Interpreter:
    def __init__(self, job: Job, spelling: Spelling, *, live: bool) -> None:
        self._job = job
        self._numbers = Numbers({"point": ".", "comma": ",", None: None}[spelling.decimal])
        self._times = Times(spelling.time_format, spelling.timezone)
        # A time far ahead would empty a window, or end every period of a live log.
        self._guard_future = job.span is not None or (live and job.every is not None)
        self._set_classes(job.classes)

    def _set_classes(self, classes: list[Any]) -> None:
        learning = self._job.kind == "labels" and not self._job.classes
        self.labels = Labels(classes, learning=learning, advice=_ADVICE.get(self._job.task, ""))

    @property
    def awaits_classes(self) -> bool:
        """Whether the first list of scores has yet to tell how many classes there are."""
        return self._job.task == "multiclass" and self._job.kind != "labels" and not self.labels.classes

    def convert(self, block: Block, *, truth: bool, predictions: bool) -> Arrays:
        """The good rows. The others are added to `block.rejects`."""
        marks, rejects = set(self._numbers.marks_seen), dataclasses.replace(block.rejects)
        batch = self._convert(block, truth, predictions)
        if self._numbers.marks_seen == marks:
            return batch
        block.rejects = rejects  # a later column has shown how to read 1.234 in an earlier one
        return self._convert(block, truth, predictions)

    def _convert(self, block: Block, truth: bool, predictions: bool) -> Arrays:
        job, good = self._job, np.ones(len(block.lines), bool)
        cells = {name: LogColumn(block, name, good) for name in block.columns}
        batch = {"line": block.lines}
        if predictions and self.awaits_classes:
            self._count_classes(cells[job.pred[0]])
        if truth:
            batch["y_true"] = self._value(cells[job.true], predicted=False)
        if job.id:
            batch["id"] = _ids(cells[job.id])
        if not predictions:
            return batch if good.all() else take(batch, good)
        if job.weight:
            batch["sample_weight"] = weights = self._numbers.read(cells[job.weight])
            cells[job.weight].reject((weights < 0) | (weights > LARGEST), "weights are finite and not negative")
        if job.group:
            batch["group"] = _groups([cells[name] for name in job.group])
        if job.time:
            batch["time"] = self._time(cells[job.time])
        if job.kind == "labels":
            batch["y_pred"] = self._value(cells[job.pred[0]], predicted=True)
            return batch if good.all() else take(batch, good)
        scores = self._scores([cells[name] for name in job.pred])
        return (batch if good.all() else take(batch, good)) | {"y_pred": scores}

    def _value(self, cells: LogColumn, predicted: bool) -> np.ndarray:
        if self._job.task != "regression":
            return self.labels.read(cells, predicted=predicted)
        values = self._numbers.read(cells)
        cells.reject(np.abs(values) > LARGEST, "values must be finite, and within ±1e100")
        if {"msle", "rmsle"} & set(self._job.metrics):
            cells.reject(values <= -1, "msle and rmsle need values above -1")
        return values

    def _time(self, cells: LogColumn) -> np.ndarray:
        seconds = self._times.read(cells)
        if self._guard_future:
            problem = "it is more than a minute in the future. Times with no offset are UTC, or in --timezone"
            cells.reject(seconds > time.time() + _MAX_FUTURE_SECONDS, problem)
        return seconds

    def _count_classes(self, cells: LogColumn) -> None:
        lengths = as_lists(cells).list.len() if holds_lists(cells) else pl.Series([0])
        lengths = lengths.filter(lengths > 1).head(100)
        if len(lengths):
            count = int(np.bincount(lengths.clip(upper_bound=MOST_CLASSES).to_numpy()).argmax())
            self._set_classes(list(range(count)))
        elif cells.raw.null_count() < len(cells.raw):
            raise self._needs_list(cells)

    def _needs_list(self, cells: LogColumn) -> LogError:
        return LogError(
            f"{cells.block.source}: with --input {self._job.kind}, --pred is a column for each class, as in "
            f"--pred a,b,c, or one column of lists such as [0.1, 0.7, 0.2], which {brief(cells.name)} is not"
        )

    def _scores(self, columns: list[LogColumn]) -> np.ndarray:
        """The scores of the rows that are good once these are checked too."""
        first, probabilities = columns[0], self._job.kind == "probabilities"
        problem = "probabilities lie between 0 and 1. For other scores, pass --input logits or --input scores"
        if len(columns) == 1 and (self._job.task == "multiclass" or holds_lists(first)):
            scores = self._numbers.read_lists(first, max(2, len(self.labels.classes)))
            if probabilities:
                scores = _without(first, scores, np.any((scores < 0) | (scores > 1), axis=1), problem)
        else:
            values = [self._numbers.read(cells, fractions=probabilities) for cells in columns]
            for cells, column in zip(columns, values, strict=True) if probabilities else ():
                cells.reject((column < 0) | (column > 1), problem)
            scores = values[0] if len(values) == 1 else np.column_stack(values)
            scores = scores if first.good.all() else scores[first.good]
        return scores

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": self.labels.classes,
            "marks_seen": sorted(self._numbers.marks_seen),
            "epochs_seen": self._times.epochs_seen,
        }

    def restore(self, stored: dict[str, Any]) -> None:
        self._set_classes(stored["classes"])
        self._numbers.marks_seen = set(stored["marks_seen"])
        self._times.epochs_seen |= stored["epochs_seen"]


def _without(cells: LogColumn, scores: np.ndarray, wrong: np.ndarray, problem: str) -> np.ndarray:
    """Reject some of the rows that were good so far, which are the rows of `scores`."""
    if not wrong.any():
        return scores
    everywhere = np.zeros_like(cells.good)
    everywhere[cells.good] = wrong
    cells.reject(everywhere, problem)
    return scores[~wrong]


def _groups(columns: list[LogColumn]) -> np.ndarray:
    """Group keys as text, so that they do not depend on the log's format."""
    keys = [_keys(cells) for cells in columns]
    if len(keys) == 1:
        return keys[0]
    parts = pl.DataFrame([pl.Series(str(index), part.tolist(), pl.String) for index, part in enumerate(keys)])
    joined = parts.select(pl.concat_str(pl.all().fill_null("null"), separator=" / ")).to_series()
    columns[0].reject((joined.str.len_chars() > LONGEST_TEXT).to_numpy(), _LONG_KEY)
    return joined.to_numpy()


def _keys(cells: LogColumn) -> np.ndarray:
    texts, positions = cells.distinct()
    cells.reject(np.array([len(text) > LONGEST_TEXT for text in texts])[positions], _LONG_KEY)
    keys = [unicodedata.normalize("NFC", _ODD_SPACES.sub(" ", text[:LONGEST_TEXT]).strip()) for text in texts]
    if cells.raw.dtype.is_float():  # as pandas stores a column of integers with gaps
        keys = ["" if key == "NaN" else key.removesuffix(".0") for key in keys]
    # "NA" may well be North America, so few spellings mean "no group".
    return np.array([None if key in ("", "null") else key for key in keys], object)[positions]


def _ids(cells: LogColumn) -> np.ndarray:
    """Ids as text, so that 7 in one log matches "7" or 7.0 in the other."""
    text = cells.text().fill_null("").str.strip_chars().str.replace(r"^(-?\d+)\.0$", "$1")
    cells.reject(text.is_in(["", "null", "NaN"]).to_numpy(), MISSING)
    cells.reject((text.str.len_bytes() > LONGEST_TEXT).to_numpy(), f"an id may be up to {LONGEST_TEXT:,} bytes")
    return text.to_numpy()
