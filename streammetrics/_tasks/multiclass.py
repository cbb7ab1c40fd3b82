"""One class out of several."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from streammetrics._errors import InputError
from streammetrics._inputs import wide_rows
from streammetrics._inputs.arrays import Column, widened_if_missing
from streammetrics._inputs.batch import Pair, pair_up, same_rows, shape_error
from streammetrics._inputs.keys import Label
from streammetrics._inputs.labels import FixedLabels, example_labels, learn_labels
from streammetrics._inputs.screen import NOT_A_PROBABILITY, Screen
from streammetrics._inputs.vocabulary import own_codes
from streammetrics._jit.threads import run_each
from streammetrics._settings.checks import label_set, several, whole
from streammetrics._settings.settings import InputKind, NanPolicy, Settings
from streammetrics._settings.windows import Window
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.counts import LARGEST_MATRIX, count_classes
from streammetrics._statistics.rows import Rows
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.reader import Part, Reader

MOST_CLASSES = 1 << 24
#: Scores are converted and reduced this many at a time, each block on any thread.
_BLOCK_VALUES = 1 << 18


class _MulticlassReader(Reader):
    def __init__(self, settings: Settings, needs: frozenset[str]) -> None:
        super().__init__(settings, needs)
        self._classes = len(settings.classes)
        self.width = self._classes if "sketch" in needs else 1
        self._reducer, self._top_k = wide_rows.Reducer(settings.input, needs), np.array(settings.top_k, np.int32)
        if settings.labels is not None:
            self._labels = FixedLabels(settings.labels, "Change labels=, or leave such rows out with ignore_label=")
            self.is_truth = self._labels.recogniser()
            if settings.input == "labels":
                self.is_prediction = self.is_truth
        if isinstance(settings.labels, int) and settings.window is None and not self.is_truth(settings.ignore_label):
            if settings.input == "labels":
                self.direct = self._classes <= LARGEST_MATRIX
            elif settings.class_axis in (-1, 1) and "sketch" not in needs:
                self.direct_wide = self._classes <= _BLOCK_VALUES

    def add_directly(self, truth: np.ndarray, prediction: np.ndarray, bundle: Bundle) -> bool:
        counts = bundle.members["base"]
        suits = counts.weights is None and len(truth) <= _BLOCK_VALUES  # a larger batch gains more from threads
        return suits and count_classes(truth, prediction, self._classes, counts.rows)

    def add_wide_directly(self, truth: np.ndarray, scores: np.ndarray, bundle: Bundle) -> bool:
        if scores.shape != (len(truth), self._classes) or not 0 < scores.size <= _BLOCK_VALUES:
            return False
        actual, known = own_codes(truth, self._classes, np.int32)
        reduced = wide_rows.Reduced.empty(len(actual))
        if not (known and self._reducer.fill(scores, actual, reduced)) or self._reducer.doubtful(reduced.total):
            return False
        bundle.add(Rows(self.columns(actual, reduced), None), 0)
        return True

    def pair(self, y_true: Any, y_pred: Any) -> Pair:
        truth, prediction = self.arrays(y_true, y_pred)
        if self.settings.input == "labels":
            return pair_up(truth, prediction, '. For a score for each class, pass input="probabilities" or "logits"')
        if truth.size == prediction.size == 0:
            return pair_up(truth, prediction)
        axis, rank = self.settings.class_axis, prediction.ndim
        if truth.shape == prediction.shape and (wide := widened_if_missing(prediction, self._classes)).ndim > rank:
            return Pair(Column(truth, rank), Column(wide, rank), truth.shape)
        if rank == 1:  # one row has only the one axis
            axis = -1
        if -rank <= axis < rank and prediction.shape[axis] == self._classes:
            scores = prediction if axis in (-1, rank - 1) else np.moveaxis(prediction, axis, -1)
            rows = truth.squeeze(axis) if truth.ndim == rank and truth.shape[axis] == 1 else truth
            if same_rows(rows.shape, scores.shape[:-1]):
                return Pair(Column(rows, rows.ndim), Column(scores, rank - 1), rows.shape)
        rule = f"y_pred needs y_true's shape plus an axis of {self._classes} classes at class_axis={axis}"
        one_hot = ". If y_true is one-hot, pass its argmax" if truth.shape == prediction.shape and rank > 1 else ""
        raise shape_error(truth, prediction, rule + one_hot)

    def reduce(self, part: Part) -> dict[str, np.ndarray]:
        screen = part.screen
        if part.learned is not None:
            actual, predicted = learn_labels(part.learned, {"y_true": part.truth, "y_pred": part.prediction()}, screen)
            return {"actual": actual, "predicted": predicted}
        actual = self._labels.encode("y_true", part.truth, screen)
        if self.settings.input == "labels":
            return {"actual": actual, "predicted": self._labels.encode("y_pred", part.prediction(), screen)}
        actual = (actual if screen.keep is None else np.where(screen.keep, actual, -1)).astype(np.int32, copy=False)
        columns = self.columns(actual, self._reduce_scores(part, actual))
        if "sketch" in self.needs:
            scores = screen.scores(part.prediction(), self.settings.input)
            columns["score"] = wide_rows.log_softmax(scores) if self.settings.input == "logits" else scores
            columns["one_hot"] = (actual[:, None] == np.arange(self._classes)).view(np.int8)
        return columns

    def _reduce_scores(self, part: Part, actual: np.ndarray) -> wide_rows.Reduced:
        screen, count = part.screen, len(actual)
        reduced = wide_rows.Reduced.empty(count)
        step = _BLOCK_VALUES // self._classes or 1
        offenders = np.zeros(count)

        def reduce_block(start: int) -> None:
            rows = slice(start, min(start + step, count))
            scores = part.predictions.take(screen.offset + start, screen.offset + rows.stop)
            if scores.dtype.kind != "f":
                scores = Screen(screen.offset + start, False).floats("y_pred", scores)
            out = reduced if step >= count else wide_rows.Reduced._make(column[rows] for column in reduced)
            if not self._reducer.fill(scores, actual[rows], out):
                bounded = self.settings.input == "probabilities"
                worst = np.maximum(-scores, scores - 1) if bounded else np.isnan(scores)  # argmax finds NaN
                offenders[rows] = np.take_along_axis(scores, worst.argmax(axis=1)[:, None], 1)[:, 0]

        if isinstance(part.predictions, wide_rows.ReducedColumn):
            part.predictions.fill(reduced, offenders, screen.offset)
        else:
            run_each(reduce_block, range(0, count, step))
        if offenders.any():
            screen.reject("y_pred", offenders, reduced.predicted < 0, NOT_A_PROBABILITY)
        if self._reducer.doubtful(screen.kept(reduced.total)):
            warnings.warn("a row of y_pred does not sum to 1, so the probability metrics may mislead", stacklevel=2)
        return reduced

    def columns(self, actual: np.ndarray, reduced: wide_rows.Reduced) -> dict[str, np.ndarray]:
        """What the statistics read, from the few numbers that are left of each wide row."""
        columns = {"actual": actual, "predicted": reduced.predicted}
        if "top_k" in self.needs:
            columns["top_k"] = self._top_k.searchsorted(reduced.rank, "right")
        if "log_loss" in self.needs:
            columns["log_loss"] = reduced.loss
        if "brier" in self.needs:  # scikit-learn halves it for two classes, to equal the binary score
            columns["brier"] = reduced.brier / 2 if self._classes == 2 else reduced.brier
        if "calibration" in self.needs:
            columns["confidence"], columns["correct"] = reduced.confidence, (reduced.rank == 0).view(np.int8)
        return columns

    def example(self) -> tuple[np.ndarray, np.ndarray]:
        truth = example_labels(self.settings.classes or range(3), self.settings.ignore_label)
        if self.settings.input == "labels":
            return truth, truth
        scores = np.zeros((2, self._classes))
        scores[:, :2] = 0.25, 0.75
        axis = self.settings.class_axis
        extra = (1,) * max(axis - 1, -axis - 2, 0)
        return truth.reshape(2, *extra), np.moveaxis(scores.reshape(2, *extra, -1), -1, axis)


class Multiclass(Accumulator):
    """Metrics for one class out of several.

    `labels` is the number of classes, or the labels in the order of `y_pred`'s columns. Without it,
    labels are learned as they come, and `input` must be "labels". `top_k` adds a top-k accuracy for
    each k, and `class_axis` says where the classes lie in `y_pred`. The other keywords are described
    under `Accumulator`.
    """

    __module__ = "streammetrics"
    _reader_type = _MulticlassReader

    def __init__(
        self,
        labels: int | Iterable[Label] | None = None,
        *,
        input: InputKind = "labels",
        top_k: int | Iterable[int] = (),
        class_axis: int = -1,
        metrics: str | Iterable[str] | None = None,
        nan_policy: NanPolicy = "raise",
        ignore_label: Label | None = None,
        zero_division: float | None = None,
        window: Window | None = None,
        max_groups: int = 10_000,
        max_bins: int = 8192,
    ) -> None:
        settings = Settings(
            "multiclass", input, None if labels is None else label_set(labels, 2, MOST_CLASSES),
            top_k=tuple(sorted({whole(k, "top_k", 1, MOST_CLASSES) for k in several(top_k)})),
            class_axis=whole(class_axis, "class_axis", -30, 30),
            nan_policy=nan_policy, ignore_label=ignore_label, zero_division=zero_division,
            window=window, max_groups=max_groups, max_bins=max_bins,
        )  # fmt: skip
        if labels is None and input != "labels":
            raise InputError(f'input="{input}" needs labels=: the number of classes, or the labels in column order')
        if settings.top_k and input == "labels":
            raise InputError('top_k needs a score for each class: pass input="probabilities", "logits" or "scores"')
        self._configure(settings, metrics)
