"""Any number of labels for each row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streammetrics._declarations.catalogue import UserMetric
from streammetrics._declarations.metric import Catalogue, Columns, Snapshot
from streammetrics._declarations.task import Classes, Part
from streammetrics._errors import InputError, brief
from streammetrics._inputs.declared import Input
from streammetrics._inputs.keys import Label
from streammetrics._inputs.rules import Labels, equal_to, score_rule
from streammetrics._inputs.screen import missing_among
from streammetrics._metrics import multilabel
from streammetrics._settings.checks import excluded_labels, label_set, threshold_for
from streammetrics._settings.settings import InputKind, NanPolicy, Settings, common, of_classes, unless_default
from streammetrics._settings.windows import Window
from streammetrics._statistics.counts import Counts
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.classifier import NO_THRESHOLD, Classifier, decide

MOST_LABELS = 1 << 22

_INDICATORS = Labels((0, 1), 'Give a 0 or 1 for each label; for scores, pass input="probabilities" or another kind')


def _averaged_outcomes(c: Columns) -> np.ndarray:
    return multilabel.row_outcomes(c, c.settings.exclude_labels) if c.settings.exclude_labels else c["outcomes"]


class MultilabelTask(Classifier):
    name = "multilabel"
    shared_recipes = {  # noqa: RUF012
        "predicted": lambda c: decide(c["score"], c.settings.threshold),
        "outcomes": multilabel.row_outcomes,
        "averaged_outcomes": _averaged_outcomes,
        "mistakes": lambda c: c["outcomes"][1] + c["outcomes"][2],
    }
    shape_hint = "labels on the last axis"

    def catalogue(self) -> Catalogue:
        return multilabel.catalogue(self.settings)

    def base(self) -> Counts:
        return Counts(len(self.settings.classes) + 1, "mistakes")

    def declare(self) -> None:
        settings, kind = self.settings, self.settings.input
        self.width, self._partial = len(settings.classes), "partial_labels" in settings.arguments
        self.inputs = (
            Input("y_true", _INDICATORS, ((self.width,),), settings.classes),
            Input("y_pred", _INDICATORS if kind == "labels" else score_rule(kind), ((self.width,),), settings.classes),
        )
        self.checked_names = "actual", "predicted" if kind == "labels" else "score"
        self.columns = list(dict.fromkeys(["actual", "predicted", *self.columns]))  # a buffer of rows stores these
        self.ignores_silently = self._partial
        lacks = (
            "" if "labels" in self.needs else "counts for each label. Keep a metric that has them, such as 'f1_macro'"
        )
        lacks = NO_THRESHOLD if kind == "scores" and settings.threshold is None else lacks
        self.classes = Classes(multilabel.outcomes, multilabel.matrix, multilabel.averaged, lacks=lacks)

    def ignore(self, part: Part) -> None:
        """With partial labels it is `check` that leaves cells out."""
        if not self._partial and self.settings.ignore_label is not None:
            self._doubt_dropping(ignored := equal_to(part.take(0), self.settings.ignore_label))
            part.screen.ignore(ignored)

    def _doubt_dropping(self, unknown: np.ndarray) -> None:
        if unknown.any() and (unknown.any(axis=1) & ~unknown.all(axis=1)).any():
            self.doubts.warn(
                "partial",
                "a row of y_true has only some of its labels, and is left out whole. "
                "To count the labels that it has, pass partial_labels=True",
            )

    def check(self, part: Part) -> dict[str, Any]:
        truth, prediction, screen = part.take(0), part.take(1), part.screen
        actual, clean = _INDICATORS.codes(truth)
        unknown = np.zeros(0, bool) if clean else missing_among(truth, actual < 0)
        if not self._partial:
            if self.settings.nan_policy == "omit":
                self._doubt_dropping(unknown)
        else:
            actual, unknown = actual.copy(), np.zeros(actual.shape, bool) if clean else unknown
            screen.skipped += int(screen.kept(unknown.all(axis=1)).sum())
            if self.settings.ignore_label is not None:
                unknown |= equal_to(truth, self.settings.ignore_label)
            screen.ignore(np.asarray(unknown.all(axis=1)))
            if unknown.any():  # the prediction of a cell that is left out may hold anything
                actual[unknown], prediction = 0, np.where(unknown, 0, prediction)
        if not clean:
            screen.reject("y_true", truth, actual < 0, _INDICATORS.problem)
        if self._partial:
            actual[unknown] = -1
        return {
            "actual": actual,
            self.checked_names[1]: self.inputs[1].rule.check(self.inputs[1].name, prediction, screen),
        }

    def design_effect(self, s: Snapshot, statistic: str) -> float:
        return multilabel.correlation_effect(s) if statistic in ("labels", "sketch") else 1.0

    def function_arguments(self, columns: Columns) -> Sequence[np.ndarray]:
        arguments = super().function_arguments(columns)
        return [column.astype(np.int64) if column.dtype == np.int8 else column for column in arguments]

    def example(self) -> Sequence[np.ndarray]:
        truth = np.full((2, self.width), int(self.settings.ignore_label == 0))
        return truth, truth if self.settings.input == "labels" else truth + 0.25 - truth / 2


class Multilabel(Accumulator):
    """Metrics for rows that may have any number of labels, given as a column of 0s and 1s for each.

    `labels` is the number of columns, or their names. `input` and `threshold` are as for `Binary`. A
    truth that is missing or is `ignore_label` leaves out its row or, with `partial_labels`, only its cell.
    `exclude_labels` are left out of the averages. The other keywords are described under `Accumulator`.
    """

    __module__ = "streammetrics"
    _task_type = MultilabelTask

    def __init__(
        self,
        labels: int | Iterable[Label],
        *,
        input: InputKind = "labels",
        threshold: float | None = None,
        metrics: str | Iterable[str | UserMetric] | None = None,
        nan_policy: NanPolicy = "raise",
        ignore_label: Label | None = None,
        zero_division: float | None = None,
        window: Window | None = None,
        max_groups: int = 10_000,
        max_bins: int = 8192,
        replicates: int | None = None,
        exclude_labels: Label | Iterable[Label] = (),
        partial_labels: bool = False,
    ) -> None:
        classes = label_set(labels, 1, MOST_LABELS)
        if partial_labels not in (True, False):
            raise InputError(f"partial_labels must be True or False, not {brief(partial_labels)}")
        settings = Settings(
            "multilabel", input=input, labels=classes, **of_classes(ignore_label, zero_division),
            threshold=threshold_for(input, threshold), **common(nan_policy, window, max_groups, max_bins, replicates),
            **unless_default(exclude_labels=excluded_labels(exclude_labels, classes)),
            **unless_default(partial_labels=bool(partial_labels)),
        )  # fmt: skip
        self._configure(settings, metrics)
