"""Real-valued targets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streammetrics._errors import InputError
from streammetrics._inputs.arrays import as_array, as_wide_array
from streammetrics._inputs.batch import Pair, pair_up, pair_up_wide
from streammetrics._inputs.binary_losses import EPSILON
from streammetrics._inputs.screen import LARGEST, NOT_FINITE
from streammetrics._settings.checks import real, several, whole
from streammetrics._settings.settings import NanPolicy, Settings
from streammetrics._settings.windows import Window
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.moments import add_if_ordinary
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.reader import Part, Reader, number_between

MOST_OUTPUTS = 1 << 20

#: For each opt-in statistic, its column and how that follows from truth and prediction.
_PER_ROW: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray], np.ndarray]]] = {
    "mape": ("mape", lambda y, p: np.abs(p - y) / np.maximum(np.abs(y), EPSILON)),
    "smape": ("smape", lambda y, p: 2 * np.abs(p - y) / np.maximum(np.abs(y) + np.abs(p), math.ulp(0.0))),
    "magnitude": ("magnitude", lambda y, p: np.abs(y)),
    "msle": ("msle", lambda y, p: (np.log1p(p) - np.log1p(y)) ** 2),
    "sketch": ("absolute_error", lambda y, p: np.abs(p - y)),
}


class _RegressionReader(Reader):
    def __init__(self, settings: Settings, needs: frozenset[str]) -> None:
        super().__init__(settings, needs)
        self.width = settings.n_outputs
        self._lowest = math.nextafter(-1.0, 0.0) if "msle" in needs else -LARGEST
        if self.width == 1:
            self.is_truth = self.is_prediction = number_between(self._lowest, LARGEST)
            self.direct = not needs and settings.window is None

    def add_directly(self, truth: np.ndarray, prediction: np.ndarray, bundle: Bundle) -> bool:
        moments = bundle.members["base"]
        return add_if_ordinary(prediction, truth, moments.rows, moments.moments)

    def arrays(self, y_true: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
        convert = as_array if self.width == 1 else as_wide_array
        return convert(y_true, "y_true"), convert(y_pred, "y_pred")

    def pair(self, y_true: Any, y_pred: Any) -> Pair:
        if self.width == 1:
            return pair_up(*self.arrays(y_true, y_pred))
        return pair_up_wide(*self.arrays(y_true, y_pred), self.width, "outputs")

    def reduce(self, part: Part) -> dict[str, np.ndarray]:
        problem = NOT_FINITE + (", and above -1 for msle and rmsle" if "msle" in self.needs else "")
        truth = part.screen.within("y_true", part.truth, self._lowest, LARGEST, problem)
        prediction = part.screen.within("y_pred", part.prediction(), self._lowest, LARGEST, problem)
        derived = {column: formula(truth, prediction) for column, formula in map(_PER_ROW.__getitem__, self.needs)}
        return {"truth": truth, "value": prediction, **derived}

    def example(self) -> tuple[np.ndarray, np.ndarray]:
        values = np.arange(2.0).repeat(self.width).reshape(2, -1)
        return (values[:, 0].copy(),) * 2 if self.width == 1 else (values, values)


class Regression(Accumulator):
    """Metrics for real-valued targets.

    With `n_outputs` above 1, the outputs lie on the last axis and each metric is averaged over them.
    `n_features` adds `adjusted_r2`. `baseline_mean`, one number or one for each output, makes R² compare
    against that mean and not the stream's own. The other keywords are described under `Accumulator`.
    """

    __module__ = "streammetrics"
    _reader_type = _RegressionReader

    def __init__(
        self,
        *,
        n_outputs: int = 1,
        n_features: int | None = None,
        baseline_mean: float | Iterable[float] | None = None,
        metrics: str | Iterable[str] | None = None,
        nan_policy: NanPolicy = "raise",
        window: Window | None = None,
        max_groups: int = 10_000,
        max_bins: int = 8192,
    ) -> None:
        outputs = whole(n_outputs, "n_outputs", 1, MOST_OUTPUTS)
        means = None
        if baseline_mean is not None:
            means = tuple(real(mean, "baseline_mean", -LARGEST, LARGEST) for mean in several(baseline_mean))
            if len(means) not in (1, outputs):
                raise InputError(f"baseline_mean must be one number, or one for each of the {outputs} outputs")
            means *= outputs // len(means)
        settings = Settings(
            "regression", n_outputs=outputs, baseline_mean=means,
            n_features=None if n_features is None else whole(n_features, "n_features", 0, 2**53),
            nan_policy=nan_policy, window=window, max_groups=max_groups, max_bins=max_bins,
        )  # fmt: skip
        self._configure(settings, metrics)
