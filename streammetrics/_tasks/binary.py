"""Two classes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streammetrics._errors import InputError, brief
from streammetrics._inputs.arrays import Column
from streammetrics._inputs.batch import Pair, pair_up, same_rows
from streammetrics._inputs.binary_losses import log_losses, sigmoid, squared_misses
from streammetrics._inputs.keys import Label
from streammetrics._inputs.labels import FixedLabels, example_labels
from streammetrics._inputs.screen import score_range
from streammetrics._settings.checks import label_set, threshold_for
from streammetrics._settings.settings import InputKind, NanPolicy, Settings
from streammetrics._settings.windows import Window
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.counts import count_binary
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.reader import Part, Reader, number_between


def decide(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """1 for positive. Without a threshold all rows count as negative, which no metric then reads."""
    return np.zeros(scores.shape, np.int8) if threshold is None else (scores >= threshold).view(np.int8)


class _BinaryReader(Reader):
    def __init__(self, settings: Settings, needs: frozenset[str]) -> None:
        super().__init__(settings, needs)
        advice = 'Name yours with labels=(negative, positive); for scores, pass input="probabilities" or another kind'
        self._labels = FixedLabels(tuple(settings.classes), advice)
        self.is_truth = self._labels.recogniser()
        of_labels = settings.input == "labels"
        self.is_prediction = self.is_truth if of_labels else number_between(*score_range(settings.input))
        self.direct = of_labels and settings.labels == (0, 1) and settings.ignore_label not in (0, 1)
        self.direct &= settings.window is None

    def add_directly(self, truth: np.ndarray, prediction: np.ndarray, bundle: Bundle) -> bool:
        counts = bundle.members["base"]
        return counts.weights is None and count_binary(truth, prediction, counts.rows, 0)

    def pair(self, y_true: Any, y_pred: Any) -> Pair:
        truth, prediction = self.arrays(y_true, y_pred)
        two_columns = prediction.shape[-1:] == (2,) and prediction.size == 2 * truth.size > 0
        if two_columns and same_rows(truth.shape, prediction.shape[:-1]):
            if self.settings.input == "labels":
                return pair_up(truth, prediction, '. For two columns of scores, pass input="probabilities"')
            return Pair(Column(truth, truth.ndim), Column(prediction, prediction.ndim - 1), truth.shape)
        return pair_up(truth, prediction)

    def reduce(self, part: Part) -> dict[str, np.ndarray]:
        kind, screen = self.settings.input, part.screen
        actual = self._labels.encode("y_true", part.truth, screen)
        if kind == "labels":
            return {"actual": actual, "predicted": self._labels.encode("y_pred", part.prediction(), screen)}
        scores = screen.scores(part.prediction(), kind)
        if scores.ndim == 2:
            scores = _positive_score(scores, kind)
        columns = {"actual": actual, "predicted": decide(scores, self.settings.threshold)}
        if "sketch" in self.needs:
            columns["score"] = scores
        if "log_loss" in self.needs:
            columns["log_loss"] = log_losses(scores, actual, kind == "logits")
        if "brier" in self.needs or "calibration" in self.needs:
            probabilities = sigmoid(scores) if kind == "logits" else scores
            if "calibration" in self.needs:
                columns["confidence"] = probabilities
            if "brier" in self.needs:
                columns["brier"] = squared_misses(probabilities, actual)
        return columns

    def example(self) -> tuple[np.ndarray, np.ndarray]:
        truth = example_labels(self.settings.classes, self.settings.ignore_label)
        return truth, truth if self.settings.input == "labels" else np.array([0.25, 0.75])


def _positive_score(columns: np.ndarray, kind: str) -> np.ndarray:
    """One score from the negative and the positive class's. Two logits are a softmax, so their gap counts."""
    negative, positive = columns.T
    if kind != "logits":
        return np.ascontiguousarray(positive)
    with np.errstate(over="ignore"):
        return np.subtract(positive, negative, out=np.zeros(len(columns)), where=positive != negative)


class Binary(Accumulator):
    """Metrics for two classes. `labels` is `(negative, positive)`.

    `input` says what `y_pred` holds. A row is positive when its score is at least `threshold`, which is
    0.5 for probabilities and 0 for logits unless given. Scores without one have ranking metrics only.
    The other keywords are described under `Accumulator`.
    """

    __module__ = "streammetrics"
    _reader_type = _BinaryReader

    def __init__(
        self,
        input: InputKind = "labels",
        *,
        labels: Sequence[Label] = (0, 1),
        threshold: float | None = None,
        metrics: str | Iterable[str] | None = None,
        nan_policy: NanPolicy = "raise",
        ignore_label: Label | None = None,
        zero_division: float | None = None,
        window: Window | None = None,
        max_groups: int = 10_000,
        max_bins: int = 8192,
    ) -> None:
        if isinstance(labels, str) or not hasattr(labels, "__len__") or len(labels) != 2:
            raise InputError(f"labels must be the pair (negative, positive), not {brief(labels)}")
        pair = label_set(labels, 2, 2)
        settings = Settings(
            "binary", input, (0, 1) if isinstance(pair, int) else pair, threshold_for(input, threshold),
            nan_policy=nan_policy, ignore_label=ignore_label, zero_division=zero_division,
            window=window, max_groups=max_groups, max_bins=max_bins,
        )  # fmt: skip
        self._configure(settings, metrics)
