"""Any number of labels for each row."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from streammetrics._formulas.outcomes import PER_CLASS, RATIOS, Outcomes, divide
from streammetrics._inputs.arrays import as_wide_array
from streammetrics._inputs.batch import Pair, pair_up_wide
from streammetrics._inputs.keys import Label
from streammetrics._inputs.labels import FixedLabels
from streammetrics._settings.checks import label_set, threshold_for
from streammetrics._settings.settings import InputKind, NanPolicy, Settings
from streammetrics._settings.windows import Window
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.binary import decide
from streammetrics._tasks.reader import Part, Reader

MOST_LABELS = 1 << 22

_INDICATORS = FixedLabels(
    (0, 1), 'Give a 0 or 1 for each label; for scores, pass input="probabilities" or another kind'
)


class _MultilabelReader(Reader):
    def __init__(self, settings: Settings, needs: frozenset[str]) -> None:
        super().__init__(settings, needs)
        self.width = len(settings.classes)

    def arrays(self, y_true: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
        return as_wide_array(y_true, "y_true"), as_wide_array(y_pred, "y_pred")

    def pair(self, y_true: Any, y_pred: Any) -> Pair:
        return pair_up_wide(*self.arrays(y_true, y_pred), self.width, "labels")

    def reduce(self, part: Part) -> dict[str, np.ndarray]:
        actual = _INDICATORS.encode("y_true", part.truth, part.screen)
        columns = {"actual": actual}
        if self.settings.input == "labels":
            predicted = _INDICATORS.encode("y_pred", part.prediction(), part.screen)
        else:
            scores = part.screen.scores(part.prediction(), self.settings.input)
            predicted = decide(scores, self.settings.threshold)
            if "sketch" in self.needs:
                columns["score"] = scores
        tp, positives, alarms = (ones.sum(axis=1, dtype=np.int32) for ones in (actual & predicted, actual, predicted))
        row = Outcomes(self.width - positives - alarms + tp, alarms - tp, positives - tp, tp)
        columns |= {"predicted": predicted, "mistakes": row.fp + row.fn}
        for name in PER_CLASS:
            if f"{name}_samples" in self.needs:
                part_of_row, whole = RATIOS[name](row)
                columns[f"{name}_samples"] = np.stack([divide(part_of_row, whole, 0.0), whole == 0]).T
        return columns

    def example(self) -> tuple[np.ndarray, np.ndarray]:
        truth = np.full((2, self.width), int(self.settings.ignore_label == 0))
        return truth, truth if self.settings.input == "labels" else truth + 0.25 - truth / 2


class Multilabel(Accumulator):
    """Metrics for rows that may have any number of labels, given as a column of 0s and 1s for each.

    `labels` is the number of columns, or their names. `input` and `threshold` are as for `Binary`. The
    other keywords are described under `Accumulator`; `ignore_label` drops a row that has it in any column.
    """

    __module__ = "streammetrics"
    _reader_type = _MultilabelReader

    def __init__(
        self,
        labels: int | Iterable[Label],
        *,
        input: InputKind = "labels",
        threshold: float | None = None,
        metrics: str | Iterable[str] | None = None,
        nan_policy: NanPolicy = "raise",
        ignore_label: Label | None = None,
        zero_division: float | None = None,
        window: Window | None = None,
        max_groups: int = 10_000,
        max_bins: int = 8192,
    ) -> None:
        settings = Settings(
            "multilabel", input, label_set(labels, 1, MOST_LABELS), threshold_for(input, threshold),
            nan_policy=nan_policy, ignore_label=ignore_label, zero_division=zero_division,
            window=window, max_groups=max_groups, max_bins=max_bins,
        )  # fmt: skip
        self._configure(settings, metrics)
